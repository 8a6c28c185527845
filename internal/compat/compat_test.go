package compat

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the tests mostly wait; -parallel is parsed later, and still counts
	os.Exit(m.Run())
}

func TestTheVersionsShareABudget(t *testing.T) {
	t.Parallel()
	program := buildReleased(t)
	t.Run("in an outage", func(t *testing.T) { shareInAnOutage(t, program) })
	shareOnEachStore(t, program)
}

func shareInAnOutage(t *testing.T, program string) {
	t.Parallel()
	s := redistest.NewServer(t)
	old, _ := startReleased(t, program, []string{s.Addr()})
	versions := []replica{old, startCurrent(t, []string{s.Addr()}), startCurrent(t, []string{s.Addr()})}
	time.Sleep(3 * time.Second) // in which they count each other
	s.Stop()
	admitted := 0
	for _, r := range versions {
		for range 10 {
			if _, err := r.acquire(t.Context(), call{"10/day", "k", 1}, false); err == nil {
				admitted++
			}
		}
	}
	require.Equal(t, 10, admitted)
}

func shareOnEachStore(t *testing.T, program string) {
	for store, start := range map[string]func(*testing.T) []string{
		"server":  func(t *testing.T) []string { return []string{redistest.NewServer(t).Addr()} },
		"cluster": func(t *testing.T) []string { return redistest.NewCluster(t).Addrs() },
	} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			addrs := start(t)
			old, kill := startReleased(t, program, addrs)
			head := startCurrent(t, addrs)
			for order, pair := range map[string][2]replica{"released first": {old, head}, "released second": {head, old}} {
				t.Run(order+"/state", func(t *testing.T) { shareState(t, pair[0], pair[1]) })
				t.Run(order+"/waiters", func(t *testing.T) { wakeEachOther(t, pair[0], pair[1]) })
			}
			t.Run("crowd", func(t *testing.T) { contend(t, old, head) })
			t.Run("the released one dies", func(t *testing.T) {
				c := call{"1 concurrent", rand.Text(), 1}
				take(t, old, c)
				queue(t, old, c)
				next := queue(t, head, c)
				kill()
				require.NoError(t, (<-next).err)
			})
		})
	}
}

func take(t *testing.T, r replica, c call) permit {
	t.Helper()
	p, err := r.acquire(t.Context(), c, false)
	require.NoError(t, err, c)
	return p
}

func deny(t *testing.T, r replica, c call) {
	t.Helper()
	_, err := r.acquire(t.Context(), c, false)
	require.ErrorIs(t, err, limiter.ErrLimited, c)
}

type outcome struct {
	permit
	err error
}

// queue starts a call that has to wait.
func queue(t *testing.T, r replica, c call) <-chan outcome {
	t.Helper()
	done := make(chan outcome, 1)
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		p, err := r.acquire(ctx, c, true)
		done <- outcome{p, err}
	}()
	time.Sleep(150 * time.Millisecond)
	require.Empty(t, done, c)
	return done
}

// shareState has b go on from every kind of state that a has stored.
func shareState(t *testing.T, a, b replica) {
	for _, kind := range []string{"/day", "/day fixed", "/day fixed aligned", "/day sliding", " concurrent"} {
		for _, form := range []string{"10%s%.0s", "10%s as x%s", "10 tokens%s by org as x%s", "10%s global as x%s; 99/day"} {
			key := rand.Text()
			c := func(n int64) call { return call{fmt.Sprintf(form, kind, key), key, n} }
			require.EqualValues(t, 7, take(t, a, c(3)).remaining, c(3))
			require.EqualValues(t, 3, take(t, b, c(4)).remaining, c(4))
			deny(t, a, c(4))
			require.Zero(t, take(t, a, c(3)).remaining, c(3))
			deny(t, b, c(1))
		}
	}
	for _, kind := range []string{"", "fixed", "sliding"} {
		c := call{"10 tokens/day " + kind, "{odd}: key\n" + rand.Text(), 5}
		require.NoError(t, take(t, a, c).settle(2))
		require.EqualValues(t, 3, take(t, b, c).remaining, kind)
		c.n = 1
		require.NoError(t, take(t, a, c).settle(30))
		deny(t, b, c)
		require.NoError(t, b.reset(c))
		require.EqualValues(t, 9, take(t, a, c).remaining, kind)
		require.NoError(t, a.pause(c.key, time.Hour))
		deny(t, b, c)
		require.NoError(t, b.reset(c))
		take(t, a, c)
	}
}

func wakeEachOther(t *testing.T, a, b replica) {
	for _, policy := range []string{"2 concurrent", "2 concurrent by org; 100/s"} {
		key := rand.Text()
		light, heavy := call{policy, key, 1}, call{policy, key, 2}
		held := take(t, a, light)
		first := queue(t, b, heavy)
		deny(t, a, light)
		second := queue(t, a, heavy)
		held.release()
		for range 2 {
			var o outcome
			select {
			case o = <-first:
			case o = <-second:
			}
			require.NoError(t, o.err, policy)
			o.release()
		}
	}
}

// contend has callers of both versions wait for the same slots and the same rate.
func contend(t *testing.T, versions ...replica) {
	for policy, least := range map[string]time.Duration{
		"3 concurrent": 0, "3 concurrent global; 1000/s": 0, "3 concurrent; 200/s burst 5 by org": (120 - 5) * time.Second / 200,
	} {
		var (
			callers sync.WaitGroup
			running atomic.Int64
		)
		c, start := call{policy, rand.Text(), 1}, time.Now()
		for i := range 12 {
			callers.Go(func() {
				for range 10 {
					ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
					p, err := versions[i%2].acquire(ctx, c, true)
					cancel()
					if !assert.NoError(t, err, policy) {
						return
					}
					assert.LessOrEqual(t, running.Add(1), int64(3), policy)
					time.Sleep(2 * time.Millisecond)
					running.Add(-1)
					p.release()
				}
			})
		}
		callers.Wait()
		t.Logf("%s: 120 jobs in %v", policy, time.Since(start))
		assert.GreaterOrEqual(t, time.Since(start), least, policy)
	}
}

// The released examples are put in place of today's, in a copy of this module.
func TestTheReleasedExamplesRunUnchanged(t *testing.T) {
	if os.Getenv("LIMITER_TEST_RELEASED_EXAMPLES") == "" {
		t.Skip("set LIMITER_TEST_RELEASED_EXAMPLES to compile and run them")
	}
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "head.tar")
	run(t, "../..", "git", "archive", "-o", archive, "HEAD", ":!*_test.go", ":!examples")
	run(t, dir, "tar", "xf", archive)
	checkOut(t, dir, "*example_test.go", "examples", "limitertest/redis_test.go", "distributed/miniredis_test.go", "distributed/conformance_test.go")
	// That one shows "100/month" being refused, and months have been added since.
	run(t, dir, "go", "test", "-trimpath", "-skip", "ExampleParsePolicy", "-run", "Example|TestDailyQuota", ".", "./distributed", "./httplimit", "./limitertest")
	run(t, dir, "go", "test", "-trimpath", "./examples/...")
	for _, module := range []string{"contrib/grpclimit", "contrib/otellimit", "examples/routers"} {
		run(t, filepath.Join(dir, module), "go", "test", "-trimpath", "-mod=mod", "./...")
	}
}
