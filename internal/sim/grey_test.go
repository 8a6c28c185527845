package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
)

// These tests each put a few replicas through one fault that is neither up nor down.

// staged runs a test in an empty world, whose links take a millisecond each way.
func staged(t *testing.T, test func(t *testing.T, w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, random: rand.New(rand.NewPCG(1, 1)), server: newServer(t)}
		w.latency, w.rate = time.Millisecond, rule{"fixed", 1000, 24 * time.Hour}
		defer w.end()
		test(t, w)
	})
	runtime.GC() // as in simulateSeeds
	runtime.GC()
}

// start returns n replicas that have counted each other.
func (w *world) start(n int, opts ...distributed.Option) []*replica {
	for range n {
		w.live = append(w.live, w.connect(len(w.all), opts...))
	}
	time.Sleep(3 * time.Second)
	return w.live[len(w.live)-n:]
}

func (r *replica) try(key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	return r.TryAcquire(context.Background(), key, n, args...)
}

func (w *world) peek(r *replica, key string, args ...limiter.Arg) limiter.Status {
	statuses, err := r.Peek(context.Background(), key, args...)
	require.NoError(w.t, err)
	return statuses[0]
}

// inOutage runs do while every replica is cut off and knows it, and waits for the recovery.
func (w *world) inOutage(do func()) {
	go w.cut(w.live, 10*time.Second)
	time.Sleep(5 * time.Second)
	do()
	time.Sleep(5*time.Second + 2*recovery)
}

var alone = distributed.WithFallback(1)

func TestLostRequestsMintNothing(t *testing.T) {
	for way := range 2 {
		staged(t, func(t *testing.T, w *world) {
			r := w.start(1, alone)[0]
			r.link.change(func(sky *weather) { sky.lost[way] = 0.5 })
			var admitted int64
			for i := range 40 {
				p, _ := r.try("k", []int64{900, 1}[i%2])
				admitted += p.Granted()
			}
			w.spell(w.live, 0, func(*weather) {})
			time.Sleep(slowRecovery + recovery)
			require.LessOrEqual(t, admitted, int64(1000))
			require.GreaterOrEqual(t, w.peek(w.start(1)[0], "k").Used, admitted)
		})
	}
}

func TestRedisAndTheShareDoNotBothSpendTheSameRoom(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		r, granted := w.start(1, alone)[0], make(chan int64, 2)
		spend := func() {
			p, _ := r.try("k", 900)
			granted <- p.Granted()
		}
		go w.spell(w.live, time.Millisecond, func(sky *weather) { sky.lost[requests] = 1 })
		time.Sleep(time.Microsecond)
		go spend() // on the share, when it has timed out
		time.Sleep(timeout - w.latency)
		go spend() // in Redis, which has not heard of the first
		require.EqualValues(t, 900, <-granted+<-granted)
	})
}

func TestServiceIsBackSoonAfterEveryConnectionGoesSilent(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		w.onePool = true
		r := w.start(1)[0]
		job, err := r.try("job", 1, turns)
		require.NoError(t, err)
		fillPools(w, w.live, 10*time.Millisecond) // which leaves them all idle
		time.Sleep(10 * time.Millisecond)
		r.link.each(func(c *conn) { c.silent.Store(true) })
		var lastFailure time.Duration
		for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(20 * time.Millisecond) {
			if _, err := r.try("k", 1); err != nil {
				lastFailure = time.Since(start)
			}
		}
		require.Positive(t, lastFailure)
		require.Less(t, lastFailure, slowRecovery)
		require.Empty(t, closed(job.Lost()))
	})
}

func closed(c <-chan struct{}) string {
	select {
	case <-c:
		return "closed"
	default:
		return ""
	}
}

func TestASilentSubscriptionIsReplaced(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		f := w.start(2)
		handOff := func() time.Duration {
			held, err := f[0].try("k", 1, turns)
			require.NoError(t, err)
			time.AfterFunc(1300*time.Millisecond, held.Release)
			start := time.Now()
			next, err := f[1].Acquire(t.Context(), "k", 1, turns)
			require.NoError(t, err)
			defer next.Release()
			return time.Since(start) - 1300*time.Millisecond
		}
		require.Less(t, handOff(), 5*w.latency)
		f[1].link.each(func(c *conn) { c.silent.Store(c.subscribed.Load()) })
		require.Greater(t, handOff(), 100*w.latency)
		handOff()
		require.Less(t, handOff(), 5*w.latency)
	})
}

func TestARestartTooQuickToNoticeRefillsAndResumesNothing(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		r := w.start(1, alone)[0]
		_, err := r.try("spent", 1000)
		require.NoError(t, err)
		require.NoError(t, r.Pause(t.Context(), "paused", 30*time.Second))
		w.server.FlushAll()
		w.server.start()
		_, err = r.try("spent", 1)
		require.ErrorIs(t, err, limiter.ErrLimited)
		_, err = r.try("paused", 1)
		require.ErrorIs(t, err, limiter.ErrPaused)
	})
}

func TestLongPausesAndOverridesHoldOnEveryReplicaInAnOutage(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		f := w.start(3, distributed.WithFallback(3))
		require.NoError(t, f[0].Pause(t.Context(), "paused", 24*time.Hour))
		require.NoError(t, f[0].On(limiter.Key("low")).Override(t.Context(), parse("30/day fixed"), time.Hour))
		time.Sleep(time.Second)
		w.inOutage(func() {
			for _, r := range f {
				_, err := r.try("paused", 1)
				require.ErrorIs(t, err, limiter.ErrPaused)
				p, _ := r.try("low", 100, limiter.AtLeast(1))
				require.EqualValues(t, 10, p.Granted())
			}
		})
	})
}

func TestControlsOutliveAnEmptyRestartWhileOneReplicaLives(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		f := w.start(2)
		require.NoError(t, f[0].Pause(t.Context(), "paused", 24*time.Hour))
		require.NoError(t, f[0].On(limiter.Key("low")).Override(t.Context(), parse("30/day fixed"), time.Hour))
		require.NoError(t, f[0].On(limiter.Key("back")).Override(t.Context(), parse("30/day fixed"), time.Hour))
		require.NoError(t, f[0].On(limiter.Key("back")).Revert(t.Context()))
		w.leave(f[0])
		time.Sleep(10 * time.Minute)
		w.restart(time.Second, true)
		newcomer := w.start(1)[0]
		require.True(t, w.peek(newcomer, "paused").Paused)
		require.EqualValues(t, 30, w.peek(newcomer, "low").Limit)
		require.EqualValues(t, 1000, w.peek(newcomer, "back").Limit)
	})
}

func TestAChargeOnTheShareCanBeSettledAfterTheOutage(t *testing.T) {
	for _, kind := range []string{"", "fixed", "sliding"} {
		staged(t, func(t *testing.T, w *world) {
			r, plan := w.start(1, alone)[0], limiter.Using(parse("1000 tokens/365d %s", kind))
			var p limiter.Permit
			w.inOutage(func() { p, _ = r.try("k", 1, plan, limiter.Cost("tokens", 900)) })
			require.True(t, p.Degraded())
			require.EqualValues(t, 100, w.peek(r, "k", plan).Remaining)
			require.NoError(t, p.Settle(t.Context(), "tokens", 10))
			require.EqualValues(t, 990, w.peek(w.start(1)[0], "k", plan).Remaining, kind)
		})
	}
}

func TestARefundInAnOutageIsNotLost(t *testing.T) {
	for _, option := range []distributed.Option{distributed.WithTimeout(timeout), distributed.WithFailOpen(), alone} {
		staged(t, func(t *testing.T, w *world) {
			r := w.start(1, option)[0]
			p, err := r.try("k", 900, limiter.Refundable())
			require.NoError(t, err)
			w.inOutage(func() { require.NoError(t, p.Refund(t.Context(), 890)) })
			require.EqualValues(t, 990, w.peek(w.start(1)[0], "k").Remaining)
		})
	}
}

func TestPeekInAnOutageShowsTheShareAsSuch(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		w.rate.limit = 90_000
		r := w.start(3, distributed.WithFallback(3))[0]
		_, err := r.try("k", 3)
		require.NoError(t, err)
		w.inOutage(func() {
			s := w.peek(r, "k")
			require.Equal(t, []int64{30_000, 1, 29_999}, []int64{s.Limit, s.Used, s.Remaining})
			require.True(t, s.Degraded)
		})
	})
}

func TestReplicasThatCameAndWentBetweenBlipsTakeNoShare(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		w.rate.limit = 1200
		survivor := w.start(1, distributed.WithFallback(2))[0]
		for range 20 {
			passing := w.connect(1, distributed.WithFallback(2))
			time.Sleep(1900 * time.Millisecond)
			require.NoError(t, passing.Close())
			w.cut(w.live, 600*time.Millisecond)
		}
		w.inOutage(func() { require.GreaterOrEqual(t, w.peek(survivor, "k").Limit, int64(600)) })
	})
}

func TestWhatIsMerelyRememberedMakesRoom(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		r := w.start(1, alone, distributed.WithMaxMemory(10_000))[0]
		for i := range 200 {
			_, _ = r.try("hot", 100)
			_, err := r.try(fmt.Sprint("scan", i), 1)
			require.NoError(t, err)
		}
		w.inOutage(func() {
			_, err := r.try("new", 1)
			require.NoError(t, err)
			_, err = r.try("hot", 1)
			require.ErrorIs(t, err, limiter.ErrLimited)
		})
	})
}

func TestAnObserverMayCloseTheLimiter(t *testing.T) {
	for _, kind := range []limiter.EventKind{limiter.EventLeaseLost, limiter.EventMode, limiter.EventRoundTrip, limiter.EventQueued, limiter.EventHeld} {
		staged(t, func(t *testing.T, w *world) {
			self := make(chan *replica, 1)
			r := w.start(1, distributed.WithObserver(func(e limiter.Event) {
				if e.Kind == kind && len(self) > 0 {
					require.NoError(t, w.all[0].Close())
				}
			}))[0]
			_, err := r.try("k", 1, turns)
			require.NoError(t, err)
			self <- r
			go func() { _, _ = r.Acquire(t.Context(), "k", 1, turns) }()
			_, _ = r.try("other", 1, turns)
			time.Sleep(time.Second)
			w.cut(w.live, 2*lease)
			_, err = r.try("k", 1)
			require.ErrorIs(t, err, limiter.ErrClosed, kind)
		})
	}
}

func TestInAnOutageLightCallsOfAnotherKeyDoNotPassAHeavyWaiter(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		r, plan := w.start(1, alone)[0], limiter.Using(parse("10/s global"))
		w.inOutage(func() {
			_, err := r.try("light", 10, plan)
			require.NoError(t, err)
			heavy := make(chan error, 1)
			go func() {
				_, err := r.Acquire(t.Context(), "heavy", 10, plan)
				heavy <- err
			}()
			for range 9 {
				time.Sleep(110 * time.Millisecond)
				_, err := r.try("light", 1, plan)
				require.ErrorIs(t, err, limiter.ErrLimited)
			}
			time.Sleep(11 * time.Millisecond)
			require.Len(t, heavy, 1)
			require.NoError(t, <-heavy)
		})
	})
}

func TestAReplicaThatWasFrozenStartsNoHold(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		r := w.start(1)[0]
		p, err := r.try("k", 1, turns)
		require.NoError(t, err)
		p.Release()
		go func() { _ = w.connect(1).Close() }()
		w.stall(w.live, 20*time.Minute, make(chan struct{}))
		time.Sleep(slowRecovery)
		_, err = r.try("k", 1, turns)
		require.NoError(t, err)
	})
}

func TestAHoldRunsFromTheRestartAndSaysWhy(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		events := make(chan limiter.Event, 10)
		r := w.start(1, distributed.WithObserver(func(e limiter.Event) {
			if e.Kind == limiter.EventDataLost {
				events <- e
			}
		}))[0]
		w.restart(0, true)
		time.Sleep(time.Second)
		p, err := r.try("k", 1, turns)
		require.ErrorIs(t, err, limiter.ErrLimited)
		require.ErrorContains(t, err, "Redis restarted, so no slots are granted for")
		require.LessOrEqual(t, p.Status().RetryAfter, lease-700*time.Millisecond)
		time.Sleep(p.Status().RetryAfter)
		_, err = r.try("k", 1, turns)
		require.NoError(t, err)
		require.Len(t, events, 1)
		require.EqualError(t, (<-events).Err, "Redis restarted")
	})
}

func TestCalendarsFollowTheServersClock(t *testing.T) {
	for _, off := range []time.Duration{-time.Hour, time.Hour, 400 * 24 * time.Hour} {
		staged(t, func(t *testing.T, w *world) {
			time.Sleep(30 * time.Minute) // into 1 January 2000
			now := time.Now().Add(off).UTC()
			w.server.SetTime(now)
			p, err := w.connect(0).try("k", 1, limiter.Using(limiter.Monthly(5)))
			require.NoError(t, err)
			require.Equal(t, time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC), now.Add(p.Status().ResetAfter))
		})
	}
}

func TestALimiterAtRestCostsNextToNothing(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		r := w.start(1)[0]
		p, err := r.try("k", 1, turns)
		require.NoError(t, err)
		p.Release()
		before := w.server.CommandCount()
		time.Sleep(31 * 24 * time.Hour)
		require.Less(t, w.server.CommandCount()-before, 3000, "commands, with those inside scripts")
		_, err = r.try("k", 1, turns)
		require.NoError(t, err)
	})
}

func TestPeekUnderAnotherPlanInAnOutageChangesNothing(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		r := w.start(1, alone)[0]
		plan := func(limit int64) limiter.Arg {
			return limiter.Using(limiter.FixedWindow(limit, time.Second).Counting("tokens"))
		}
		w.inOutage(func() {
			p, err := r.try("k", 1, plan(10), limiter.Cost("tokens", 1))
			require.NoError(t, err)
			require.NoError(t, p.Settle(t.Context(), "tokens", 45))
			w.peek(r, "k", plan(1000))
			time.Sleep(time.Second)
			require.EqualValues(t, 35, w.peek(r, "k", plan(10)).Used)
		})
	})
}

func TestShutdownWaitsToWriteBackOrSaysThatItCouldNot(t *testing.T) {
	staged(t, func(t *testing.T, w *world) {
		both := w.start(2, distributed.WithFallback(2))
		w.inOutage(func() {
			for i, r := range both {
				_, err := r.try(fmt.Sprint(i), 70)
				require.NoError(t, err)
			}
			brief, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			require.ErrorIs(t, both[0].Shutdown(brief), context.DeadlineExceeded)
			require.NoError(t, both[1].Shutdown(t.Context()))
		})
		require.EqualValues(t, 70, w.peek(w.start(1)[0], "1").Used)
	})
}
