package limitertest

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

// scene is one run of a scenario. Successive calls go to successive clients, so
// every scenario also shows that the clients share their state.
//
// It stands in for the testing.T in assertions, so that a failure can say when it came.
// Only the scenario's own goroutine may assert.
type scene struct {
	timeline
	t        *testing.T
	h        Harness
	operator bool // the scenario needs one
	kind     string
	replicas int
	lease    time.Duration

	ctx     context.Context
	store   Open
	clients []Client
	turn    int
	queued  atomic.Int64 // how many callers have begun to wait, in real time
	workers sync.WaitGroup

	failure, skipped string
}

func perform(t *testing.T, h Harness, g group, kind string, replicas int, second time.Duration, play func(*scene)) *scene {
	ctx, cancel := context.WithCancel(t.Context())
	s := &scene{
		real: h.RealTime, second: second, slack: second * 2 / 5,
		t: t, h: h, operator: g.operator, kind: kind, replicas: replicas, ctx: ctx, store: h.NewStore(t),
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		play(s)
	}()
	<-done
	s.measureLag()
	cancel()
	s.workers.Wait()
	for _, c := range s.clients {
		if err := c.Close(); err != nil {
			s.Errorf("Close: %v", err)
		}
	}
	return s
}

func (s *scene) Errorf(format string, args ...any) { s.failure += fmt.Sprintf(format, args...) }
func (s *scene) FailNow()                          { runtime.Goexit() }

func (s *scene) skipIf(condition bool, why string) {
	if condition {
		s.skipped = why
		runtime.Goexit()
	}
}

func (s *scene) needsSimulatedTime() { s.skipIf(s.real, "needs simulated time") }

func (s *scene) report() {
	if s.failure != "" {
		s.t.Fatalf("with %d clients, at %v, up to %v behind:%s", len(s.clients), s.now, s.lag, s.failure)
	}
	if s.skipped != "" {
		s.t.Skip(s.skipped)
	}
}

// rate returns a rate of the scene's kind, such as "5/s fixed" for "5/s".
func (s *scene) rate(text string) string { return strings.TrimSuffix(text+" "+s.kind, " bucket") }

// rule returns a rule of the scene's kind that frees nothing while a test runs.
func (s *scene) rule(limit int64) string {
	if s.kind == "concurrent" {
		return fmt.Sprint(limit, " concurrent")
	}
	return s.rate(fmt.Sprint(limit, "/day"))
}

func (s *scene) policy(text string) limiter.Policy {
	p, err := limiter.ParsePolicy(s.scalePeriods(text))
	require.NoError(s, err)
	return p
}

func (s *scene) using(text string) limiter.Arg { return limiter.Using(s.policy(text)) }

// anyKey lets Peek make a round trip whatever arguments the policy needs.
var anyKey = limiter.Using(limiter.TokenBucket(1, time.Second))

// open starts the clients, and the timeline.
func (s *scene) open(policy string) {
	for range s.replicas {
		c := s.join(policy)
		_, operates := c.Managed.(limiter.Operator)
		s.skipIf(s.operator && !operates, "needs a limiter.Operator")
		// Connect now, so that the timeline does not pay for it.
		_, err := c.Peek(s.ctx, "", anyKey)
		require.NoError(s, err)
		s.clients = append(s.clients, c)
		if s.h.InProcess {
			break
		}
	}
	s.start = time.Now()
}

// join opens a client that takes no turns.
func (s *scene) join(policy string) Client {
	config := Config{Policy: s.policy(policy), Lease: s.lease}
	if s.real {
		config.Observer = func(e limiter.Event) {
			if e.Kind == limiter.EventQueued && e.N > 0 {
				s.queued.Add(1)
			}
		}
	}
	c, err := s.store(config)
	require.NoError(s, err)
	s.t.Cleanup(func() { c.Close() })
	return c
}

func (s *scene) next() Client {
	s.turn++
	return s.client(s.turn)
}

func (s *scene) client(i int) Client { return s.clients[i%len(s.clients)] }

func (s *scene) try(key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	return s.next().TryAcquire(s.ctx, key, n, args...)
}

func (s *scene) pass(key string, n int64, args ...limiter.Arg) limiter.Permit {
	p, err := s.try(key, n, args...)
	require.NoError(s, err, "%d of %.40q: %+v", n, key, p.Statuses())
	require.False(s, p.Status().Denied || p.Degraded())
	require.Zero(s, p.Status().RetryAfter)
	return p
}

func (s *scene) deny(key string, n int64, args ...limiter.Arg) limiter.Permit {
	p, err := s.try(key, n, args...)
	require.ErrorIs(s, err, limiter.ErrLimited, "%d of %.40q: %+v", n, key, p.Statuses())
	require.True(s, p.Status().Denied)
	return p
}

// drain checks that exactly n calls of weight 1 pass.
func (s *scene) drain(key string, n int, args ...limiter.Arg) {
	for range n {
		s.pass(key, 1, args...)
	}
	s.deny(key, 1, args...)
}

// passes makes a call on "k", and returns 1 if it was admitted and 0 if it was denied.
func (s *scene) passes() int {
	_, err := s.try("k", 1)
	if err == nil {
		return 1
	}
	require.ErrorIs(s, err, limiter.ErrLimited)
	return 0
}

// refuse checks that both ways of asking fail at once, naming the cause.
func (s *scene) refuse(want error, cause, key string, n int64, args ...limiter.Arg) {
	_, tried := s.try(key, n, args...)
	_, waited := s.acquire(s.ctx, s.next(), key, n, args...).result()
	for _, err := range []error{tried, waited} {
		require.ErrorIs(s, err, want)
		require.NotErrorIs(s, err, limiter.ErrLimited)
		require.ErrorContains(s, err, cause)
	}
}

func (s *scene) peek(key string, args ...limiter.Arg) []limiter.Status {
	statuses, err := s.next().Peek(s.ctx, key, args...)
	require.NoError(s, err)
	return statuses
}

// left checks what remains under each rule.
func (s *scene) left(key string, want ...int64) {
	require.Equal(s, want, remaining(s.peek(key)), "what remains of %.40q", key)
}

func remaining(statuses []limiter.Status) []int64 {
	counts := make([]int64, len(statuses))
	for i, status := range statuses {
		counts[i] = status.Remaining
	}
	return counts
}

func (s *scene) setPolicy(text string) {
	for _, c := range s.clients {
		require.NoError(s, c.SetPolicy(s.policy(text)))
	}
}

func (s *scene) settle(p limiter.Permit, actual int64) {
	require.NoError(s, p.Settle(s.ctx, "tokens", actual))
}

func (s *scene) pause(key string, d time.Duration) {
	require.NoError(s, s.next().Pause(s.ctx, key, s.scaled(d)))
}

func (s *scene) reset(key string, args ...limiter.Arg) {
	require.NoError(s, s.next().Reset(s.ctx, key, args...))
}

// on returns the controls of a target.
func (s *scene) on(t limiter.Target) limiter.Controls {
	return s.next().Managed.(limiter.Operator).On(t)
}

// steered checks that a control was set, and waits the second in which it reaches every client.
func (s *scene) steered(err error) {
	require.NoError(s, err)
	pause := sec
	if s.real {
		pause = 2 * sec
	}
	s.at(s.now + pause)
	s.catchUp(s.client(0), "")
}

func (s *scene) override(t limiter.Target, policy string) {
	s.steered(s.on(t).Override(s.ctx, s.policy(policy), hour))
}

func tokens(n int64) limiter.Arg  { return limiter.Cost("tokens", n) }
func org(name string) limiter.Arg { return limiter.Scope("org", name) }
