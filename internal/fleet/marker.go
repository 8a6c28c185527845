package fleet

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// Marker is a data marker as marker.lua has it, on the server's clock.
type Marker struct {
	Incarnation  string // "" if none is known
	Born, Expiry int64
	Due          int64 // when the server must next be looked up, to see if it is another
	Lost         int64 // the latest time at which data can have been lost, or 0
	Cause        string
	Seen         int64 // when Redis last showed it

	// Losses counts those that this process has noticed.
	Losses uint32
	// Intact is a time up to which the latest of those has left all data as it was, or 0.
	Intact int64
}

// What says what happened to the data.
func (m *Marker) What() string {
	switch m.Cause {
	case "restart":
		return "Redis restarted"
	case "failover":
		return "Redis failed over"
	case "eviction":
		return "Redis evicted the limiter's keys to free memory (set maxmemory-policy noeviction)"
	}
	return "Redis lost its data"
}

// Markers is what is known of the data marker of each hash tag.
type Markers struct {
	mu    sync.Mutex
	known [256]atomic.Pointer[knownMarker]
}

type knownMarker struct {
	Marker
	text string
	seen atomic.Int64
}

// Get returns the marker of a tag.
func (ms *Markers) Get(tag uint8) Marker {
	k := ms.known[tag].Load()
	if k == nil {
		return Marker{}
	}
	m := k.Marker
	m.Seen = k.seen.Load()
	return m
}

// Losses is Get(tag).Losses.
func (ms *Markers) Losses(tag uint8) uint32 {
	if k := ms.known[tag].Load(); k != nil {
		return k.Losses
	}
	return 0
}

// Observe takes in the text of a marker from a script that ran at now, and whose sender
// knew the incarnation given. It reports whether that shows a loss that was not known.
func (ms *Markers) Observe(tag uint8, text, sent string, now int64) (lost bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	was := ms.known[tag].Load()
	if was != nil && was.text == text {
		was.seen.Store(now)
		return false
	}
	var (
		k                    = &knownMarker{text: text}
		server, stream, kept string
	)
	if _, err := fmt.Sscanf(text, "%s %x %x %x %x %s %s %s %s", &k.Incarnation, &k.Due, &k.Born, &k.Expiry, &k.Lost, &server, &stream, &k.Cause, &kept); err != nil {
		return false
	}
	if was != nil {
		k.Losses, k.Intact = was.Losses, was.Intact
	}
	if was != nil && was.Incarnation != k.Incarnation {
		// A request that did not know the last marker may be a late one, from before it. Nor could
		// it have Redis record a loss, and withhold slots from every replica. The next one will.
		late, unrecorded := k.Born <= was.Born && k.Lost <= was.Lost, k.Lost == 0
		if sent != was.Incarnation && (late || unrecorded) {
			return false
		}
		// A marker that is new without a loss has followed one that expired unused.
		lost = k.Lost != 0 || k.Born < was.Expiry
	}
	if lost {
		k.Losses++
		k.Intact = 0
		// Otherwise there has been another loss in between.
		if at, next := strings.CutPrefix(kept, was.Incarnation+":"); next {
			k.Intact, _ = strconv.ParseInt(at, 16, 64) // or else nothing counts as intact
		}
	}
	k.seen.Store(now)
	ms.known[tag].Store(k)
	return lost
}
