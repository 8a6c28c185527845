// Package limiter defines rate limits and concurrency limits behind one
// interface.
//
// A [Policy] says what to enforce. It is a list of rules, each of which is a
// rate, such as [TokenBucket], or a cap on work in progress, [Concurrency].
// Package local enforces a policy in one process, and package distributed across
// all the processes that share a Redis. Both give the same answers.
//
// Ask a [Limiter] before each piece of work, with a key that says whose budget
// to spend, such as a user's ID. TryAcquire answers at once, and Acquire waits
// its turn. A nil error means that the call is admitted, and [ErrLimited] that
// it is denied for now.
//
// The call's [Permit] says how much is left. Under a Concurrency rule it also
// holds slots, so release it when the work is done, or let [Run] do that.
package limiter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/core"
)

// Limiter decides whether a call may go ahead. A nil error means admitted.
// With any other error the call holds nothing and was charged nothing, except
// that a call whose answer Redis never delivered may have been charged once.
//
// The key says whose budget to spend, and is any string of up to 4 KiB. The
// weight n is how many calls this one counts as, at least 1. Limiters are safe
// for concurrent use.
type Limiter interface {
	// TryAcquire answers without queueing, and never overtakes a waiter of
	// its own or a higher priority. A denial is ErrLimited, with a Permit that says why.
	TryAcquire(ctx context.Context, key string, n int64, args ...Arg) (Permit, error)

	// Acquire waits its turn: by [Priority], and then first come, first served.
	// Waiters that are granted together can return in any order. If ctx's deadline passes,
	// or comes before the earliest possible grant, the error matches both
	// ErrLimited and context.DeadlineExceeded.
	Acquire(ctx context.Context, key string, n int64, args ...Arg) (Permit, error)
}

// Managed is a Limiter that can be examined and steered while it runs.
type Managed interface {
	Limiter

	// Peek returns the status of each rule as a call of weight 1 would find
	// it, and charges nothing. It needs the policy's scopes, but no Cost.
	Peek(ctx context.Context, key string, args ...Arg) ([]Status, error)

	// Reset forgets the key's pause and its usage under the rates that count
	// by key. Wider rules and held slots stay as they are.
	Reset(ctx context.Context, key string, args ...Arg) error

	// Pause stops all grants on key for d, up to 366 days. It never shortens
	// a pause.
	Pause(ctx context.Context, key string, d time.Duration) error

	// SetPolicy replaces this limiter's policy at once, for waiters too.
	// Usage carries over.
	SetPolicy(p Policy) error

	// Close fails waiters and later calls with ErrClosed and stops the
	// limiter's goroutines. Permits can still be released.
	Close() error
}

// Match these errors with [errors.Is].
var (
	// ErrLimited means "not now". It comes with a filled-in Permit.
	ErrLimited = errLimited
	// ErrPaused is a denial by a pause. It matches ErrLimited too.
	ErrPaused = errPaused
	// ErrExceedsCapacity means "never": the cost is more than a rule can hold.
	ErrExceedsCapacity = errExceedsCapacity
	// ErrInvalid means a bad policy, option or argument. Nothing was changed.
	ErrInvalid = errInvalid
	// ErrUnavailable means that the limiter could not decide: Redis is away,
	// or there is no memory for another key.
	ErrUnavailable = errUnavailable
	// ErrLeaseLost is the cause of a context that ended because its permit's
	// slot may go to someone else.
	ErrLeaseLost = errLeaseLost
	// ErrClosed means that the limiter was closed.
	ErrClosed = errClosed
)

// The errors are made in package core, which the documentation should not show.
var (
	errLimited         = core.ErrLimited
	errPaused          = core.ErrPaused
	errExceedsCapacity = core.ErrExceedsCapacity
	errInvalid         = core.ErrInvalid
	errUnavailable     = core.ErrUnavailable
	errLeaseLost       = core.ErrLeaseLost
	errClosed          = core.ErrClosed
)

// Run waits for a permit of weight 1, calls fn and releases the permit, also
// if fn panics. It returns the error of Acquire or of fn.
//
// A lost lease cancels fn's context with the cause [ErrLeaseLost]. If fn then
// fails, Run's error matches that too.
func Run(ctx context.Context, l Limiter, key string, fn func(context.Context) error, args ...Arg) error {
	if l == nil || fn == nil {
		return core.Invalid("Run needs a limiter and a function")
	}
	p, err := l.Acquire(ctx, key, 1, args...)
	if err != nil {
		return err
	}
	defer p.Release()
	ctx, stop := p.Context(ctx)
	defer stop()
	err = fn(ctx)
	if err != nil && errors.Is(context.Cause(ctx), ErrLeaseLost) && !errors.Is(err, ErrLeaseLost) {
		return fmt.Errorf("%w: %w", ErrLeaseLost, err)
	}
	return err
}
