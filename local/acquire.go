package local

import (
	"context"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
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
		if simple(r, n) && ctx.Err() == nil && l.observers == nil && (l.gates.Empty() || !l.gated(core.KeyLine, key)) {
			if p, outcome := l.takeSlots(r, key, n); outcome == admitted {
				return p, nil
			}
		}
		return l.general(ctx, key, n, args, false)
	}

	// The rest is a shortcut through decide for one rate. The processor finishes all earlier
	// work before it reads the clock, and overlaps what follows, so the clock comes first.
	now := l.clock.Now()
	c := l.onlyRate.Load()
	if key != "" || c == nil || c.Rule() != r {
		c = l.rates.FindCached(&l.onlyRate, r, key)
	}
	if c == nil || !simple(r, n) || ctx.Err() != nil || !l.gates.Empty() && l.gated(core.KeyLine, key) {
		return l.general(ctx, key, n, args, false)
	}
	if r.Aligned {
		now = backend.TimeFor(r, now)
	}
	if c.Value.mu.Lock(); c.Rule() != r {
		c.Value.mu.Unlock()
		return l.general(ctx, key, n, args, false)
	}
	remaining, wait, reset := c.Value.Take(&r.Rule, n, now)
	c.Value.mu.Unlock()
	switch {
	case wait > 0:
		return l.decided(limiter.Permit(r.Refused(remaining, wait, reset)), limiter.ErrLimited)
	case l.observers != nil:
		return l.decided(limiter.Permit(r.Admitted(remaining, reset)), nil)
	}
	return limiter.Permit(r.Admitted(remaining, reset)), nil
}

// Acquire implements [limiter.Limiter].
func (l *Limiter) Acquire(ctx context.Context, key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	r := l.plain.Load()
	if len(args) > 0 {
		r = l.plainUsing(args)
	}
	if r == nil || l.observers != nil || !simple(r, n) || ctx.Err() != nil {
		return l.general(ctx, key, n, args, true)
	}
	switch {
	case !l.gates.Empty() && l.gated(core.KeyLine, key):
		if pol := l.policy.Load(); pol != nil && pol.Plain == r && len(args) == 0 {
			return l.wait(ctx, *pol, core.Claims{{Rule: r, Key: key, Cost: n}}, n, nil)
		}
	case r.Kind == algo.Slots:
		if p, outcome := l.takeSlots(r, key, n); outcome == admitted {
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
	if len(args) > 1 || l.policy.Load() == nil {
		return nil
	}
	return (*core.Arg)(&args[0]).Plain()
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

func (l *Limiter) acquire(ctx context.Context, key string, n int64, args []limiter.Arg, wait bool) (limiter.Permit, error) {
	var room [4]core.Claim
	claims, pol, err := l.resolve(ctx, room[:0], core.ToCharge, key, n, args)
	if err != nil {
		return limiter.Permit{}, err
	}
	var p limiter.Permit
	switch {
	case !l.anyGated(claims):
		p, err = l.decide(pol, claims, access{})
	case wait:
		err = limiter.ErrLimited
	default:
		l.mu.Lock()
		p, err = l.decide(pol, claims, l.accessLocked(claims, nil))
		l.unlock()
	}
	switch {
	case err == nil:
		l.observers.Held(claims, 1)
	case err != limiter.ErrLimited: //nolint:errorlint // never wrapped, and errors.Is is slow
	case wait:
		return l.wait(ctx, pol, claims, n, args)
	default:
		p = backend.Denial(claims, false)
	}
	return p, err
}

func (l *Limiter) resolve(ctx context.Context, dst core.Claims, why core.Purpose, key string, n int64, args []limiter.Arg,
) (core.Claims, backend.Policy, error) {
	return l.policy.Load().Resolve(ctx, dst, why, key, n, args)
}
