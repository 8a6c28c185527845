package faults

import (
	"context"
	"errors"
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/link"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/wire"
)

const (
	name = "faults" // of every limiter
	key  = "hotkey"

	lease   = 3 * time.Second        // where a test sets one
	timeout = 250 * time.Millisecond // the limiter's default
	counted = 3 * time.Second        // until replicas have counted a joiner

	// jitter is what a busy machine may add to a promised time.
	jitter = 500 * time.Millisecond
	// patience bounds the waits for which no time is promised.
	patience = 20 * time.Second
)

var (
	withLease    = distributed.WithLease(lease)
	withFallback = distributed.WithFallback(5)
	// So that a slow machine does not pass for an outage, open sets a long
	// timeout. Tests in which its length matters set the default again.
	longTimeout    = distributed.WithTimeout(5 * time.Second)
	defaultTimeout = distributed.WithTimeout(timeout)
)

func TestMain(m *testing.M) {
	if addr := os.Getenv(childEnv); addr != "" {
		os.Exit(childMain(addr))
	}
	logging.Disable()
	// The tests mostly sleep. The command line still has the last word.
	atOnce := "32"
	if os.Getenv("CI") != "" { // where the race detector would starve so many for seconds
		atOnce = "6"
	}
	if err := flag.Set("test.parallel", atOnce); err != nil {
		panic(err)
	}
	// After failed dials, go-redis notices that it is closed only at its next try.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// replica is a limiter that records its changes of mode.
type replica struct {
	*distributed.Limiter
	link *link.Link // nil unless made by linked

	mu    sync.Mutex
	modes []modeChange
}

type modeChange struct {
	limiter.Event
	at time.Time
}

func open(t *testing.T, client redis.UniversalClient, policy string, opts ...distributed.Option) *replica {
	t.Helper()
	p, err := limiter.ParsePolicy(policy)
	require.NoError(t, err)
	r := new(replica)
	opts = append([]distributed.Option{longTimeout, distributed.WithObserver(r.observe)}, opts...)
	r.Limiter, err = distributed.New(client, name, p, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func connect(t *testing.T, options *redis.Options) *redis.Client {
	client := redis.NewClient(options)
	t.Cleanup(func() { client.Close() })
	return client
}

// linked opens a replica that reaches s over a link of its own.
func linked(t *testing.T, s *redistest.Server, policy string, opts ...distributed.Option) *replica {
	t.Helper()
	l, err := link.New(s.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	r := open(t, connect(t, &redis.Options{Addr: l.Addr()}), policy, opts...)
	r.link = l
	return r
}

func (r *replica) observe(e limiter.Event) {
	if e.Kind == limiter.EventMode {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.modes = append(r.modes, modeChange{e, time.Now()})
	}
}

func (r *replica) modeChanges() []modeChange {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.modes)
}

func (r *replica) degraded() bool {
	modes := r.modeChanges()
	return len(modes) > 0 && modes[len(modes)-1].Degraded
}

// awaitOutage makes calls that charge nothing until the breaker opens.
func (r *replica) awaitOutage(t *testing.T) {
	t.Helper()
	eventually(t, "the breaker opens", func() bool {
		_, _ = r.Peek(t.Context(), "probe", limiter.Scope("org", "probe"))
		return r.degraded()
	})
}

// awaitRecovery makes no calls, and returns when the breaker closed.
func (r *replica) awaitRecovery(t *testing.T) time.Time {
	t.Helper()
	eventually(t, "the breaker closes", func() bool { return !r.degraded() })
	modes := r.modeChanges()
	require.NotEmpty(t, modes, "the breaker never opened")
	return modes[len(modes)-1].at
}

// take is a TryAcquire that must be admitted.
func (r *replica) take(t *testing.T, key string, n int64, args ...limiter.Arg) limiter.Permit {
	t.Helper()
	permit, err := r.TryAcquire(t.Context(), key, n, args...)
	require.NoError(t, err)
	return permit
}

// insist is take for a replica with the default timeout, which a busy machine
// can exceed on a new connection. It asks until Redis itself admits the call.
func (r *replica) insist(t *testing.T, key string, args ...limiter.Arg) (permit limiter.Permit) {
	t.Helper()
	eventually(t, "Redis admits a call", func() bool {
		var err error
		if permit, err = r.TryAcquire(t.Context(), key, 1, args...); permit.Degraded() {
			permit.Release()
		}
		return err == nil && !permit.Degraded()
	})
	return permit
}

// try is a TryAcquire of which only the error matters.
func (r *replica) try(t *testing.T, key string, n int64, args ...limiter.Arg) error {
	_, err := r.TryAcquire(t.Context(), key, n, args...)
	return err
}

// drain takes 1 at a time until it is refused, and returns how many it got.
func (r *replica) drain(t *testing.T, key string) int {
	t.Helper()
	for n := range 10_000 {
		if err := r.try(t, key, 1); err != nil {
			require.ErrorIs(t, err, limiter.ErrLimited)
			return n
		}
	}
	require.FailNow(t, "never refused")
	return 0
}

// remaining returns what is left under the policy's first rule.
func (r *replica) remaining(t *testing.T, args ...limiter.Arg) int64 {
	t.Helper()
	statuses, err := r.Peek(t.Context(), key, args...)
	require.NoError(t, err)
	return statuses[0].Remaining
}

// outcome is how and when an Acquire ended.
type outcome struct {
	limiter.Permit
	err error
	at  time.Time
}

// wait starts an Acquire of weight 1.
func (r *replica) wait(t *testing.T, args ...limiter.Arg) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		permit, err := r.Acquire(ctx, key, 1, args...)
		done <- outcome{permit, err, time.Now()}
	}()
	return done
}

// granted returns the outcome of a wait that must succeed.
func granted(t *testing.T, waiter <-chan outcome) outcome {
	t.Helper()
	o := <-waiter
	require.NoError(t, o.err)
	return o
}

type fleet []*replica

// linkedFleet opens n replicas, each on its own link to s.
func linkedFleet(t *testing.T, s *redistest.Server, n int, policy string, opts ...distributed.Option) fleet {
	t.Helper()
	return newFleet(n, func() *replica { return linked(t, s, policy, opts...) })
}

func newFleet(n int, open func() *replica) fleet {
	f := make(fleet, n)
	for i := range f {
		f[i] = open()
	}
	return f
}

func (f fleet) each(do func(*link.Link)) {
	for _, r := range f {
		do(r.link)
	}
}

// cut cuts every link, and waits until every replica has noticed.
func (f fleet) cut(t *testing.T) {
	t.Helper()
	f.each((*link.Link).Cut)
	for _, r := range f {
		r.awaitOutage(t)
	}
}

// restore undoes cut, and waits until every replica is back on Redis.
func (f fleet) restore(t *testing.T) {
	t.Helper()
	f.each((*link.Link).Restore)
	for _, r := range f {
		r.awaitRecovery(t)
	}
}

// drain returns how many calls each replica admits.
func (f fleet) drain(t *testing.T) []int {
	t.Helper()
	var shares []int
	for _, r := range f {
		shares = append(shares, r.drain(t, key))
	}
	return shares
}

// eventually polls on the test's own goroutine, so done may use require.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting after %v until %s", patience, what)
	}
}

func isLost(p limiter.Permit) bool {
	select {
	case <-p.Lost():
		return true
	default:
		return false
	}
}

func freeze(t *testing.T, s *redistest.Server) {
	t.Helper()
	err := s.Freeze()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// keysWith returns the Redis keys whose names contain part.
func keysWith(t *testing.T, admin *redis.Client, part string) []string {
	t.Helper()
	keys, err := admin.Keys(t.Context(), "*"+part+"*").Result()
	require.NoError(t, err)
	slices.Sort(keys)
	return keys
}

// fleetKeys returns the Redis keys that are about the limiter as a whole, and not about a key.
func fleetKeys(t *testing.T, admin *redis.Client) []string {
	t.Helper()
	return slices.DeleteFunc(keysWith(t, admin, ""), func(k string) bool {
		return !regexp.MustCompile(`:(marker|replicas|ranks|witness|policies|controls|denials|receipts):`).MatchString(k)
	})
}

// requireTidy checks that every key has the limiter's prefix and an expiry.
func requireTidy(t *testing.T, admin *redis.Client) {
	t.Helper()
	untidy, err := admin.Eval(t.Context(), `
		local untidy = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if redis.call('PTTL', key) == -1 or key:sub(1, 5) ~= 'lim1:' then untidy[#untidy + 1] = key end
		end
		return untidy`, nil).StringSlice()
	require.NoError(t, err)
	require.Empty(t, untidy, "keys without prefix or expiry")
}

// awaitQueued waits until n callers stand in Redis's queues.
func awaitQueued(t *testing.T, admin *redis.Client, n int) {
	t.Helper()
	eventually(t, "the waiters are queued", func() bool {
		queued := 0
		for _, k := range keysWith(t, admin, key) {
			for _, member := range admin.ZRange(t.Context(), k, 0, -1).Val() {
				if _, ok := wire.ParseWaiter(member); ok && strings.Contains(k, ":wq:") {
					queued++
				}
			}
		}
		return queued == n
	})
}

// eachRate runs a parallel subtest for each rate algorithm, with a limit so
// slow to refill that counts are exact.
func eachRate(t *testing.T, limit string, test func(t *testing.T, policy string)) {
	t.Parallel()
	for algorithm, suffix := range map[string]string{"bucket": "", "fixed": " fixed", "sliding": " sliding"} {
		t.Run(algorithm, func(t *testing.T) {
			t.Parallel()
			test(t, limit+"/day"+suffix)
		})
	}
}

// longCases runs subtests side by side, and at once. With t.Parallel they would
// join the back of the queue, and the whole run would wait for them.
type longCases struct{ sync.WaitGroup }

func (c *longCases) start(t *testing.T, name string, test func(*testing.T)) {
	c.Go(func() { t.Run(name, test) })
}
