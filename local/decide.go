package local

import (
	"context"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
)

// usage is a claim's cell, locked. An unlimited rule has neither kind.
type usage struct {
	rate      *rateCell
	semaphore *semaphoreCell
}

// lock appends the cells of claims to cells. Every call's claims come in one
// order, so calls cannot deadlock.
func (l *Limiter) lock(cells []usage, claims core.Claims) (_ []usage, err error) {
	for i := range claims {
		var u usage
		if c := &claims[i]; c.Rule.IsRate() {
			u.rate, err = l.lockRate(c.Rule, c.Key)
		} else if c.Rule.Kind == algo.Slots {
			u.semaphore, err = l.lockSemaphore(c.Rule, c.Key)
		}
		if err != nil {
			unlock(cells)
			return nil, err
		}
		cells = append(cells, u)
	}
	return cells, nil
}

func unlock(cells []usage) {
	for _, u := range cells {
		if u.rate != nil {
			u.rate.Value.mu.Unlock()
		} else if u.semaphore != nil {
			u.semaphore.Value.mu.Unlock()
		}
	}
}

// state returns u's usage, in scratch if it is not a rate's.
func (u usage) state(scratch *algo.State) *algo.State {
	if u.rate != nil {
		return &u.rate.Value.State
	}
	if scratch.Used = 0; u.semaphore != nil {
		scratch.Used = u.semaphore.Value.used
	}
	return scratch
}

// decide charges all of claims or none, and answers each. A denial is
// ErrLimited, whose permit is left to the caller.
func (l *Limiter) decide(pol backend.Policy, claims core.Claims, gates access) (limiter.Permit, error) {
	var (
		room    [4]usage
		scratch algo.State
		alone   limiter.Permit
		slots   []held
	)
	cells, err := l.lock(room[:0], claims)
	if err != nil {
		return limiter.Permit{}, err
	}
	at := l.clock.Read(claims)
	fits := gates == access{}
	for i, u := range cells {
		c := &claims[i]
		if u.rate != nil {
			advance(u.rate, c.Rule, at.For(c.Rule), pol.Since)
		}
		fits = u.state(&scratch).Fits(&c.Rule.Rule, c.Cost) && fits
	}
	bare := len(claims) == 1 && (claims[0].Rule.Spec.Unit == "" || !claims[0].Rule.IsRate())
	for i, u := range cells {
		c := &claims[i]
		now := at.For(c.Rule)
		if fits && u.rate != nil {
			u.rate.Value.Charge(&c.Rule.Rule, c.Cost, now)
		} else if fits && u.semaphore != nil {
			if h := l.holdLocked(u.semaphore, c.Rule, c.Cost); bare {
				alone = limiter.Permit(h.source.Permit(c.Rule.Capacity-u.semaphore.Value.used, h.generation))
			} else {
				slots = append(slots, h)
			}
		}
		c.Answer(u.state(&scratch), now, fits)
	}
	unlock(cells)

	switch {
	case !fits:
		gates.answer(claims)
		return limiter.Permit{}, limiter.ErrLimited
	case bare && claims[0].Rule.Kind == algo.Slots:
		return alone, nil
	case bare:
		return limiter.Permit(claims[0].Permit(false)), nil
	}
	g := &grant{limiter: l, slots: slots}
	g.Claims, g.Using = append(g.Claims, claims...), pol.Using
	return g.Permit(g), nil
}

// grant stands behind an admitted call that has several rules or an estimate.
type grant struct {
	backend.Receipt
	limiter *Limiter
	slots   []held
}

type held struct {
	*slot
	generation int64
}

func (g *grant) Release() {
	for _, h := range g.slots {
		h.cell.Value.mu.Lock()
	}
	freed := false
	for _, h := range g.slots {
		_, freed = h.freeLocked(h.generation)
		h.cell.Value.mu.Unlock()
	}
	if freed {
		g.limiter.freed(g.Claims)
	}
}

func (g *grant) Settle(ctx context.Context, unit string, actual int64) error {
	return g.Correct(ctx, unit, actual, g.limiter.policy.Load(), g.limiter.correct)
}

// correct adds each claim's Cost, a refund if it is negative, to all or none.
func (l *Limiter) correct(claims core.Claims, pol backend.Policy) (changed bool, err error) {
	cells, err := l.lock(nil, claims)
	if err != nil {
		return false, err
	}
	at := l.clock.Read(claims)
	for i, c := range claims {
		now := at.For(c.Rule)
		advance(cells[i].rate, c.Rule, now, pol.Since)
		cells[i].rate.Value.Adjust(&c.Rule.Rule, c.Cost, c.Mark, now)
	}
	unlock(cells)
	for _, c := range claims {
		l.wake(c.Rule.Line, c.Key)
	}
	return true, nil
}
