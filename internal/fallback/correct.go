package fallback

import (
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/wire"
)

// CorrectOwn corrects charges that the share made for a call that began at asked, and has
// Redis hear of that.
func (f *Fallback) CorrectOwn(corrections []backend.Correction, asked int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.Clock.Now()
	for _, correction := range corrections {
		r := correction.Rule
		c := f.keys.find(r, correction.Key)
		owedStill := c != nil && c.share != nil && c.cutAt < asked
		if !owedStill { // the share that made the mark may have been replaced since
			correction.Charged = roughly(correction.Charged, r)
		}
		c, by := f.correctLocked(correction, now)
		switch {
		case c == nil:
		case correction.N > 0:
			c.share.debt += by
			f.oweLocked(c, r, by)
			continue
		case owedStill:
			c.share.owed = max(c.share.owed+by, 0)
			continue
		default: // the charge goes first, if it has not gone yet
			f.cutLocked(c, Stamp{Losses: f.Losses(c.key), made: now}, true)
		}
		if !r.Aligned {
			correction.Made = f.Server.Latest(correction.Made)
		}
		if r.Kind == algo.Bucket {
			correction.At = f.Server.Earliest(correction.At)
		} else if !r.Aligned {
			correction.At = f.Server.Latest(correction.At) // as its usage was written back
		}
		changes := []wire.Change{ChangeOf(correction, now)}
		f.Owed.Number(changes)
		f.keepLocked(changes)
	}
}

// roughly returns c without the place of a bucket's charge. It is then taken to have
// stood first, which refunds the least.
func roughly(c algo.Charged, r *core.Rule) algo.Charged {
	return algo.Charged{Made: c.Made, At: c.At, Left: c.Left, Num: r.Num, Den: r.Den}
}

// ChangeOf returns a correction as Redis is to make it.
func ChangeOf(c backend.Correction, now int64) wire.Change {
	return wire.Change{Kind: wire.Correct, Rule: c.Rule, Key: c.Key, Age: wire.Age(c.Since, now), N: c.N, Charged: c.Charged}
}

// Keep has numbered corrections of Redis's charges, which have not got through to it,
// count on the share until they do.
func (f *Fallback) Keep(changes []wire.Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.Clock.Now()
	for _, change := range changes {
		charged := roughly(change.Charged, change.Rule)
		if !change.Rule.Aligned {
			charged.At -= f.Server.Earliest(0)
		}
		f.correctLocked(backend.Correction{Rule: change.Rule, Key: change.Key, N: change.N, Charged: charged}, now)
	}
	f.keepLocked(changes)
}

func (f *Fallback) keepLocked(changes []wire.Change) {
	f.version++
	for _, change := range changes {
		if c := f.keys.find(change.Rule, change.Key); c != nil {
			c.cut = f.version
		}
	}
	f.Owed.Keep(changes)
	f.Owes()
}

// correctLocked corrects a key's share, and returns its cell and the change in its usage.
func (f *Fallback) correctLocked(correction backend.Correction, now int64) (*cell, int64) {
	r := f.partLocked(correction.Rule)
	if r.Capacity == 0 {
		return nil, 0
	}
	c := f.mustLocked(correction.Rule, correction.Key)
	m := f.openForLocked(&correction.Charged, c, r, now, correction.Since)
	before := m.Used
	m.Correct(correction.N, correction.Charged)
	if m.Adopted() {
		c.share.rule = r
	}
	f.keys.pin(c)
	return c, m.Used - before
}

// Undo numbers changes that take back what Redis charged for a call that did not get it, and
// returns those that are safe to make. One is not if usage has been written back or lost
// since the stamp: Redis may then have dropped some of that in place of the charge.
func (f *Fallback) Undo(stamp Stamp, changes []wire.Change) (safe []wire.Change) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, change := range changes {
		c := f.keys.find(change.Rule, change.Key)
		if f.Losses(change.Key) == stamp.Losses && (c == nil || c.cut <= stamp.version || change.Rule.Kind != algo.Bucket) {
			change.VoidAt = stamp.Losses + 1 // what is put back after a loss may lack the charge
			safe = append(safe, change)
		}
	}
	f.Owed.Number(safe)
	f.keepLocked(safe)
	return safe
}

// Forget drops the usage that an operator has reset: that of claims, or if nil all of t's.
func (f *Fallback) Forget(t core.Target, claims core.Claims) {
	f.mu.Lock()
	defer f.mu.Unlock()
	forget := func(c *cell) {
		if c != nil && c.rule.IsRate() && t.Owns(c.rule, c.key) {
			f.Owed.Done(f.Owed.Append(nil, c.rule, c.key))
			f.keys.remove(c)
		}
	}
	for i := range claims {
		forget(f.keys.find(claims[i].Rule, claims[i].Key))
	}
	switch {
	case t.Queue == core.GlobalQueue:
		for _, c := range f.keys.cells {
			forget(c)
		}
	case claims == nil:
		for rule := range f.keys.rules {
			forget(f.keys.cells[place{rule, t.Value}])
		}
	}
}

// pausedLocked returns until when a key is paused.
func (f *Fallback) pausedLocked(key string) int64 {
	if !f.paused {
		return 0
	}
	if c := f.keys.find(core.KeyQueue, key); c != nil {
		return c.seen.At
	}
	return 0
}

func (f *Fallback) setPauseLocked(key string, until, now int64) *cell {
	c := f.keys.find(core.KeyQueue, key)
	if c == nil && until > now {
		c, _ = f.cellLocked(core.KeyQueue, key, nil)
		f.paused = true
	}
	if c != nil {
		c.seen.At = until
		f.keys.pin(c)
	}
	return c
}

// Pause has the share refuse a key until at least the given time, or no longer if that
// is 0. Unsent says that Redis has yet to hear of it.
func (f *Fallback) Pause(key string, until int64, unsent bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if until != 0 {
		until = max(until, f.pausedLocked(key))
	}
	if c := f.setPauseLocked(key, until, f.Clock.Now()); c != nil && unsent {
		c.unsent = true
		f.changedLocked(c)
	}
}
