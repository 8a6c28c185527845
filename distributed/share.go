package distributed

import (
	"fmt"
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
	"github.com/limiter/limiter/internal/wire"
)

// shares decides without Redis, on this replica's share of each limit. Its
// methods that are not about deciding do nothing on a nil receiver.
type shares struct {
	limiter   *Limiter
	table     table.Table[share]
	reporting sync.Mutex // so that a write-back returns only when any before it has

	mu         sync.Mutex              // guards every share
	size, rank int64                   // of the fleet, and this replica's place in it
	parts      [core.MaxRules]rulePart // the latest rule at each place in a policy
	paused     bool                    // some key has been
	owing      map[*shareCell]struct{}
}

type rulePart struct {
	whole *core.Rule
	part  *algo.Rule
}

// share is one key's usage under one rule, on this replica's clock. For a rate
// it is what Redis last said, until an outage scales it to this replica's part.
// For a concurrency rule it is the slots held here. For a line, At is the end of
// the pause.
type share struct {
	algo.State
	scaled    *algo.Rule  // the part of the rule that State is under, if it is scaled
	seen      *algo.State // what State was before that
	owed      int64       // how much of State Redis has yet to hear of
	listed    bool        // in owing
	reporting bool        // some of that is on its way, and may come back
}

type shareCell = table.Cell[share]

func newShares(l *Limiter) *shares {
	// Until it has met the others, a replica takes last place, and so rounds down.
	s := &shares{limiter: l, size: int64(l.replicas), rank: int64(l.replicas) - 1, owing: map[*shareCell]struct{}{}}
	s.table.Init(&l.sweeper, func(r *core.Rule) int64 { return backend.Weigh(r) + 24 }, s.sweep)
	return s
}

func (s *shares) resize(size, rank int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if size != s.size || rank != s.rank {
		s.size, s.rank, s.parts = size, rank, [len(s.parts)]rulePart{}
	}
}

// partLocked returns this replica's part of n. The fleet's parts add up to n.
func (s *shares) partLocked(n int64) int64 { return (n + s.size - 1 - s.rank) / s.size }

// ruleLocked returns this replica's part of r.
func (s *shares) ruleLocked(r *core.Rule) *algo.Rule {
	known := &s.parts[max(r.Index, 0)]
	if known.whole == r {
		return known.part
	}
	part := new(r.Rule)
	*known = rulePart{r, part}
	if r.Kind != algo.Unlimited {
		part.Capacity = s.partLocked(r.Capacity)
	}
	if r.Kind == algo.Bucket && r.Capacity > 0 {
		// The rate is split among those that have any of the burst.
		part.SetRate(r.Num, r.Den*min(s.size, r.Capacity))
	}
	return part
}

func (s *shares) sweep(c *shareCell, now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, v := c.Rule(), &c.Value
	idle := v.Used == 0 && v.At <= now
	if r.IsRate() && v.scaled != nil {
		idle = v.Idle(v.scaled, backend.TimeFor(r, now))
	} else if r.IsRate() {
		idle = v.Idle(&r.Rule, backend.TimeFor(r, now))
	}
	if idle {
		delete(s.owing, c)
		c.Drop()
	}
}

// see remembers what Redis answered.
func (s *shares) see(ops []*wire.Op) {
	clock := s.limiter.clock.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, op := range ops {
		if op.Err != nil || op.Verdict == wire.Diverted {
			continue
		}
		for i, u := range op.Usage {
			if c := &op.Claims[i]; c.Rule.IsRate() && c.Rule.Capacity > 0 {
				u.State = u.Clone()
				u.Shift(backend.TimeFor(c.Rule, clock) - u.Now)
				s.rememberLocked(c.Rule, c.Key, u.State, u.Used > 0)
			}
		}
		if len(op.Usage) > 0 && op.Claims[0].Rule.Own() && (op.Paused > 0 || s.paused) {
			s.paused = true
			s.rememberLocked(core.KeyLine, op.Claims[0].Key, algo.State{At: clock + op.Paused}, op.Paused > 0)
		}
	}
}

func (s *shares) rememberLocked(r *core.Rule, key string, state algo.State, add bool) {
	c := s.table.Find(r, key)
	if c == nil && add {
		c, _ = s.table.Get(r, key) // a full table is reported if an outage needs the key
	}
	if c != nil && c.Value.owed == 0 && !c.Value.reporting {
		c.Value = share{State: state}
		c.SetRule(r)
	}
}

// advanceLocked brings a cell to now and under this replica's part of r, and returns that part.
func (s *shares) advanceLocked(c *shareCell, r *core.Rule, now int64) *algo.Rule {
	v, part := &c.Value, s.ruleLocked(r)
	was := v.scaled
	v.scaled = part
	switch {
	case !r.IsRate():
	case was == nil:
		v.Advance(&c.Rule().Rule, &r.Rule, now, 0)
		v.seen = new(v.Clone())
		v.Scale(&r.Rule, v.scaled, func(used int64) int64 {
			if used > r.Capacity {
				return part.Capacity + (used-r.Capacity+s.size-1)/s.size
			}
			return part.Capacity - s.partLocked(r.Capacity-used)
		})
	default:
		v.Advance(was, v.scaled, now, 0)
		v.owed = min(v.owed, v.Used) // the oldest usage passes first, and Redis has that
	}
	c.SetRule(r)
	return part
}

// openLocked returns the advanced cell of each claim, or cause if one has no room ever.
func (s *shares) openLocked(cells []*shareCell, claims core.Claims, at backend.Instant, cause error) ([]*shareCell, error) {
	for i := range claims {
		claim := &claims[i]
		if part := s.ruleLocked(claim.Rule); claim.Cost > part.Capacity || part.Capacity == 0 {
			return nil, fmt.Errorf("%w, and cost %d is over this replica's share of %d under rule %q",
				cause, claim.Cost, part.Capacity, claim.Rule.Label)
		}
		c, err := s.table.Get(claim.Rule, claim.Key)
		if err != nil {
			return nil, err
		}
		s.advanceLocked(c, claim.Rule, at.For(claim.Rule))
		cells = append(cells, c)
	}
	return cells, nil
}

// decide answers claims, for which Redis failed with cause, and charges them if
// all have room and there is a call. Queued says that another caller of this
// replica is ahead.
func (s *shares) decide(call *call, claims core.Claims, queued bool, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var room [4]*shareCell
	at := s.limiter.clock.Read(claims)
	cells, err := s.openLocked(room[:0], claims, at, cause)
	if err != nil {
		return err
	}
	paused := s.pausedLocked(claims[0].Key)
	fits := !queued && paused == 0
	for i, c := range cells {
		fits = fits && c.Value.Fits(c.Value.scaled, claims[i].Cost)
	}
	for i, c := range cells {
		claim, now := &claims[i], at.For(claims[i].Rule)
		if fits && call != nil {
			c.Value.Charge(c.Value.scaled, claim.Cost, now)
			if claim.Rule.IsRate() && !call.unsure {
				s.oweLocked(c, claim.Cost)
			}
		}
		claim.AnswerUnder(c.Value.scaled, &c.Value.State, now, fits && call != nil)
	}
	if fits {
		return nil
	}
	if claims.Gate(paused, 0); queued {
		claims.Gate(paused, 1)
	}
	return limiter.ErrLimited
}

// pausedLocked returns for how much longer key is paused.
func (s *shares) pausedLocked(key string) int64 {
	if !s.paused {
		return 0
	}
	if c := s.table.Find(core.KeyLine, key); c != nil {
		return max(c.Value.At-s.limiter.clock.Now(), 0)
	}
	return 0
}

// hold counts the slots among claims as taken here (sign 1) or given up (sign -1).
func (s *shares) hold(claims core.Claims, sign int64) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, claim := range claims {
		if claim.Rule.Kind == algo.Slots {
			c := s.table.Must(claim.Rule, claim.Key)
			c.Value.Used += sign * claim.Cost
		}
	}
}
