package local_test

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/local"
)

func parse(t *testing.T, text string) limiter.Policy {
	t.Helper()
	p, err := limiter.ParsePolicy(text)
	require.NoError(t, err)
	return p
}

func open(t *testing.T, policy string, opts ...local.Option) *local.Limiter {
	t.Helper()
	l, err := local.New(parse(t, policy), opts...)
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func try(t *testing.T, l *local.Limiter, key string, args ...limiter.Arg) error {
	_, err := l.TryAcquire(t.Context(), key, 1, args...)
	return err
}

func TestBadOptionsAreNamed(t *testing.T) {
	for cause, opt := range map[string]local.Option{
		"WithMaxWaiters(-1)": local.WithMaxWaiters(-1),
		"WithMaxMemory(0)":   local.WithMaxMemory(0),
		"nil":                nil,
	} {
		_, err := local.New(limiter.Unlimited(), opt)
		require.ErrorIs(t, err, limiter.ErrInvalid)
		require.ErrorContains(t, err, cause)
	}
}

func TestADecisionOnAKnownKeyAllocatesNothing(t *testing.T) {
	for _, rule := range []string{"%d/day", "%d/day fixed", "%d/day fixed aligned", "%d/day sliding", "%d/month in Asia/Tokyo", "%d concurrent"} {
		for _, key := range []string{"", "k"} {
			synctest.Test(t, func(t *testing.T) {
				var l limiter.Limiter = open(t, fmt.Sprintf(rule, 1000))
				ctx := t.Context()
				_, err := l.TryAcquire(ctx, key, 1)
				require.NoError(t, err)
				var admitted, denied int
				allocs := testing.AllocsPerRun(100, func() {
					tried, _ := l.TryAcquire(ctx, key, 1)
					waited, _ := l.Acquire(ctx, key, 1)
					refused, _ := l.TryAcquire(ctx, key, 1000)
					for _, p := range [...]limiter.Permit{tried, waited, refused} {
						if p.Release(); p.Status().Denied {
							denied++
						} else {
							admitted++
						}
					}
				})
				require.Zero(t, allocs, "%s on %q", rule, key)
				require.Equal(t, []int{202, 101}, []int{admitted, denied})
			})
		}
	}
}

// fill uses new keys until there is no memory, and returns how many fitted.
func fill(t *testing.T, l *local.Limiter, prefix string) int {
	for i := range 1 << 20 {
		if err := try(t, l, prefix+strconv.Itoa(i)); err != nil {
			require.ErrorIs(t, err, limiter.ErrUnavailable)
			return i
		}
	}
	require.FailNow(t, "the memory has no bound")
	return 0
}

func TestAtTheMemoryCapOnlyNewKeysAreRefused(t *testing.T) {
	for _, rule := range []string{"2/min", "2/min fixed", "2/min sliding"} {
		synctest.Test(t, func(t *testing.T) {
			l := open(t, rule, local.WithMaxMemory(64<<10))
			fitted := fill(t, l, "a")
			require.Greater(t, fitted, 100)

			time.Sleep(20 * time.Second)
			require.ErrorIs(t, try(t, l, "a new key"), limiter.ErrUnavailable)
			require.NoError(t, try(t, l, "a0"))
			require.ErrorIs(t, try(t, l, "a0"), limiter.ErrLimited)

			time.Sleep(2 * time.Minute)
			require.Equal(t, fitted, fill(t, l, "b"))
		})
	}
}

func TestACallThatFindsNoMemoryChargesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, "1000/day; 1/day by org", local.WithMaxMemory(4<<10))
		var passed int64
		for ; try(t, l, "k", limiter.Scope("org", fmt.Sprint(passed))) == nil; passed++ {
			require.Less(t, passed, int64(999))
		}
		statuses, err := l.Peek(t.Context(), "k", limiter.Scope("org", "new"))
		require.NoError(t, err)
		require.Equal(t, 1000-passed, statuses[0].Remaining)
	})
}

func heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestMemoryComesBackAndKeysInUseStay(t *testing.T) {
	keys := 1_000_000
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		keys /= 20 // the detector makes each one far slower
	}
	synctest.Test(t, func(t *testing.T) {
		l := open(t, "1/s")
		daily, slot := limiter.Using(parse(t, "1/day")), limiter.Using(parse(t, "1 concurrent"))
		require.NoError(t, try(t, l, "exhausted", daily))
		require.NoError(t, try(t, l, "held", slot))
		require.NoError(t, l.Pause(t.Context(), "paused", time.Hour))

		before := heap()
		for i := range keys {
			if err := try(t, l, strconv.Itoa(i)); err != nil {
				t.Fatal(err)
			}
		}
		for i := range keys / 100 {
			p, err := l.TryAcquire(t.Context(), strconv.Itoa(i), 1, slot)
			require.NoError(t, err)
			p.Release()
			require.NoError(t, l.Pause(t.Context(), strconv.Itoa(i), time.Second))
		}
		grown := heap() - before
		time.Sleep(10 * time.Second)
		require.Less(t, heap()-before, grown/50)

		require.ErrorIs(t, try(t, l, "exhausted", daily), limiter.ErrLimited)
		require.ErrorIs(t, try(t, l, "held", slot), limiter.ErrLimited)
		require.ErrorIs(t, try(t, l, "paused"), limiter.ErrLimited)
	})
}

func TestOneWaiterTooManyIsDenied(t *testing.T) {
	for _, most := range []int{0, 3} {
		synctest.Test(t, func(t *testing.T) {
			l := open(t, "1/s", local.WithMaxWaiters(most))
			var wg sync.WaitGroup
			defer wg.Wait()
			for _, key := range []string{"a", "b"} {
				for range 1 + most {
					wg.Go(func() {
						_, err := l.Acquire(t.Context(), key, 1)
						assert.NoError(t, err)
					})
				}
				synctest.Wait()
				start := time.Now()
				p, err := l.Acquire(t.Context(), key, 1)
				require.ErrorIs(t, err, limiter.ErrLimited)
				require.Equal(t, time.Duration(1+most)*time.Second, p.Status().RetryAfter, "the time of the queue")
				require.Zero(t, time.Since(start))
			}
		})
	}
}

func TestObserversSeeEachStepAndMayCallBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			l      *local.Limiter
			mu     sync.Mutex
			events []limiter.Event
		)
		seen := func() (since []limiter.Event) {
			synctest.Wait()
			mu.Lock()
			defer mu.Unlock()
			since, events = events, nil
			return since
		}
		record := func(e limiter.Event) {
			mu.Lock()
			defer mu.Unlock()
			events = append(events, e)
		}
		callBack := func(limiter.Event) { _, _ = l.Peek(t.Context(), "k") } // deadlocks under any lock
		l = open(t, "2 concurrent as jobs", local.WithObserver(record), local.WithObserver(nil), local.WithObserver(callBack))
		decided := limiter.Event{Kind: limiter.EventDecided, Rule: "jobs"}
		held := func(n int64) limiter.Event { return limiter.Event{Kind: limiter.EventHeld, Rule: "jobs", N: n} }
		joined := limiter.Event{Kind: limiter.EventQueued, N: 1}
		left := limiter.Event{Kind: limiter.EventQueued, N: -1, Duration: time.Second}

		p, err := l.TryAcquire(t.Context(), "k", 2)
		require.NoError(t, err)
		require.Equal(t, []limiter.Event{held(2), decided}, seen())

		require.Error(t, try(t, l, "k"))
		require.Equal(t, []limiter.Event{{Kind: limiter.EventDecided, Rule: "jobs", Err: limiter.ErrLimited}}, seen())

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err = l.Acquire(ctx, "k", 1)
		require.Equal(t, []limiter.Event{joined, left, {Kind: limiter.EventDecided, Err: err}}, seen())

		time.AfterFunc(time.Second, p.Release)
		_, err = l.Acquire(t.Context(), "k", 1)
		require.NoError(t, err)
		p.Release()
		require.ElementsMatch(t, []limiter.Event{joined, held(-2), held(1), left, decided}, seen())
	})
}
