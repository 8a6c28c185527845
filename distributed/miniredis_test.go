package distributed_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/limitertest"
)

// miniRig is a limiter on a miniredis that a test can reach into.
type miniRig struct {
	*distributed.Limiter
	t      *testing.T
	client *redis.Client
	redis  *miniredis.Miniredis
}

func onMiniredis(t *testing.T, policy string, test func(r miniRig), opts ...distributed.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		client, m := limitertest.Miniredis(t)
		test(miniRig{t: t, client: client, redis: m}.replica("test", policy, opts...))
	})
}

func (r miniRig) replica(name, policy string, opts ...distributed.Option) miniRig {
	p, err := limiter.ParsePolicy(policy)
	require.NoError(r.t, err)
	r.Limiter, err = distributed.New(r.client, name, p, opts...)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { r.Close() })
	return r
}

func (r miniRig) pass(key string, n int64, args ...limiter.Arg) limiter.Permit {
	r.t.Helper()
	p, err := r.TryAcquire(r.t.Context(), key, n, args...)
	require.NoError(r.t, err)
	return p
}

func (r miniRig) deny(key string) limiter.Status {
	r.t.Helper()
	p, err := r.TryAcquire(r.t.Context(), key, 1)
	require.ErrorIs(r.t, err, limiter.ErrLimited)
	return p.Status()
}

// keysOf returns the Redis keys that hold anything about key.
func (r miniRig) used(key string) int64 {
	statuses, err := r.Peek(r.t.Context(), key)
	require.NoError(r.t, err)
	return statuses[0].Used
}

func (r miniRig) keysOf(key string) (keys []string) {
	for _, k := range r.redis.Keys() {
		if strings.HasSuffix(k, ":"+key) {
			keys = append(keys, k)
		}
	}
	return keys
}

// countScripts counts the script calls that name key from now on.
func (r miniRig) countScripts(key string) *atomic.Int64 {
	calls := new(atomic.Int64)
	r.redis.Server().SetPreHook(func(_ *server.Peer, cmd string, args ...string) bool {
		if strings.HasPrefix(cmd, "EVAL") && strings.Contains(strings.Join(args[1:], " "), ":"+key) {
			calls.Add(1)
		}
		return false
	})
	return calls
}

func forEachRule(t *testing.T, rules []string, test func(r miniRig)) {
	for _, rule := range rules {
		t.Run(rule, func(t *testing.T) { onMiniredis(t, rule, test) })
	}
}

var (
	fiveAMinute   = []string{"5/min", "5/min fixed", "5/min sliding"}
	fiveOfAnyKind = []string{"5/min", "5/min fixed", "5/min sliding", "5 concurrent"}
)

func TestDailyQuotaAcrossThreeReplicas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := limitertest.Redis(t)
		quota := limiter.FixedWindow(3, 24*time.Hour).Aligned()
		var replicas []*distributed.Limiter
		for range 3 {
			l, err := distributed.New(client, "quota", quota)
			require.NoError(t, err)
			defer l.Close()
			replicas = append(replicas, l)
		}
		for _, l := range replicas {
			_, err := l.TryAcquire(t.Context(), "ann", 1)
			require.NoError(t, err)
		}
		denied, err := replicas[0].TryAcquire(t.Context(), "ann", 1)
		require.ErrorIs(t, err, limiter.ErrLimited)
		require.Equal(t, 24*time.Hour, denied.Status().RetryAfter)

		time.Sleep(24 * time.Hour)
		_, err = replicas[1].TryAcquire(t.Context(), "ann", 1)
		require.NoError(t, err)
	})
}

func TestPlainMiniredisWorks(t *testing.T) {
	m := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: m.Addr()})
	t.Cleanup(func() { client.Close() })
	rig := miniRig{t: t, client: client, redis: m}
	now := time.Now()
	m.SetTime(now)
	for _, rule := range fiveAMinute {
		r := rig.replica(rule, rule, distributed.WithTimeout(busyMachine))
		r.pass("k", 5)
		r.deny("k")
		now = now.Add(time.Minute)
		m.SetTime(now)
		m.FastForward(time.Minute)
		r.pass("k", 5)
	}
	r := rig.replica("slots", "1 concurrent", distributed.WithTimeout(busyMachine))
	p := r.pass("k", 1)
	r.deny("k")
	time.AfterFunc(10*time.Millisecond, p.Release)
	_, err := r.Acquire(t.Context(), "k", 1)
	require.NoError(t, err)
}

func TestNamesShareNothing(t *testing.T) {
	onMiniredis(t, "1/day", func(r miniRig) {
		for _, c := range [][2]string{{"a", "b1d:k"}, {"a:b1d", "k"}, {"a%3Ab1d", "k"}, {"a", "k"}, {"A", "k"}, {"{a}", "k"}} {
			r.replica(c[0], "1/day").pass(c[1], 1)
			r.replica(c[0], "1/day").deny(c[1])
		}
	})
}

func TestAThousandIdleWaitersCostUnderTwentyCommandsASecond(t *testing.T) {
	forEachRule(t, []string{"1/day", "1 concurrent"}, func(r miniRig) {
		r.pass("k", 1)
		ctx, cancel := context.WithCancel(r.t.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer cancel()
		for range 1000 {
			wg.Go(func() {
				_, err := r.Acquire(ctx, "k", 1)
				assert.ErrorIs(r.t, err, context.Canceled)
			})
		}
		time.Sleep(time.Second)
		before := r.redis.CommandCount() // which includes the commands within scripts
		time.Sleep(30 * time.Second)
		perSecond := float64(r.redis.CommandCount()-before) / 30
		r.t.Logf("%.1f commands a second", perSecond)
		require.Less(r.t, perSecond, 20.0)
	})
}

func TestConcurrentCallsShareAScriptCall(t *testing.T) {
	onMiniredis(t, "5/day", func(r miniRig) {
		r.pass("warm", 1)
		var calls atomic.Int64
		r.redis.Server().SetPreHook(func(_ *server.Peer, cmd string, _ ...string) bool {
			if strings.HasPrefix(cmd, "EVAL") {
				calls.Add(1)
				time.Sleep(100 * time.Microsecond) // a round trip, during which calls pile up
			}
			return false
		})
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() {
				_, err := r.TryAcquire(r.t.Context(), fmt.Sprint("k", i), 1)
				assert.NoError(r.t, err)
			})
		}
		wg.Wait()
		require.LessOrEqual(r.t, calls.Load(), int64(5))
	})
}

func TestABacklogOfCallsDoesNotKeepALeaseFromBeingRenewed(t *testing.T) {
	const lease = 600 * time.Millisecond
	onMiniredis(t, "1 concurrent", func(r miniRig) {
		held, start := r.pass("k", 1), time.Now()
		r.redis.Server().SetPreHook(func(_ *server.Peer, cmd string, _ ...string) bool {
			if strings.HasPrefix(cmd, "EVAL") {
				time.Sleep(50 * time.Millisecond)
			}
			return false
		})
		rate := limiter.Using(limiter.TokenBucket(1, time.Hour))
		var wg sync.WaitGroup
		for i := range 3000 { // few such keys fit in a batch
			wg.Go(func() {
				_, err := r.Acquire(r.t.Context(), fmt.Sprintf("%4000d", i), 1, rate)
				assert.NoError(r.t, err)
			})
		}
		wg.Wait()
		require.Greater(r.t, time.Since(start), 2*lease)
		select {
		case <-held.Lost():
			r.t.Fatal("the lease was lost")
		default:
			r.deny("k")
		}
	}, distributed.WithLease(lease))
}

func TestSeveralRulesTakeOneRoundTrip(t *testing.T) {
	onMiniredis(t, "1/min; 90 tokens/min sliding by org; 9/day fixed global; 4 concurrent", func(r miniRig) {
		args := []limiter.Arg{limiter.Scope("org", "acme"), limiter.Cost("tokens", 5)}
		r.pass("warm", 1, args...)
		calls := r.countScripts("ann")
		r.pass("ann", 1, args...)
		require.EqualValues(r.t, 1, calls.Load())
		_, err := r.TryAcquire(r.t.Context(), "ann", 1, args...)
		require.ErrorIs(r.t, err, limiter.ErrLimited)
		require.EqualValues(r.t, 2, calls.Load())
	})
}

func TestALostWakeUpIsMadeGoodByThePoll(t *testing.T) {
	onMiniredis(t, "1 concurrent", func(r miniRig) {
		p := r.replica("test", "1 concurrent").pass("k", 1)
		var dropped atomic.Bool
		r.redis.Server().SetPreHook(func(peer *server.Peer, cmd string, _ ...string) bool {
			if cmd == "PUBLISH" {
				dropped.Store(true)
				peer.WriteInt(0)
			}
			return cmd == "PUBLISH"
		})
		time.AfterFunc(5500*time.Millisecond, p.Release)
		ctx, cancel := context.WithTimeout(r.t.Context(), 6500*time.Millisecond+time.Millisecond)
		defer cancel()
		_, err := r.Acquire(ctx, "k", 1)
		require.NoError(r.t, err)
		require.True(r.t, dropped.Load())
	})
}

func TestAKeyThatLostItsExpiryIsRepaired(t *testing.T) {
	forEachRule(t, fiveAMinute, func(r miniRig) {
		for _, first := range []int64{1, 5} { // so that the next call passes, or is denied
			key := fmt.Sprint("k", first)
			r.pass(key, first)
			stored := r.keysOf(key)[0]
			require.True(r.t, r.client.Persist(r.t.Context(), stored).Val())
			_, _ = r.TryAcquire(r.t.Context(), key, 1)
			require.Positive(r.t, r.redis.TTL(stored), "after %d used", first)
		}
	})
}

func TestACounterThatLostItsExpiryKeepsItsCount(t *testing.T) {
	onMiniredis(t, "2/min fixed", func(r miniRig) {
		r.pass("k", 2)
		require.NoError(r.t, r.client.Persist(r.t.Context(), r.keysOf("k")[0]).Err())
		require.Equal(r.t, time.Minute, r.deny("k").RetryAfter)
	})
}

func TestAnEvictedKeyIsFresh(t *testing.T) {
	forEachRule(t, fiveOfAnyKind, func(r miniRig) {
		r.pass("k", 5)
		r.pass("other", 5)
		r.redis.Del(r.keysOf("k")[0])
		r.pass("k", 5)
		r.deny("k")
		r.deny("other")
	})
}

func TestAKeyOfAnotherTypeFailsAlone(t *testing.T) {
	forEachRule(t, fiveOfAnyKind, func(r miniRig) {
		r.pass("k", 1)
		stored := r.keysOf("k")[0]
		r.redis.Del(stored)
		r.redis.HSet(stored, "not", "ours")
		var wg sync.WaitGroup
		for i := range 10 {
			wg.Go(func() {
				_, err := r.TryAcquire(r.t.Context(), "k", 1)
				assert.ErrorContains(r.t, err, "WRONGTYPE")
				_, err = r.TryAcquire(r.t.Context(), fmt.Sprint(i), 1)
				assert.NoError(r.t, err)
			})
		}
		wg.Wait()
		require.Equal(r.t, "ours", r.redis.HGet(stored, "not"))
	})
}

func TestALateRefundCreatesNoKey(t *testing.T) {
	forEachRule(t, []string{"5 tokens/min", "5 tokens/min fixed", "5 tokens/min sliding"}, func(r miniRig) {
		p := r.pass("k", 1, limiter.Cost("tokens", 5))
		time.Sleep(61 * time.Second)
		require.NoError(r.t, p.Settle(r.t.Context(), "tokens", 0))
		require.Empty(r.t, r.keysOf("k"))
	})
}

func TestAServerClockThatWobblesMintsNothing(t *testing.T) {
	forEachRule(t, []string{"5/s", "5/s fixed", "5/s sliding"}, func(r miniRig) {
		now := time.Now()
		r.redis.SetTime(now)
		r.pass("k", 5)
		for _, back := range []time.Duration{time.Second, 0, time.Second, 0} {
			// Redis keeps an expiry as a moment, and miniredis as a time left.
			stored := r.keysOf("k")[0]
			r.redis.SetTime(now.Add(-back))
			r.redis.Keys()
			r.redis.SetTTL(stored, back+time.Second)
			r.deny("k")
		}
	})
}

func TestAServerClockSetBackAnHourCostsOneRefill(t *testing.T) {
	forEachRule(t, fiveAMinute, func(r miniRig) {
		r.pass("k", 5)
		then := time.Now().Add(-time.Hour)
		r.redis.SetTime(then)
		r.redis.SetTTL(r.keysOf("k")[0], time.Hour+time.Minute) // as Redis would see it
		require.LessOrEqual(r.t, r.deny("k").RetryAfter, time.Minute)
		r.redis.SetTime(then.Add(time.Minute))
		r.pass("k", 5)
	})
}

func TestTheServersClockChoosesTheMonth(t *testing.T) {
	const day = 24 * time.Hour
	for _, policy := range []string{"5/month", "5/month as quota"} {
		// The replica's clock is at the start of January 2000.
		for skew, want := range map[time.Duration][2]time.Duration{
			-32 * day:    {day, 30 * day},
			-time.Second: {time.Second, 31 * day},
			day:          {30 * day, 31 * day},
			31 * day:     {29 * day, 29 * day},
			91 * day:     {30 * day, 30 * day},
		} {
			onMiniredis(t, policy, func(r miniRig) {
				r.redis.SetTime(time.Now().Add(skew))
				for _, status := range []limiter.Status{r.pass("k", 2).Status(), r.pass("k", 3).Status(), r.deny("k"), r.deny("k")} {
					require.Equal(r.t, want, [2]time.Duration{status.ResetAfter, status.Window}, "%s, %v ahead", policy, skew)
				}
			})
		}
	}
}

func TestDebtIsPutBackAfterALossOfData(t *testing.T) {
	for _, policy := range []string{"10 tokens/day in UTC", "10 tokens/day fixed", "10 tokens/day sliding", "10 tokens/day"} {
		onMiniredis(t, policy, func(r miniRig) {
			require.NoError(r.t, r.pass("k", 1, limiter.Cost("tokens", 4)).Settle(r.t.Context(), "tokens", 16))
			r.redis.FlushAll()
			time.Sleep(5 * time.Second)
			require.EqualValues(r.t, 16, r.used("k"), policy)
			r.Close()
			time.Sleep(25 * time.Hour)
			r = r.replica("test", policy)
			require.EqualValues(r.t, 6, r.used("k"), policy)
		}, distributed.WithFallback(1))
	}
}

func TestDebtOfOneReplicaDoesNotCrowdOutTheWriteBackOfAnother(t *testing.T) {
	for _, spent := range [][3]int64{{600, 600, 600}, {1500, 200, 250}, {250, 200, 1500}} {
		onMiniredis(t, "900 tokens/8000h", func(r miniRig) {
			fleet := []miniRig{r, r.replica("test", "900 tokens/8000h", distributed.WithFallback(3)), r.replica("test", "900 tokens/8000h", distributed.WithFallback(3))}
			time.Sleep(4 * time.Second)
			r.redis.SetError("LOADING as a test")
			time.Sleep(3 * time.Second)
			for i, one := range fleet {
				require.NoError(r.t, one.pass("k", 1, limiter.Cost("tokens", 50)).Settle(r.t.Context(), "tokens", spent[i]))
			}
			r.redis.SetError("")
			time.Sleep(5 * time.Second)
			require.Equal(r.t, spent[0]+spent[1]+spent[2], r.used("k"), "%v", spent)
		}, distributed.WithFallback(3))
	}
}

func TestWindowsOfAMillisecondOrTwoAreExact(t *testing.T) {
	for _, policy := range []string{"5/ms fixed", "5/ms fixed aligned", "5/2ms fixed aligned", "5/2ms fixed aligned as named; 99/ms global"} {
		onMiniredis(t, policy, func(r miniRig) {
			time.Sleep(1500 * time.Microsecond)
			for range 3 {
				for range 5 {
					r.pass("k", 1)
				}
				time.Sleep(r.deny("k").RetryAfter - time.Microsecond)
				r.deny("k")
				time.Sleep(time.Microsecond)
			}
		})
	}
}

func TestTenIdleYearsOverflowNothing(t *testing.T) {
	onMiniredis(t, "1000000000/s", func(r miniRig) {
		r.pass("k", 1e9)
		r.client.Persist(r.t.Context(), r.keysOf("k")[0])
		r.redis.SetTime(time.Now().AddDate(10, 0, 0))
		r.pass("k", 1e9)
		r.deny("k")
	})
}

func TestOneWaiterTooManyIsDenied(t *testing.T) {
	onMiniredis(t, "1 concurrent", func(r miniRig) {
		r.pass("k", 1)
		for range 2 {
			go func() { _, _ = r.Acquire(r.t.Context(), "k", 1) }()
		}
		synctest.Wait()
		p, err := r.Acquire(r.t.Context(), "k", 1)
		require.ErrorIs(r.t, err, limiter.ErrLimited)
		require.True(r.t, p.Status().Denied)
	}, distributed.WithMaxWaiters(2))
}
