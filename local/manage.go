package local

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
)

// Peek implements [limiter.Managed].
func (l *Limiter) Peek(ctx context.Context, key string, args ...limiter.Arg) ([]limiter.Status, error) {
	claims, pol, err := l.resolve(ctx, nil, core.ToPeek, key, 1, args)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.unlock()
	cells := l.lockFound(claims)
	at := l.clock.Read(claims)
	for i, u := range cells {
		c := &claims[i]
		s := u.state(&algo.State{}).Clone() // not even a change of rate is stored
		if c.Rule.Capacity == 0 {
			s = algo.State{}
		} else if u.rate != nil {
			s.Advance(&u.rate.Rule().Rule, &c.Rule.Rule, at.For(c.Rule), pol.Since)
		}
		c.Answer(&s, at.For(c.Rule), false)
	}
	unlock(cells)
	l.accessLocked(claims, nil).answer(claims)
	return backend.Statuses(claims), nil
}

// lockFound is lock without adding cells. It tries again if one that was missing
// appears meanwhile, so that it never sees half of a call.
func (l *Limiter) lockFound(claims core.Claims) []usage {
	find := func(c core.Claim) usage { return usage{l.rates.Find(c.Rule, c.Key), l.semaphores.Find(c.Rule, c.Key)} }
	for {
		cells, current := make([]usage, len(claims)), true
		for i, c := range claims {
			if cells[i] = find(c); cells[i].rate != nil {
				cells[i].rate.Value.mu.Lock()
			} else if cells[i].semaphore != nil {
				cells[i].semaphore.Value.mu.Lock()
			}
		}
		for i, c := range claims {
			current = current && cells[i] == find(c)
		}
		if current {
			return cells
		}
		unlock(cells)
	}
}

// Reset implements [limiter.Managed].
func (l *Limiter) Reset(ctx context.Context, key string, args ...limiter.Arg) error {
	claims, _, err := l.resolve(ctx, nil, core.ToReset, key, 1, args)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.unlock()
	cells := l.lockFound(claims)
	for _, u := range cells {
		if u.rate != nil {
			u.rate.Value.State = algo.State{}
		}
	}
	unlock(cells)
	if c := l.gates.Find(core.KeyLine, key); c != nil {
		c.Value.paused = 0
		l.pending = append(l.pending, c)
		l.serveLocked()
	}
	return nil
}

// Pause implements [limiter.Managed].
func (l *Limiter) Pause(ctx context.Context, key string, d time.Duration) error {
	length, err := l.policy.Load().CheckPause(ctx, key, d)
	if err != nil || length == 0 {
		return err
	}
	l.mu.Lock()
	defer l.unlock()
	c, err := l.gates.Get(core.KeyLine, key)
	if err != nil {
		return err
	}
	c.Value.paused = max(c.Value.paused, l.clock.Now()+length)
	l.pending = append(l.pending, c)
	l.serveLocked()
	return nil
}

// SetPolicy implements [limiter.Managed]. A waiter that the new policy cannot
// serve gets the error that a new call would.
func (l *Limiter) SetPolicy(p limiter.Policy) error {
	plan, err := core.Policy(p).Plan()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.unlock()
	old := l.policy.Load()
	if old == nil {
		return limiter.ErrClosed
	}
	if old.String() != plan.String() {
		l.replaceLocked(&backend.Policy{Plan: plan, Since: l.clock.Now()})
	}
	return nil
}

// Close implements [limiter.Managed]. It returns nil, however often it is called.
func (l *Limiter) Close() error {
	l.mu.Lock()
	l.replaceLocked(nil)
	l.unlock()
	l.sweeper.Stop()
	return nil
}

// replaceLocked installs pol, and has every key's first waiter look, oldest first.
func (l *Limiter) replaceLocked(pol *backend.Policy) {
	l.install(pol)
	var all []*waiter
	for c := range l.gates.All() {
		for w := c.Value.head; w != nil && c.Value.kind == ownKey; w = w.links[ownKey].next {
			all = append(all, w)
		}
	}
	slices.SortFunc(all, func(a, b *waiter) int { return cmp.Compare(a.ticket, b.ticket) })
	for _, w := range all {
		l.placeLocked(w)
	}
	l.pending = l.pending[:0]
	for _, w := range slices.Backward(all) {
		if !w.done && w.gates[0].Value.head == w {
			l.pending = append(l.pending, w.gates[0])
		}
	}
	l.serveLocked()
}
