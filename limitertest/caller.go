package limitertest

import (
	"context"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

// caller is a call to Acquire that runs beside the scenario.
type caller struct {
	s      *scene
	client Client
	key    string
	cancel context.CancelFunc
	queued int64 // the scene's count before this call

	done   chan struct{} // closed once the rest is set
	permit limiter.Permit
	err    error
	ended  time.Time
}

func (s *scene) acquire(ctx context.Context, client Client, key string, n int64, args ...limiter.Arg) *caller {
	return s.run(ctx, client, key, func(ctx context.Context) (limiter.Permit, error) { return client.Acquire(ctx, key, n, args...) })
}

func (s *scene) run(ctx context.Context, client Client, key string, call func(context.Context) (limiter.Permit, error)) *caller {
	ctx, cancel := context.WithCancel(ctx)
	c := &caller{s: s, client: client, key: key, cancel: cancel, queued: s.queued.Load(), done: make(chan struct{})}
	s.workers.Go(func() {
		defer close(c.done)
		defer cancel()
		c.permit, c.err = call(ctx)
		c.ended = time.Now()
	})
	return c
}

// queue starts a caller, and checks that it has to wait.
func (s *scene) queue(key string, n int64, args ...limiter.Arg) *caller {
	return s.acquire(s.ctx, s.next(), key, n, args...).waits()
}

// until returns a context whose deadline is d in the scenario.
func (s *scene) until(d time.Duration) context.Context {
	ctx, cancel := context.WithDeadline(s.ctx, s.clock(d))
	s.t.Cleanup(cancel)
	return ctx
}

// catchUp lets what was set in motion on a client come to rest.
func (s *scene) catchUp(client Client, key string) {
	if !s.real {
		synctest.Wait()
		return
	}
	time.Sleep(s.slack / 8)
	_, _ = client.Peek(s.ctx, key, anyKey) // takes longer when the store is slow
}

func (c *caller) returned() bool { return closed(c.done) }

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (c *caller) waits() *caller {
	s := c.s
	if s.real {
		inLine := func() bool { return s.queued.Load() > c.queued || c.returned() }
		require.Eventually(s, inLine, time.Minute, 2*time.Millisecond, "no EventQueued came")
	}
	s.catchUp(c.client, c.key)
	if c.returned() {
		require.Fail(s, "the caller should be waiting", "it returned after %v with the error %v", c.ended.Sub(s.start), c.err)
	}
	return c
}

// resultAt checks that the call returns at d and no sooner.
func (c *caller) resultAt(d time.Duration) (limiter.Permit, error) {
	s := c.s
	s.measureLag()
	var early time.Duration
	if s.real {
		early = rounding
		select {
		case <-c.done:
		case <-time.After(time.Until(s.clock(d).Add(s.lag + promptly))):
		}
	} else {
		synctest.Sleep(time.Until(s.clock(d)))
	}
	require.True(s, c.returned(), "the caller that was due at %v is still waiting", d)
	s.now = d
	require.GreaterOrEqual(s, c.ended.Sub(s.start), s.scaled(d)-early, "it returned early, with the error %v", c.err)
	return c.permit, c.err
}

func (c *caller) result() (limiter.Permit, error) { return c.resultAt(c.s.now) }

func (c *caller) grantedAt(d time.Duration) limiter.Permit {
	p, err := c.resultAt(d)
	require.NoError(c.s, err)
	require.False(c.s, p.Status().Denied)
	return p
}

// granted checks that the call is admitted without any time passing.
func (c *caller) granted() limiter.Permit { return c.grantedAt(c.s.now) }

func (c *caller) failsAt(d time.Duration, causes ...error) limiter.Permit {
	p, err := c.resultAt(d)
	for _, cause := range causes {
		require.ErrorIs(c.s, err, cause)
	}
	return p
}

func (c *caller) fails(causes ...error) limiter.Permit { return c.failsAt(c.s.now, causes...) }

func (c *caller) givesUp() {
	c.cancel()
	c.fails(context.Canceled)
	require.NotErrorIs(c.s, c.err, limiter.ErrLimited)
	c.s.catchUp(c.client, c.key)
}
