package wire

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Waiter is a call's entry in Redis's queues.
type Waiter struct {
	ID     string // "replica/number"
	Ticket int64  // its place in the order of arrival, or 0 until Redis has given one
	Ask    string // what it wants, as queue.lua reads that
	Shape  string // equal for calls with the same rules and keys
}

// Flags of an ask.
const (
	handOffFlag = 1 << iota
	spansFlag
	pausedFlag
)

// NewWaiter returns the entry of a call. Spans says that its claims are in several slots.
func NewWaiter(id string, call *core.Call, claims core.Claims, spans bool) Waiter {
	w := Waiter{ID: id, Shape: ShapeOf(claims)}
	flags := handOffFlag*bit(HandsOff(call, claims)) + spansFlag*bit(spans) + pausedFlag*bit(call.PausedUntil != 0)
	var turn int64
	if claims.FairCost() > 0 {
		sum := sha256.Sum256([]byte(claims[0].Key))
		turn = int64(binary.BigEndian.Uint64(sum[:]) >> 24 << 5) // which leaves room to add the level
	}
	w.Ask = string(appendAsk(make([]byte, 0, 192), claims, call.Priority, call.N, w.Shape, turn, flags))
	return w
}

// HandsOff reports whether a release gives such a waiter a lease, under the waiter's ID.
func HandsOff(call *core.Call, claims core.Claims) bool {
	c := &claims[0]
	return len(claims) == 1 && c.Rule.Kind == algo.Slots && c.Cost > 0 && call.Least == call.N
}

// ShapeOf returns the Shape of a call. Callers choose keys, so the hash is a strong one.
func ShapeOf(claims core.Claims) string {
	b := make([]byte, 0, 256)
	for i := range claims {
		c := &claims[i]
		b = appendInts(append(b, c.Rule.UsageID...), c.Rule.Capacity, c.Rule.Num, c.Rule.Den, int64(len(c.Key)))
		b = append(b, c.Key...)
	}
	sum := sha256.Sum256(b)
	return strconv.FormatUint(binary.BigEndian.Uint64(sum[:]), 36)
}

// askOf returns the ask of a call that does not wait.
func askOf(claims core.Claims, priority int8, n int64) string {
	return string(appendAsk(make([]byte, 0, 128), claims, priority, n, "", 0, 0))
}

func appendAsk(b []byte, claims core.Claims, priority int8, n int64, shape string, turn, flags int64) []byte {
	b = appendInts(append(b, '['), core.MaxPriority-int64(priority))
	b = append(appendInts(appendString(b, shape), turn, flags), '"')
	if shape != "" { // nobody stands behind a call that does not wait
		b = appendAbout(b, claims)
	}
	b = append(b, '"', ',')
	for i := range claims {
		if claims[i].Rule.CountsN() {
			n = min(n, claims[i].Rule.Capacity)
		}
	}
	for first, end := range claims.Queues() {
		b = appendInts(appendString(append(b, '['), claims[first].Rule.Queue.ID), claims[first:end].FairCost())
		for i := first; i < end; i++ {
			c, most := &claims[i], claims[i].Cost
			if c.Rule.CountsN() {
				most = max(n, most)
			}
			if stored(c.Rule) {
				b = appendInts(appendString(b, c.Rule.UsageID), c.Cost, most, c.Rule.Capacity)
			}
		}
		b = append(closeList(b), ',')
	}
	return closeList(b)
}

// ParseWaiter reads a member of a queue: "ticket id ask".
func ParseWaiter(member string) (w Waiter, ok bool) {
	ticket, rest, _ := strings.Cut(member, " ")
	w.ID, w.Ask, ok = strings.Cut(rest, " ")
	n, err := strconv.ParseInt(ticket, 16, 64)
	w.Ticket = n
	return w, ok && err == nil
}

// News is what a script tells a replica about one of its waiters.
type News struct {
	ID     string
	Paused bool // its key has been paused

	// If it has been handed a lease: the slots in use then, the server's time, the
	// lease's expiry, and the data marker's incarnation.
	Used, Now, Expiry int64
	Incarnation       string
}

// ParseNews reads "id", "id=paused" or "id=used=now=expiry=incarnation".
func ParseNews(item string) News {
	id, rest, _ := strings.Cut(item, "=")
	n := News{ID: id}
	for _, field := range []*int64{&n.Used, &n.Now, &n.Expiry} {
		text, after, handed := strings.Cut(rest, "=")
		value, err := strconv.ParseInt(text, 10, 64)
		if !handed || err != nil {
			return News{ID: id, Paused: rest == "paused"}
		}
		*field, rest = value, after
	}
	n.Incarnation = rest
	return n
}
