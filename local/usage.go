package local

import (
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/table"
)

// rate is one key's usage under a bucket or a window. Its cell fills one cache line.
type rate struct {
	mu sync.Mutex
	algo.State
}

type rateCell = table.Cell[rate]

// cell is where a claim's usage is. An unlimited rule has neither kind.
type cell struct {
	rate      *rateCell
	semaphore *semaphoreCell
}

func (c cell) lock() {
	if c.rate != nil {
		c.rate.Value.mu.Lock()
	} else if c.semaphore != nil {
		c.semaphore.Value.mu.Lock()
	}
}

func unlock(cells ...cell) {
	for _, c := range cells {
		if c.rate != nil {
			c.rate.Value.mu.Unlock()
		} else if c.semaphore != nil {
			c.semaphore.Value.mu.Unlock()
		}
	}
}

func (c cell) dropped() bool {
	return c.rate != nil && c.rate.Rule() == nil || c.semaphore != nil && c.semaphore.Rule() == nil
}

// cellOf returns the cell of a rule and key. It adds one if there is none.
func (l *Limiter) cellOf(r *core.Rule, key string) (c cell, err error) {
	if r.IsRate() {
		c.rate, err = l.rates.Get(r, key)
	} else if r.Kind == algo.Slots {
		c.semaphore, err = l.semaphores.Get(r, key)
	}
	return c, err
}

// lock returns the cells of claims, locked, in the room given. Every call's claims come in
// one order, so calls cannot deadlock. It finds all before it locks any, so that the
// processor can fetch them from memory at the same time.
func (l *Limiter) lock(room []cell, claims core.Claims) ([]cell, error) {
	for {
		cells, dropped := room[:0], false
		for i := range claims {
			c, err := l.cellOf(claims[i].Rule, claims[i].Key)
			if err != nil {
				return nil, err
			}
			cells = append(cells, c)
		}
		for _, c := range cells {
			c.lock()
			dropped = dropped || c.dropped()
		}
		if !dropped {
			return cells, nil
		}
		unlock(cells...)
	}
}

// lockFound is lock without adding cells. It tries again if one that was missing appears
// meanwhile, so that it never sees half of a call.
func (l *Limiter) lockFound(claims core.Claims) []cell {
	find := func(c *core.Claim) cell { return cell{l.rates.Find(c.Rule, c.Key), l.semaphores.Find(c.Rule, c.Key)} }
	for {
		cells, current := make([]cell, len(claims)), true
		for i := range claims {
			cells[i] = find(&claims[i])
			cells[i].lock()
		}
		for i := range claims {
			current = current && cells[i] == find(&claims[i])
		}
		if current {
			return cells
		}
		unlock(cells...)
	}
}

// usage is the limiter as its queues see it.
type usage struct{ *Limiter }

// Decide implements engine.Usage.
func (u usage) Decide(call core.Call, claims core.Claims, t engine.Terms) (limiter.Permit, error) {
	// A slot that passes from one holder to the next can take the shortcut, if its call could
	// have done so, and no waiter or pause is in its way.
	c, plain := &claims[0], u.plain.Load()
	onlySlots := c.Rule == plain && len(claims) == 1 && plain.Kind == algo.Slots && !call.Refundable
	if onlySlots && call.PausedUntil == 0 && t.Clear() {
		if p, ok := u.takeSlots(plain, c.Key, c.Cost); ok {
			c.Room = core.Permit(p).Room()
			return p, nil
		}
	}
	return u.decide(&call, claims, t)
}

func (l *Limiter) decide(call *core.Call, claims core.Claims, t engine.Terms) (limiter.Permit, error) {
	if call.PausedUntil != 0 {
		t.Paused = max(call.PausedUntil-l.clock.Now(), 0)
	}
	if t.Peek || t.Paused > 0 {
		l.peek(call, claims, t)
		return limiter.Permit{}, limiter.ErrLimited
	}
	var (
		cellRoom  [4]cell
		meterRoom [4]algo.Meter
		now       int64
	)
	cells, err := l.lock(cellRoom[:0], claims)
	if err != nil {
		return limiter.Permit{}, err
	}
	if call.Plan.Rates {
		now = l.clock.Now()
	}
	meters := meterRoom[:0]
	for i, c := range cells {
		switch r := claims[i].Rule; {
		case c.rate != nil:
			meters = append(meters, algo.Open(&c.rate.Value.State, &c.rate.Rule().Rule, &r.Rule, backend.TimeFor(r, now), call.Since))
		case c.semaphore != nil:
			meters = append(meters, algo.Meter{State: &c.semaphore.Value.State, Rule: &r.Rule})
		default:
			meters = append(meters, engine.Unused(r, now))
		}
	}
	admitted := engine.Decide(call.N, claims, meters, t)

	// The shortcuts trust a cell whose rule is the policy's to have no override or pause.
	// A call that may have missed one must not make it look so.
	current := call.Version == l.rules.Controls.Version()
	var slotRoom [4]held
	slots := slotRoom[:0]
	for i, c := range cells {
		r := claims[i].Rule
		if !current {
			r = r.Twin
		}
		if c.rate != nil && meters[i].Adopted() {
			c.rate.SetRule(r)
		} else if c.semaphore != nil {
			c.semaphore.SetRule(r)
			if admitted {
				slots = append(slots, l.holdLocked(c.semaphore, claims[i].Rule, claims[i].Cost))
			}
		}
	}
	unlock(cells...)
	if !admitted {
		return limiter.Permit{}, limiter.ErrLimited
	}
	return l.permit(call, claims, slots), nil
}

// peek answers claims from copies, so that not even a change of rate is stored.
func (l *Limiter) peek(call *core.Call, claims core.Claims, t engine.Terms) {
	cells, meters := l.lockFound(claims), make([]algo.Meter, len(claims))
	defer unlock(cells...)
	clock := l.clock.Now()
	for i, c := range cells {
		r := claims[i].Rule
		switch now := backend.TimeFor(r, clock); {
		case c.rate != nil && r.Capacity > 0:
			meters[i] = algo.Open(new(c.rate.Value.Clone()), &c.rate.Rule().Rule, &r.Rule, now, call.Since)
		case c.semaphore != nil:
			meters[i] = algo.Meter{State: &c.semaphore.Value.State, Rule: &r.Rule}
		default:
			meters[i] = engine.Unused(r, now)
		}
	}
	engine.Decide(call.N, claims, meters, t)
}

// correct implements backend.Apply.
func (l *Limiter) correct(corrections []backend.Correction) error {
	claims := make(core.Claims, len(corrections))
	for i, c := range corrections {
		claims[i] = core.Claim{Rule: c.Rule, Key: c.Key}
	}
	cells, err := l.lock(nil, claims)
	if err != nil {
		return err
	}
	now := l.clock.Now()
	for i, c := range corrections {
		cell := cells[i].rate
		m := algo.OpenToCorrect(&cell.Value.State, &cell.Rule().Rule, &c.Rule.Rule, backend.TimeFor(c.Rule, now), c.Since, &corrections[i].Charged)
		if m.Correct(c.N, c.Charged); m.Adopted() && cell.Rule() != c.Rule {
			cell.SetRule(c.Rule.Twin)
		}
	}
	unlock(cells...)
	l.queues.WakeFor(claims)
	return nil
}

func sweepRate(c *rateCell, now int64) {
	c.Value.mu.Lock()
	if r := c.Rule(); c.Value.Idle(&r.Rule, backend.TimeFor(r, now)) {
		c.Drop()
	}
	c.Value.mu.Unlock()
}
