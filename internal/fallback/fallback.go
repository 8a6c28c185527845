// Package fallback decides calls without Redis, on one replica's share of each limit, and
// works out what that leaves it owing to Redis. It does no I/O.
//
// It remembers what Redis last said of each key. The first call that the share decides
// scales that down, and from then on the key has usage that Redis lacks. Every request for
// such a key first carries that usage to Redis, in the same script. A reply counts only if
// the share has admitted nothing on the key since the request was made; otherwise the
// share has to admit the call too. So Redis and the share never both spend the same room.
package fallback

import (
	"fmt"
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/fleet"
	"github.com/limiter/limiter/internal/owed"
)

// Config is what a fallback works with.
type Config struct {
	Share  core.Share
	Budget int64 // bytes
	Clock  *backend.Clock
	Server *fleet.Clock
	Owed   *owed.Changes
	Losses func(key string) uint32 // of its data in Redis, noticed so far
	Marker func(key string) fleet.Marker
	Owes   func() // called when it comes to owe something; it must not block
}

// Fallback is one replica's picture of Redis, and its share of the usage.
type Fallback struct {
	Config

	mu      sync.Mutex // taken before the lock of Owed
	keys    memory
	version uint64 // counts what the share has changed
	parts   map[*core.Rule]*core.Rule
	last    [4]*core.Rule // of those, by place in the policy
	paused  bool          // some key has been
	owing   []*cell       // that may have something for Redis, from the oldest
}

// New returns a fallback that knows nothing yet.
func New(c Config) *Fallback {
	return &Fallback{Config: c, keys: newMemory(c.Budget), parts: map[*core.Rule]*core.Rule{}}
}

// Resize sets this replica's share, and reports whether that is a change.
func (f *Fallback) Resize(s core.Share) (changed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s == f.Share {
		return false
	}
	f.Share, f.last = s, [len(f.last)]*core.Rule{}
	clear(f.parts)
	return true
}

// partLocked returns this replica's share of r.
func (f *Fallback) partLocked(r *core.Rule) *core.Rule {
	last := &f.last[uint(r.Index)%uint(len(f.last))]
	if *last != nil && (*last).Whole == r.Whole {
		return *last
	}
	if f.parts[r.Whole] == nil {
		if len(f.parts) >= 1024 {
			clear(f.parts)
		}
		f.parts[r.Whole] = r.Whole.Share(f.Share)
	}
	*last = f.parts[r.Whole]
	return *last
}

// timeFor returns the time by which r counts here. That is this process's own, except that
// windows on the clock follow the server's.
func (f *Fallback) timeFor(r *core.Rule, now int64) int64 {
	if r.Aligned {
		return f.Server.Earliest(now)
	}
	return now
}

// Decide implements engine.Usage. It leaves the claims under their shares of the rules, and
// the permit to its caller.
func (f *Fallback) Decide(call core.Call, claims core.Claims, t engine.Terms) (limiter.Permit, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return limiter.Permit{}, f.decideLocked(&call, claims, t, true)
}

// decideLocked decides a call on the share. What that admits is owed to Redis if owes is set.
func (f *Fallback) decideLocked(call *core.Call, claims core.Claims, t engine.Terms, owes bool) error {
	var (
		cellRoom  [4]*cell
		meterRoom [4]algo.Meter
	)
	cells, meters, now := cellRoom[:0], meterRoom[:0], f.Clock.Now()
	for i := range claims {
		claim := &claims[i]
		r := f.partLocked(claim.Rule)
		claim.Rule = r
		if !t.Peek && (claim.Cost > r.Capacity || r.Capacity == 0) {
			return fmt.Errorf("%w: cost %d is over this replica's share of %d under rule %q", limiter.ErrUnavailable, claim.Cost, r.Capacity, r.Label)
		}
		if r.Kind == algo.Unlimited || r.Capacity == 0 {
			cells, meters = append(cells, nil), append(meters, engine.Unused(r, f.timeFor(r, now)))
			continue
		}
		if t.Peek { // under another plan, even opening a share can change it
			cells, meters = append(cells, nil), append(meters, f.openLocked(f.keys.copyOf(r.Whole, claim.Key), r, now, call.Since))
			continue
		}
		c, err := f.cellLocked(r.Whole, claim.Key, cells)
		if err != nil {
			return err
		}
		cells, meters = append(cells, c), append(meters, f.openLocked(c, r, now, call.Since))
	}
	t.Paused = max(call.PausedUntil-now, f.pausedLocked(claims[0].Key)-now, 0)
	admitted := engine.Decide(call.N, claims, meters, t)
	for i, c := range cells {
		if c == nil {
			continue
		}
		if meters[i].Adopted() {
			c.share.rule = claims[i].Rule
		}
		if admitted && claims[i].Cost > 0 {
			f.keys.pin(c)
			if owes && c.rule.IsRate() {
				f.oweLocked(c, claims[i].Rule.Whole, claims[i].Cost)
			}
		}
	}
	if !admitted {
		return limiter.ErrLimited
	}
	return nil
}

// cellLocked returns the cell of a rule and key, adding it if there is room. It does not
// make room by dropping one of keep.
func (f *Fallback) cellLocked(r *core.Rule, key string, keep []*cell) (*cell, error) {
	if c := f.keys.find(r, key); c != nil {
		return c, nil
	}
	if !f.keys.makeRoom(weigh(r, key), keep) {
		return nil, fmt.Errorf("%w: no memory for a new key: live keys take the %d bytes allowed", limiter.ErrUnavailable, f.Budget)
	}
	return f.addLocked(r, key), nil
}

func (f *Fallback) addLocked(r *core.Rule, key string) *cell {
	c := f.keys.add(r, key)
	c.losses = f.Losses(key)
	return c
}

// mustLocked is cellLocked for a cell that is needed even beyond the budget.
func (f *Fallback) mustLocked(r *core.Rule, key string) *cell {
	if c, err := f.cellLocked(r, key, nil); err == nil {
		return c
	}
	return f.addLocked(r, key)
}

// openLocked returns a meter of c's share under r, which is a share of a rule. If the key
// has none yet, that starts from this replica's part of the room that Redis last showed.
func (f *Fallback) openLocked(c *cell, r *core.Rule, now, since int64) algo.Meter {
	return f.openForLocked(nil, c, r, now, since)
}

// openForLocked is openLocked for the correction of a charge, if one is given.
func (f *Fallback) openForLocked(charged *algo.Charged, c *cell, r *core.Rule, now, since int64) algo.Meter {
	now = f.timeFor(r, now)
	if c.share == nil {
		whole := c.seenAt(r.Whole, now, since)
		whole.Scale(whole.Rule, &r.Rule, func(used int64) int64 {
			if over := used - r.Whole.Capacity; over > 0 {
				return r.Capacity + (over+f.Share.Size-1)/f.Share.Size
			}
			return r.Capacity - f.Share.Of(r.Whole.Capacity-used)
		})
		c.share = &share{State: *whole.State, rule: r}
	}
	m := algo.OpenToCorrect(&c.share.State, &c.share.rule.Rule, &r.Rule, now, since, charged)
	c.share.owed = min(c.share.owed, m.Used) // the oldest usage passes first, and Redis has that
	return m
}

// oweLocked notes n more for Redis to hear of.
func (f *Fallback) oweLocked(c *cell, r *core.Rule, n int64) {
	s := c.share
	if s.owed == 0 || r.Capacity > s.owedUnder.Capacity {
		s.owedUnder = r
	}
	s.owed += n
	f.changedLocked(c)
}

// changedLocked notes that a reply to any request so far does not show all of c's usage.
func (f *Fallback) changedLocked(c *cell) {
	f.version++
	c.changed = f.version
	f.listLocked(c)
}

func (f *Fallback) listLocked(c *cell) {
	if !c.listed {
		c.listed, f.owing = true, append(f.owing, c)
		f.Owes()
	}
}

// Free counts the slots among claims as given up.
func (f *Fallback) Free(claims core.Claims) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range claims {
		if claim := &claims[i]; claim.Rule.Kind == algo.Slots && claim.Cost > 0 {
			c := f.keys.find(claim.Rule, claim.Key)
			c.share.Used -= claim.Cost
			if c.share.Used == 0 {
				f.keys.remove(c)
			}
		}
	}
}

// Hold counts the slots among claims, which Redis has granted, as taken here. It refuses
// if this replica's own jobs would be over a limit, as Redis has not heard of them all.
func (f *Fallback) Hold(claims core.Claims) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.holdLocked(claims)
}

func (f *Fallback) holdLocked(claims core.Claims) bool {
	for i := range claims {
		claim := &claims[i]
		if claim.Rule.Kind != algo.Slots {
			continue
		}
		if c := f.keys.find(claim.Rule, claim.Key); c != nil && c.share.Used+claim.Cost > claim.Rule.Capacity {
			return false
		}
	}
	for i := range claims {
		if claim := &claims[i]; claim.Rule.Kind == algo.Slots && claim.Cost > 0 {
			c := f.mustLocked(claim.Rule, claim.Key)
			if c.share == nil {
				c.share = &share{rule: claim.Rule}
			}
			c.share.Used += claim.Cost
			f.keys.pin(c)
		}
	}
	return true
}
