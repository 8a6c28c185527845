package faults

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/redistest"
)

// eachAlgorithm runs a parallel subtest for each algorithm, with a limit of 10.
func eachAlgorithm(t *testing.T, test func(t *testing.T, policy string)) {
	eachRate(t, "10", test)
	t.Run("concurrent", func(t *testing.T) {
		t.Parallel()
		test(t, "10 concurrent")
	})
}

func TestTheNextCallRepairsALostExpiry(t *testing.T) {
	eachRate(t, "10", func(t *testing.T, policy string) {
		s := redistest.NewServer(t)
		r, admin := open(t, s.Client(), policy), s.Client()
		r.take(t, key, 5)
		for _, want := range []error{nil, limiter.ErrLimited} {
			for _, k := range keysWith(t, admin, key) {
				require.True(t, admin.Persist(t.Context(), k).Val())
			}
			require.ErrorIs(t, r.try(t, key, 5), want)
			requireTidy(t, admin)
		}
	})
}

func TestTheNextRenewalRepairsALostExpiry(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r, admin := open(t, s.Client(), "1 concurrent", withLease), s.Client()
	r.take(t, key, 1)
	r.wait(t)
	awaitQueued(t, admin, 1)
	for _, k := range keysWith(t, admin, key) {
		require.True(t, admin.Persist(t.Context(), k).Val())
	}
	time.Sleep(lease)
	requireTidy(t, admin)
}

func TestAnEvictedKeyIsFreshState(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, policy string) {
		s := redistest.NewServer(t)
		r, admin := open(t, s.Client(), policy), s.Client()
		r.take(t, "other", 10)
		permit := r.take(t, key, 10)
		require.NoError(t, admin.Del(t.Context(), keysWith(t, admin, key)...).Err())
		permit.Release()
		assert.Equal(t, 10, r.drain(t, key))
		assert.Equal(t, 0, r.drain(t, "other"))
	})
}

func TestWaitersAndHoldersSurviveTheEvictionOfAnyKey(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	const policy = "1 concurrent; 100/day"
	r, admin := open(t, s.Client(), policy, withLease, withFallback), s.Client()
	permit := r.take(t, key, 1)
	for i := 0; ; i++ {
		waiter := r.wait(t)
		awaitQueued(t, admin, 1)
		keys := keysWith(t, admin, "")
		if i >= len(keys) {
			break
		}
		require.NoError(t, admin.Del(t.Context(), keys[i]).Err())
		permit.Release()
		permit = granted(t, waiter).Permit
		assert.ErrorIs(t, r.try(t, key, 1), limiter.ErrLimited, "after evicting %s", keys[i])
		requireTidy(t, admin)
	}
}

func TestAHolderPutsBackAnEvictedLease(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r, admin := open(t, s.Client(), "10 concurrent", withLease), s.Client()
	permit := r.take(t, key, 4)
	require.NoError(t, admin.Del(t.Context(), keysWith(t, admin, key)...).Err())
	assert.Less(t, r.awaitFree(t, key, 6), lease)
	assert.False(t, isLost(permit))
}

func TestAForeignValueIsAnErrorForItsKeyAlone(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, policy string) {
		s := redistest.NewServer(t)
		r, admin, ctx := open(t, s.Client(), policy, withFallback), s.Client(), t.Context()
		permit := r.take(t, key, 1)
		require.NoError(t, r.Pause(ctx, key, time.Hour)) // so that the queue's key exists too
		keys := keysWith(t, admin, key)
		require.Len(t, keys, 2)

		for _, k := range keys {
			for _, write := range [][]any{{"rpush", k, "theirs"}, {"set", k, "theirs"}, {"zadd", k, 1, "theirs"}} {
				require.NoError(t, admin.Del(ctx, keys...).Err())
				require.NoError(t, admin.Do(ctx, write...).Err())
				neighbours := make(chan error, 8)
				for i := range cap(neighbours) {
					go func() { neighbours <- r.try(t, fmt.Sprint("other", i), 1) }()
				}
				err := r.try(t, key, 1)
				if assert.ErrorContains(t, err, "WRONGTYPE", write) {
					assert.NotErrorIs(t, err, limiter.ErrUnavailable)
				}
				for range cap(neighbours) {
					assert.NoError(t, <-neighbours, write)
				}
				assert.EqualValues(t, -1, admin.TTL(ctx, k).Val(), "%v was touched", write)
			}
		}
		assert.Empty(t, r.modeChanges())
		require.NoError(t, admin.Del(ctx, keys...).Err())
		permit.Release()
		r.take(t, key, 10)
	})
}

func TestAForeignValueInTheRosterStopsNoCall(t *testing.T) {
	t.Parallel()
	const count = 5
	for last := range count {
		t.Run(fmt.Sprintf("in %d of the keys", last+1), func(t *testing.T) {
			t.Parallel()
			s := redistest.NewServer(t)
			r, admin, ctx := open(t, s.Client(), "10 concurrent; 10/day", withLease, withFallback), s.Client(), t.Context()
			eventually(t, "the replica has signed in", func() bool { return len(fleetKeys(t, admin)) == count })
			keys := slices.Sorted(slices.Values(keysWith(t, admin, "")))
			require.Len(t, keys, count)
			_, err := admin.TxPipelined(ctx, func(p redis.Pipeliner) error {
				for _, k := range keys[:last+1] {
					p.Del(ctx, k)
					p.RPush(ctx, k, "theirs")
				}
				return nil
			})
			require.NoError(t, err)
			permit := granted(t, r.wait(t))
			time.Sleep(lease)
			assert.False(t, permit.Degraded())
			assert.False(t, isLost(permit.Permit))
			permit.Release()
			assert.EqualValues(t, 10, r.remaining(t))
			assert.Empty(t, r.modeChanges())
		})
	}
}

// Times in microseconds have 16 digits, and Lua prints only 14 by itself.
func TestLargeNumbersComeBackExact(t *testing.T) {
	t.Parallel()
	const limit, year = 999_999_999_989, 366 * 24 * time.Hour
	s := redistest.NewServer(t)
	r := open(t, s.Client(), "unlimited")
	for _, p := range []limiter.Policy{
		limiter.TokenBucket(1, time.Minute).WithBurst(999_983),
		limiter.FixedWindow(limit, year),
		limiter.SlidingWindow(limit, year),
		limiter.Concurrency(limit),
	} {
		using := limiter.Using(p)
		all := r.remaining(t, using)
		assert.EqualValues(t, 7, r.take(t, key, all-7, using).Status().Remaining, p)
		assert.ErrorIs(t, r.try(t, key, 8, using), limiter.ErrLimited, p)
		assert.Zero(t, r.take(t, key, 7, using).Status().Remaining, p)
	}

	// Rounded to 14 digits, every time would be a whole number of 100 µs.
	paced, fractions := limiter.Using(limiter.TokenBucket(1, year)), map[time.Duration]bool{}
	for i := range 30 {
		r.take(t, fmt.Sprint(i), 1, paced)
		denied, err := r.TryAcquire(t.Context(), fmt.Sprint(i), 1, paced)
		require.ErrorIs(t, err, limiter.ErrLimited)
		require.InDelta(t, year, denied.Status().RetryAfter, float64(patience))
		fractions[denied.Status().RetryAfter%(100*time.Microsecond)] = true
	}
	assert.Greater(t, len(fractions), 10)
}

// clocked returns a replica on miniredis, whose clock can be set.
func clocked(t *testing.T, policy string) (r *replica, set func(time.Duration)) {
	t.Helper()
	m, epoch, now := miniredis.RunT(t), time.Now().Truncate(time.Second), time.Duration(0)
	m.SetTime(epoch)
	return open(t, connect(t, &redis.Options{Addr: m.Addr()}), policy), func(to time.Duration) {
		m.SetTime(epoch.Add(to))
		m.FastForward(to - now) // backwards too, since a real server's expiries are absolute
		now = to
	}
}

func TestAClockSetBackALittleMintsNothing(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"10/s", "10/s fixed", "10/s sliding"} {
		r, set := clocked(t, policy)
		set(10 * time.Second)
		r.take(t, key, 10)
		for _, second := range []time.Duration{9, 10, 9, 10} {
			set(second * time.Second)
			assert.ErrorIs(t, r.try(t, key, 1), limiter.ErrLimited, "%s at %d s", policy, second)
		}
	}
}

func TestAClockSetBackAnHourCostsAtMostOneRefill(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"10/min", "10/min fixed", "10/min sliding"} {
		r, set := clocked(t, policy)
		r.take(t, key, 10)
		set(-time.Hour)
		denied, err := r.TryAcquire(t.Context(), key, 10)
		require.ErrorIs(t, err, limiter.ErrLimited, policy)
		assert.LessOrEqual(t, denied.Status().RetryAfter, time.Minute+time.Second, policy)
		set(-time.Hour + denied.Status().RetryAfter)
		assert.NoError(t, r.try(t, key, 10), policy)
	}
}

func TestAClockSetBackAnHourDoesNotProlongADeadLease(t *testing.T) {
	t.Parallel()
	m, epoch := miniredis.RunT(t), time.Now()
	m.SetTime(epoch)
	f := newFleet(2, func() *replica {
		return open(t, connect(t, &redis.Options{Addr: m.Addr()}), "1 concurrent", withLease)
	})
	f[0].take(t, key, 1)
	require.NoError(t, f[0].Close())
	m.SetTime(epoch.Add(-time.Hour))
	require.ErrorIs(t, f[1].try(t, key, 1), limiter.ErrLimited)
	m.SetTime(epoch.Add(-time.Hour + lease + time.Millisecond))
	f[1].take(t, key, 1)
}

func TestACallAfterAScriptFlushIsChargedOnce(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, policy string) {
		s := redistest.NewServer(t, "user app on >secret ~* &* +@all -script")
		r := open(t, connect(t, &redis.Options{Addr: s.Addr(), Username: "app", Password: "secret"}), policy)
		admin := s.Client()
		for left := int64(9); left > 6; left-- {
			assert.Equal(t, left, r.take(t, key, 1).Status().Remaining)
			require.NoError(t, admin.ScriptFlush(t.Context()).Err())
		}
		assert.EqualValues(t, 7, r.remaining(t))
	})
}

func TestADemotedPrimaryIsAnOutageUntilItIsPromotedAgain(t *testing.T) {
	t.Parallel()
	s, successor := redistest.NewServer(t), redistest.NewServer(t, "repl-diskless-sync-delay 0")
	strict, lenient := open(t, s.Client(), "100/day"), open(t, s.Client(), "100/day", withFallback)
	strict.take(t, key, 1)
	lenient.take(t, key, 1)

	require.NoError(t, s.Follow(successor))
	for range 5 {
		assert.ErrorIs(t, strict.try(t, key, 1), limiter.ErrUnavailable)
		assert.True(t, lenient.take(t, key, 1).Degraded())
	}
	time.Sleep(2 * time.Second)
	assert.Len(t, lenient.modeChanges(), 1, "a read-only server passed for a healthy one")

	require.NoError(t, s.Client().Do(t.Context(), "replicaof", "no", "one").Err())
	eventually(t, "service is back", func() bool { return strict.try(t, key, 1) == nil })
	lenient.awaitRecovery(t)
	assert.False(t, lenient.take(t, key, 1).Degraded())
}

// Managed services fail over by pointing a name at the new primary.
func TestConnectionsToADemotedPrimaryAreReplaced(t *testing.T) {
	t.Parallel()
	s, successor := redistest.NewServer(t), redistest.NewServer(t, "repl-diskless-sync-delay 0")
	var primary atomic.Pointer[redistest.Server]
	primary.Store(s)
	r := open(t, connect(t, &redis.Options{Addr: s.Addr(), Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, primary.Load().Addr())
	}}), "100/day")
	r.take(t, key, 1)

	require.NoError(t, s.Follow(successor))
	primary.Store(successor)
	eventually(t, "service is back", func() bool { return r.try(t, key, 1) == nil })
	assert.EqualValues(t, 99, open(t, successor.Client(), "100/day").remaining(t))
}

func TestOutOfMemoryChargesAllOrNothingAndReleaseStillWorks(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	const policy = "5 concurrent; 100/day; 100/day fixed; 100/day sliding"
	r, admin, ctx := open(t, s.Client(), policy), s.Client(), t.Context()
	held := r.hold(t, key, 2)
	require.NoError(t, admin.ConfigSet(ctx, "maxmemory", "1").Err())

	admitted := int64(len(held))
	for range 5 {
		permit, err := r.TryAcquire(ctx, key, 1)
		if err == nil {
			admitted++
			permit.Release()
			continue
		}
		assert.ErrorIs(t, err, limiter.ErrUnavailable)
		assert.ErrorContains(t, err, "OOM")
	}
	assert.ErrorIs(t, r.try(t, "other", 1, limiter.Using(limiter.TokenBucket(1, time.Hour))), limiter.ErrUnavailable)
	held[0].Release()
	assert.Empty(t, r.modeChanges())

	// With r closed, nothing can make up later for a release that failed.
	require.NoError(t, r.Close())
	require.NoError(t, admin.ConfigSet(ctx, "maxmemory", "0").Err())
	statuses, err := open(t, s.Client(), policy).Peek(ctx, key)
	require.NoError(t, err)
	assert.EqualValues(t, 4, statuses[0].Remaining)
	for _, status := range statuses[1:] {
		assert.Equal(t, 100-admitted, status.Remaining, status.Rule)
	}
	requireTidy(t, admin)
}

func TestFallbackServesWhileRedisIsOutOfMemory(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, "maxmemory 1")
	r := open(t, s.Client(), "100/day", distributed.WithFallback(5))
	assert.True(t, r.take(t, key, 1).Degraded())
	assert.Equal(t, 19, r.drain(t, key))
}
