package fallback

import (
	"math"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/wire"
)

// maxKept bounds the changes of one key that Redis has not confirmed. Beyond it, what the
// share admits stays one sum until some of them are.
const maxKept = 8

// Stamp is when a request was made, in a fallback's terms.
type Stamp struct {
	Losses  uint32
	version uint64
	made    int64
}

// Prepare stamps a request about claims, which have one tag, and returns the changes that
// Redis must make before it.
func (f *Fallback) Prepare(claims core.Claims) (Stamp, []wire.Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	stamp := Stamp{Losses: f.Losses(claims[0].Key), version: f.version, made: f.Clock.Now()}
	if len(f.owing) == 0 && stamp.Losses == 0 && f.Owed.Empty() {
		return stamp, nil
	}
	var first []wire.Change
	prepare := func(r *core.Rule, key string) {
		kept := len(first)
		first = f.appendOwedLocked(first, stamp, r, key)
		c := f.keys.find(r, key)
		if c == nil {
			return
		}
		if changes := f.cutLocked(c, stamp, len(first)-kept < maxKept); len(changes) > 0 {
			first = f.appendOwedLocked(first[:kept], stamp, r, key)
		}
	}
	for i := range claims {
		c := &claims[i]
		if c.Rule.IsRate() {
			prepare(c.Rule, c.Key)
		}
		if i == 0 && c.Rule.Own() && f.paused {
			prepare(core.KeyQueue, c.Key)
		}
	}
	stamp.version = f.version
	return stamp, first
}

// appendOwedLocked appends the changes that are kept for a rule and key, and forgets those
// that a loss of data has made void.
func (f *Fallback) appendOwedLocked(dst []wire.Change, stamp Stamp, r *core.Rule, key string) []wire.Change {
	for _, change := range f.Owed.Append(nil, r, key) {
		if change.VoidAt != 0 && change.VoidAt <= stamp.Losses {
			f.Owed.Done([]wire.Change{change})
		} else {
			dst = append(dst, change)
		}
	}
	return dst
}

// cutLocked makes changes of what c has for Redis, and has them kept. Without room for
// more of those, it sees to it that no reply is taken to show all of c's usage.
func (f *Fallback) cutLocked(c *cell, stamp Stamp, room bool) (changes []wire.Change) {
	now, lost := stamp.made, c.losses != stamp.Losses && !f.survived(c)
	c.losses = stamp.Losses
	switch {
	case c.rule == core.KeyQueue:
		if (c.unsent || lost) && c.seen.At > now {
			changes = append(changes, wire.Change{Kind: wire.Extend, Rule: c.rule, Key: c.key, N: f.Server.Earliest(c.seen.At)})
		}
		c.unsent = false
	case lost && c.under != nil:
		if m := c.seenAt(c.rule, f.timeFor(c.rule, now), 0); m.Used > 0 {
			raise := wire.Change{Kind: wire.Raise, Rule: c.rule, Key: c.key, Entries: f.forServer(c.rule, m.Newest(m.Used))}
			if c.rule.Kind == algo.Fixed {
				raise.N = m.Part
			}
			changes = append(changes, raise)
		}
	}
	if c.changed == math.MaxUint64 {
		f.version++
		c.changed = f.version
	}
	if s := c.share; s != nil && s.owed > 0 && !room {
		f.listLocked(c)
		c.changed = math.MaxUint64
	} else if s != nil && s.owed > 0 {
		m := f.openLocked(c, s.rule, now, 0)
		debt := min(s.owed, s.debt, max(-m.Room(), 0))
		if debt > 0 && c.rule.Kind == algo.Bucket {
			debt = min(s.owed, m.Used) // Redis's bucket would take of the rest only what fits
		}
		if entries := m.Newest(s.owed - debt); len(entries) > 0 {
			changes = append(changes, wire.Change{Kind: wire.Restore, Rule: s.owedUnder, Key: c.key, Entries: f.forServer(c.rule, entries)})
		}
		if debt > 0 {
			changes = append(changes, wire.Change{Kind: wire.Correct, Rule: s.owedUnder, Key: c.key, N: debt})
		}
		s.owed, s.debt, c.cutAt = 0, 0, now
	}
	if len(changes) > 0 {
		f.version++
		c.cut = f.version
		f.Owed.Number(changes)
		f.Owed.Keep(changes)
	}
	return changes
}

// survived reports whether Redis still has all that it showed of c, despite a loss of data.
// Putting that back could undo a refund that has been made since.
func (f *Fallback) survived(c *cell) bool {
	m := f.Marker(c.key)
	return c.under != nil && m.Losses == c.losses+1 && c.shown <= m.Intact
}

// forServer puts entries on the server's clock, where none then ends early.
func (f *Fallback) forServer(r *core.Rule, entries []algo.Entry) []algo.Entry {
	for i := range entries {
		if !r.Aligned {
			entries[i].Expiry = f.Server.Latest(entries[i].Expiry)
		}
	}
	return entries
}

// Confirmed takes in the reply to changes. It reports whether they are done: if data has
// been lost since the stamp, they may have been lost with it.
func (f *Fallback) Confirmed(stamp Stamp, changes []wire.Change) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.Losses(changes[0].Key) != stamp.Losses {
		return false
	}
	now := f.Clock.Now()
	for i := range changes {
		if c := &changes[i]; c.Kind != wire.Extend {
			// The share is kept, since Redis may have yet to hear from the other replicas.
			f.seeLocked(stamp, c.Rule, c.Key, &c.Usage, now, f.Share.Size > 1)
		}
	}
	f.Owed.Done(changes)
	return true
}

// Observe takes in the reply to a take, and reports whether the share has to decide the
// call as well, for which see Confirm. Pause says that a pause that it shows is the key's.
func (f *Fallback) Observe(stamp Stamp, t *wire.Take, pause bool) (raced bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.Losses(t.Claims[0].Key) != stamp.Losses {
		return true
	}
	now := f.Clock.Now()
	for i := range t.Claims {
		if c := &t.Claims[i]; c.Rule.IsRate() && c.Rule.Capacity > 0 {
			raced = !f.seeLocked(stamp, c.Rule, c.Key, &t.Usage[i], now, false) || raced
		}
	}
	if own := &t.Claims[0]; pause && own.Rule.Own() && (t.Outcome.Paused > 0 || f.paused) {
		c := f.keys.find(core.KeyQueue, own.Key)
		if c != nil && c.changed > stamp.version {
			return true
		}
		f.setPauseLocked(own.Key, now+t.Outcome.Paused, now)
	}
	return raced
}

// seeLocked remembers the usage in a reply, and reports whether that is all of it.
func (f *Fallback) seeLocked(stamp Stamp, r *core.Rule, key string, u *wire.Usage, now int64, keepShare bool) (whole bool) {
	c := f.keys.find(r, key)
	if c == nil && u.Used > 0 {
		c, _ = f.cellLocked(r, key, nil) // a lack of memory is reported if an outage needs the key
	}
	if c == nil {
		return true
	}
	whole = c.changed <= stamp.version
	// Replies can come in another order than their scripts ran in.
	if overlaps := stamp.made <= c.arrived; overlaps && (u.Now < c.shown || u.Now == c.shown && u.Used < c.seen.Used) {
		return whole
	}
	c.rule, c.seen, c.under, c.shift, c.shown, c.arrived = r, u.State, u.Under(r), now-u.Now, u.Now, now
	if whole && c.share != nil && c.share.owed == 0 && c.cut <= stamp.version {
		f.keys.unpin(c)
		if !keepShare {
			c.share = nil
		}
	}
	return whole
}

// Confirm has the share decide a call that Redis has admitted, after Observe has asked
// for that. It is as Decide. Lost says that Redis may have lost the charge since.
func (f *Fallback) Confirm(lost bool, call *core.Call, claims core.Claims) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	exact := *call
	exact.N = claims.Granted(call.N)
	return f.decideLocked(&exact, claims, engine.Terms{}, lost)
}

// Lost has everything that is known told to Redis again, for the keys whose data was lost.
func (f *Fallback) Lost() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.keys.cells {
		if c.rule.Kind != algo.Slots && !c.listed && c.losses != f.Losses(c.key) {
			f.listLocked(c)
		}
	}
}

// Due has what up to most keys owe kept as changes, for keys that ready accepts.
func (f *Fallback) Due(most int, ready func(key string) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for left := len(f.owing); left > 0 && most > 0; left-- {
		c := f.owing[0]
		f.owing[0], f.owing = nil, f.owing[1:]
		switch {
		case c.removed:
		case !ready(c.key):
			f.owing = append(f.owing, c)
		default:
			c.listed, most = false, most-1
			f.cutLocked(c, Stamp{Losses: f.Losses(c.key), made: f.Clock.Now()}, len(f.Owed.Append(nil, c.rule, c.key)) < maxKept)
		}
	}
	if len(f.owing) == 0 {
		f.owing = nil
	}
}

// Owing reports whether Due may have anything.
func (f *Fallback) Owing() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.owing) > 0
}
