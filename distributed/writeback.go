package distributed

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

// oweLocked notes n more, or less, for Redis to hear of.
func (s *shares) oweLocked(c *shareCell, n int64) {
	if n > 0 && !c.Value.listed {
		s.owing[c], c.Value.listed = struct{}{}, true
		s.limiter.startUpkeep()
	}
	c.Value.owed = max(c.Value.owed+n, 0)
}

// remind raises the usage on ln's server, which may have lost its data, to what
// this replica last saw there. It can be repeated, by any number of replicas.
func (s *shares) remind(ctx context.Context, ln *lane.Lane) error {
	if s == nil {
		return nil
	}
	l := s.limiter
	var ops []*lane.Op
	send := func() error {
		for _, op := range ops {
			op.Priority = lane.Probe
		}
		errs := l.doEach(ctx, ops)
		if ops = nil; slices.ContainsFunc(errs, lane.IsOutage) {
			return errors.Join(errs...)
		}
		return nil
	}
	for c := range s.table.All() {
		s.mu.Lock()
		switch r, v := c.Rule(), &c.Value; {
		case r == nil || l.laneOf(c.Key()) != ln:
		case r == core.KeyLine:
			s.oweLocked(c, 1)
		case r.IsRate():
			seen, now := cmp.Or(v.seen, &v.State).Clone(), backend.TimeFor(r, l.clock.Now())
			seen.Advance(&r.Rule, &r.Rule, now, 0)
			ops = s.restores(ops, c, &seen, seen.Used, now, true)
		}
		s.mu.Unlock()
		if len(ops) >= choresAtOnce {
			if err := send(); err != nil {
				return err
			}
		}
	}
	return send()
}

// settle is adjust for claims whose marks are on the server's clock.
func (s *shares) settle(claims core.Claims, owed bool) {
	if s == nil {
		return
	}
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Mark -= s.limiter.fleet.offset.Load()
	}
	s.adjust(claims, owed)
}

// adjust corrects this replica's share by each claim's Cost.
func (s *shares) adjust(claims core.Claims, owed bool) {
	if s == nil {
		return
	}
	defer s.limiter.waiters.wakeHeads()
	s.mu.Lock()
	defer s.mu.Unlock()
	at := s.limiter.clock.Read(claims)
	for _, claim := range claims {
		if s.ruleLocked(claim.Rule).Capacity == 0 {
			continue
		}
		c, now := s.table.Must(claim.Rule, claim.Key), at.For(claim.Rule)
		part := s.advanceLocked(c, claim.Rule, now)
		before := c.Value.Used
		if c.Value.Adjust(part, claim.Cost, claim.Mark, now); owed {
			s.oweLocked(c, c.Value.Used-before)
		}
	}
}

// pause stops this replica's own grants on key in an outage. If Redis has not
// heard of the pause, it will.
func (s *shares) pause(key string, length int64, owed bool) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, err := s.table.Get(core.KeyLine, key); err == nil {
		s.paused = true
		if c.Value.At = max(c.Value.At, s.limiter.clock.Now()+length); owed {
			s.oweLocked(c, 1)
		}
	}
}

// forget drops what a Reset has wiped.
func (s *shares) forget(claims core.Claims) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, claim := range append(core.Claims{{Rule: core.KeyLine, Key: claims[0].Key}}, claims...) {
		if c := s.table.Find(claim.Rule, claim.Key); c != nil && claim.Rule.Kind != algo.Slots {
			c.Value = share{}
		}
	}
}

// writeBack tells Redis of the usage from an outage that has not yet passed, and
// reports whether some is left. What may have arrived is not sent again.
func (s *shares) writeBack(ctx context.Context) (left bool) {
	if s == nil {
		return false
	}
	l := s.limiter
	s.reporting.Lock()
	defer s.reporting.Unlock()
	s.mu.Lock()
	owing := slices.Collect(maps.Keys(s.owing))
	s.mu.Unlock()
	for some := range slices.Chunk(owing, choresAtOnce) {
		var (
			ops   []*lane.Op
			cells []*shareCell
		)
		s.mu.Lock()
		for _, c := range some {
			if ctx.Err() == nil && l.laneOf(c.Key()).TakesChores() {
				for ops = s.reportLocked(ops, c); len(cells) < len(ops); {
					cells, c.Value.reporting = append(cells, c), true
				}
			}
		}
		s.mu.Unlock()
		errs := l.doEach(ctx, asChores(ops))
		s.mu.Lock()
		for i, c := range cells {
			if c.Value.reporting = false; errors.Is(errs[i], limiter.ErrUnavailable) && !ops[i].Unknown(errs[i]) && c.Rule() != nil {
				s.oweLocked(c, max(ops[i].Claims[0].Cost, 1))
			}
		}
		s.mu.Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.owing) > 0
}

// reportLocked appends the operations that tell Redis what c owes, and clears that.
func (s *shares) reportLocked(ops []*lane.Op, c *shareCell) []*lane.Op {
	l, r, v := s.limiter, c.Rule(), &c.Value
	delete(s.owing, c)
	v.listed = false
	if r == nil || v.owed == 0 {
		return ops
	}
	defer func() { v.owed = 0 }()
	now := backend.TimeFor(r, l.clock.Now())
	if r == core.KeyLine {
		return append(ops, l.newOp(wire.Request{Verb: wire.Pause, Number: v.At - now}, core.Claims{{Rule: r, Key: c.Key()}}))
	}
	under := cmp.Or(v.scaled, &r.Rule) // a Reset may have come since an earlier try
	v.Advance(under, under, now, 0)
	return s.restores(ops, c, &v.State, v.owed, now, false)
}

// restores appends the operations that add the newest n of state to c's key in
// Redis, or that raise it to n if atLeast is set.
func (s *shares) restores(ops []*lane.Op, c *shareCell, state *algo.State, n, now int64, atLeast bool) []*lane.Op {
	r, entries, sum := c.Rule(), state.Entries(), int64(0)
	if r.Kind != algo.Sliding {
		entries = []algo.Entry{{Expiry: state.At, Count: state.Used}}
	}
	for _, e := range slices.Backward(entries) {
		claim := core.Claim{Rule: r, Key: c.Key(), Cost: min(n-sum, e.Count), Mark: min(e.Expiry-now, r.Period)}
		if claim.Cost <= 0 {
			break
		}
		if sum += claim.Cost; atLeast {
			claim.Cost = sum
		}
		ops = append(ops, s.limiter.newOp(wire.Request{Verb: wire.Restore, Flag: atLeast}, core.Claims{claim}))
	}
	return ops
}
