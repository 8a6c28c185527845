// Package local enforces a policy within one process.
//
// A decision under one rule on a known key allocates nothing. A key is dropped
// soon after it equals a fresh one, and never before.
package local

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

// Limiter is an in-process [limiter.Managed]. Make one with [New].
type Limiter struct {
	policy atomic.Pointer[backend.Policy] // nil once closed
	plain  atomic.Pointer[core.Rule]      // the policy's, if it has one
	clock  backend.Clock
	config

	// The cells of the empty key, which most programs with one limit use.
	onlyRate      atomic.Pointer[table.Cell[rate]]
	onlySemaphore atomic.Pointer[table.Cell[semaphore]]

	gates      table.Table[gate]
	rates      table.Table[rate]
	semaphores table.Table[semaphore]
	sweeper    table.Sweeper
	spare      sync.Pool // of *waiter

	mu       sync.Mutex // guards every gate and waiter; taken before any cell's lock
	tickets  int64
	pending  []*table.Cell[gate] // lines whose head is due a look
	finished *waiter             // the last of those whom unlock will wake
}

var _ limiter.Managed = (*Limiter)(nil)

type config struct {
	observers  backend.Observers
	maxWaiters int
	maxMemory  int64
}

// Option configures a Limiter.
type Option func(*config)

// WithMaxWaiters sets how many callers may wait on one key before Acquire
// answers [limiter.ErrLimited]. The default is 100,000.
func WithMaxWaiters(n int) Option { return func(c *config) { c.maxWaiters = n } }

// WithMaxMemory sets about how many bytes the keys in use may take before a new
// key gets [limiter.ErrUnavailable]. The default is 512 MiB.
func WithMaxMemory(bytes int64) Option { return func(c *config) { c.maxMemory = bytes } }

// WithObserver adds a receiver of the limiter's events.
func WithObserver(o limiter.Observer) Option { return func(c *config) { c.observers.Add(o) } }

// New returns a limiter that enforces p.
func New(p limiter.Policy, opts ...Option) (*Limiter, error) {
	plan, err := core.Policy(p).Plan()
	if err != nil {
		return nil, err
	}
	c := config{maxWaiters: backend.DefaultMaxWaiters, maxMemory: table.DefaultBudget}
	if err := backend.Apply(&c, opts); err != nil {
		return nil, err
	}
	if err := backend.CheckBounds(c.maxWaiters, c.maxMemory); err != nil {
		return nil, err
	}
	l := &Limiter{config: c, clock: backend.NewClock()}
	l.sweeper.Budget, l.sweeper.Now = c.maxMemory, l.clock.Now
	l.install(&backend.Policy{Plan: plan})
	l.rates.Init(&l.sweeper, backend.Weigh, sweepRate)
	l.semaphores.Init(&l.sweeper, backend.Weigh, sweepSemaphore)
	l.gates.Init(&l.sweeper, backend.Weigh, l.sweepGate)
	return l, nil
}

func (l *Limiter) install(pol *backend.Policy) {
	l.plain.Store(nil)
	l.policy.Store(pol)
	if pol != nil {
		l.plain.Store(pol.Plain)
	}
}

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
