package local

import (
	"context"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
)

// TryAcquire implements [limiter.Limiter].
func (l *Limiter) TryAcquire(ctx context.Context, key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	r := l.plain.Load()
	if len(args) > 0 {
		r = l.plainUsing(args)
	}
	switch {
	case r == nil:
		return l.general(ctx, key, n, args, false)
	case r.Kind == algo.Slots:
		if simple(r, n) && ctx.Err() == nil && l.observers == nil && !l.queues.Has(key) {
			if p, ok := l.takeSlots(r, key, n); ok {
				return p, nil
			}
		}
		return l.general(ctx, key, n, args, false)
	}

	// The rest is a shortcut through decide for one rate. The processor finishes all earlier
	// work before it reads the clock, and overlaps what follows, so the clock comes first.
	var now int64
	if r.Aligned {
		now = backend.WallTime()
	} else {
		now = l.clock.Now()
	}
	c := l.onlyRate.Load()
	if key != "" || c == nil || c.Rule() != r {
		c = l.rates.FindCached(&l.onlyRate, r, key)
	}
	if c == nil || !simple(r, n) || ctx.Err() != nil || l.queues.Has(key) {
		return l.general(ctx, key, n, args, false)
	}
	if c.Value.mu.Lock(); c.Rule() != r {
		c.Value.mu.Unlock()
		return l.general(ctx, key, n, args, false)
	}
	room, wait, reset := c.Value.Take(&r.Rule, n, now)
	end := c.Value.At
	c.Value.mu.Unlock()
	switch {
	case wait > 0:
		return l.decided(limiter.Permit(r.Refused(room, wait, reset).InWindow(end)), limiter.ErrLimited)
	case l.observers != nil || r.Calendar != nil:
		return l.decided(limiter.Permit(r.Admitted(n, room, reset).InWindow(end)), nil)
	}
	return limiter.Permit(r.Admitted(n, room, reset)), nil
}

// Acquire implements [limiter.Limiter].
func (l *Limiter) Acquire(ctx context.Context, key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	r := l.plain.Load()
	if len(args) > 0 {
		r = l.plainUsing(args)
	}
	switch {
	case r == nil: // no shortcut
	case l.queues.Has(key):
		return l.decided(l.wait(ctx, key, n, args))
	case l.observers != nil || !simple(r, n) || ctx.Err() != nil: // nor here
	case r.Kind == algo.Slots:
		if p, ok := l.takeSlots(r, key, n); ok {
			return p, nil
		}
	default:
		if p, err := l.TryAcquire(ctx, key, n, args...); err == nil {
			return p, nil
		}
	}
	return l.general(ctx, key, n, args, true)
}

// plainUsing returns the plain rule of a call whose only argument is a policy, or nil.
func (l *Limiter) plainUsing(args []limiter.Arg) *core.Rule {
	plan := core.Arg(args[0]).Using()
	if len(args) > 1 || plan == nil || l.rules.Err() != nil || !l.rules.Controls.Empty() {
		return nil
	}
	return plan.Plain
}

// simple reports whether n is valid under r. A key needs no check where it has a cell.
func simple(r *core.Rule, n int64) bool { return uint64(n-1) < uint64(r.Capacity) }

func (l *Limiter) general(ctx context.Context, key string, n int64, args []limiter.Arg, wait bool) (limiter.Permit, error) {
	return l.decided(l.acquire(ctx, key, n, args, wait))
}

func (l *Limiter) decided(p limiter.Permit, err error) (limiter.Permit, error) {
	l.observers.Decided(p, err)
	return p, err
}

func (l *Limiter) acquire(ctx context.Context, key string, n int64, args []limiter.Arg, wait bool) (p limiter.Permit, err error) {
	var (
		call core.Call
		room [4]core.Claim
	)
	claims, err := l.rules.Resolve(&call, room[:0], core.ToCharge, key, n, args)
	if err == nil {
		err = ctx.Err()
	}
	switch {
	case err != nil:
		return limiter.Permit{}, err
	case !l.queues.InWayOf(claims):
		p, err = l.decide(&call, claims, engine.Terms{})
	case wait:
		err = limiter.ErrLimited
	default:
		p, err = l.queues.Try(call, claims, false)
	}
	switch {
	case err == nil:
		l.observers.Held(claims, 1)
	case err != limiter.ErrLimited: //nolint:errorlint // never wrapped, and errors.Is is slow
	case wait:
		return l.wait(ctx, key, n, args)
	default:
		p, err = backend.Denial(claims, false), claims.Err()
	}
	return p, err
}
