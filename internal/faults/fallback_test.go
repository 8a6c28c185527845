package faults

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/link"
	"github.com/limiter/limiter/internal/redistest"
)

// spread is how far apart, in seconds, replicas may act on one event.
const spread = 0.1

// These have narrow margins and little load, so they run beside each other and nothing else.
func TestOnAQuietMachine(t *testing.T) {
	var both sync.WaitGroup
	both.Go(func() { t.Run("the fallback keeps the rate while Redis is down", fallbackKeepsTheRateWhileRedisIsDown) })
	both.Go(func() {
		t.Run("no outage option hides a mistake in connecting", noOutageOptionHidesAMistakeInConnecting)
	})
	both.Wait()
}

func fallbackKeepsTheRateWhileRedisIsDown(t *testing.T) {
	s := redistest.NewServer(t)
	f := newFleet(5, func() *replica { return open(t, s.Client(), "100/s", withFallback, defaultTimeout) })
	calls := flood(t, f, key)
	calls.awaitExhausted(t, f)
	time.Sleep(counted)

	start := calls.mark()
	s.Stop()
	time.Sleep(3 * time.Second)
	admitted, seconds := calls.since(start)
	require.NoError(t, s.Restart())
	back := time.Now()
	var slowest time.Duration
	for _, r := range f {
		slowest = max(slowest, r.awaitRecovery(t).Sub(back))
	}
	calls.finish(t)

	t.Logf("down %.2f s: %.0f admitted, %d errors, all back on Redis after %v", seconds, admitted, calls.unavailable.Load(), slowest)
	assert.GreaterOrEqual(t, admitted, 90*seconds)
	assert.LessOrEqual(t, admitted, 105*seconds)
	assert.Zero(t, calls.unavailable.Load())
	assert.Less(t, slowest, time.Second)
	f[0].insist(t, "other")
	requireTidy(t, s.Client())
}

// outages are the two ways for a whole fleet to lose Redis.
var outages = map[string]struct {
	begin func(*redistest.Server, fleet)
	end   func(*redistest.Server, fleet) error
}{
	"data kept": {
		func(_ *redistest.Server, f fleet) { f.each((*link.Link).Cut) },
		func(_ *redistest.Server, f fleet) error { f.each((*link.Link).Restore); return nil },
	},
	"data lost": {
		func(s *redistest.Server, _ fleet) { s.Stop() },
		func(s *redistest.Server, _ fleet) error { return s.Restart() },
	},
}

func TestAFlappingRedisMintsNothing(t *testing.T) {
	t.Parallel()
	var cases longCases
	defer cases.Wait()
	for kind, outage := range outages {
		cases.start(t, kind, func(t *testing.T) {
			const flaps = 10
			s := redistest.NewServer(t)
			f := linkedFleet(t, s, 5, "100/s", withFallback, defaultTimeout)
			start := mark{at: time.Now()}
			calls := flood(t, f, key)
			calls.awaitExhausted(t, f)
			var apart time.Duration
			for range flaps {
				outage.begin(s, f)
				for _, r := range f {
					r.awaitOutage(t)
				}
				time.Sleep(300 * time.Millisecond)
				require.NoError(t, outage.end(s, f))
				var back []time.Time
				for _, r := range f {
					back = append(back, r.awaitRecovery(t))
				}
				slices.SortFunc(back, time.Time.Compare)
				apart += back[len(back)-1].Sub(back[0])
				time.Sleep(300 * time.Millisecond)
			}
			calls.finish(t)

			admitted, seconds := calls.since(start)
			exact := 100 + 100*seconds
			bound := exact + 100*apart.Seconds() + float64(calls.unknown.Load())
			t.Logf("down and up %d times in %.1f s: %.0f admitted; with no outage %.0f, bound %.0f; returns %v apart on average, %d calls of unknown outcome",
				flaps, seconds, admitted, exact, bound, (apart / flaps).Round(time.Millisecond), calls.unknown.Load())
			assert.LessOrEqual(t, admitted, bound)
			assert.GreaterOrEqual(t, admitted, 0.8*exact)
			assert.Less(t, apart/flaps, 400*time.Millisecond)
			assert.Zero(t, calls.unavailable.Load())
		})
	}
}

func TestAKeySeenExhaustedStaysExhausted(t *testing.T) {
	eachRate(t, "100", func(t *testing.T, policy string) {
		s := redistest.NewServer(t)
		f := linkedFleet(t, s, 2, policy, distributed.WithFallback(2))
		f[0].take(t, key, 100)
		require.Equal(t, []int{0, 0}, f.drain(t))
		for _, kind := range []string{"data kept", "data lost", "data lost", "data kept"} {
			outages[kind].begin(s, f)
			f[0].awaitOutage(t)
			f[1].awaitOutage(t)
			assert.Equal(t, []int{0, 0}, f.drain(t), "in an outage with %s", kind)
			require.NoError(t, outages[kind].end(s, f))
			f.restore(t)
			assert.Equal(t, []int{0, 0}, f.drain(t), "after an outage with %s", kind)
		}
	})
}

func TestReplicasShareWhatTheySawLeft(t *testing.T) {
	eachRate(t, "100", func(t *testing.T, policy string) {
		f := linkedFleet(t, redistest.NewServer(t), 5, policy, withFallback)
		time.Sleep(counted)
		f[0].take(t, key, 60)
		for _, r := range f {
			require.ErrorIs(t, r.try(t, key, 50), limiter.ErrLimited)
		}
		f.cut(t)
		assert.Equal(t, []int{8, 8, 8, 8, 8}, f.drain(t))
	})
}

func TestSharesAddUpToTheLimit(t *testing.T) {
	t.Parallel()
	for policy, limit := range map[string]int{"103/day": 103, "3/day sliding": 3, "1/day fixed": 1, "7 concurrent": 7} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			// The count that was given is wrong, and the one learned must replace it.
			f := linkedFleet(t, redistest.NewServer(t), 5, policy, distributed.WithFallback(2))
			time.Sleep(counted)
			f.cut(t)
			total := 0
			for _, r := range f {
				share := 0
				for share <= limit && r.try(t, key, 1) == nil {
					share++
				}
				assert.InDelta(t, float64(limit)/5, share, 0.99)
				total += share
			}
			assert.Equal(t, limit, total)
		})
	}
}

func TestACostAboveTheShareIsUnavailable(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	s.Stop()
	r := open(t, s.Client(), "100/day", withFallback)
	assert.ErrorIs(t, r.try(t, key, 101), limiter.ErrExceedsCapacity)
	err := r.try(t, key, 21)
	assert.ErrorIs(t, err, limiter.ErrUnavailable)
	assert.NotErrorIs(t, err, limiter.ErrExceedsCapacity)
	r.take(t, key, 20)
}

func TestAReplicaThatNeverReachedRedisRoundsDown(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	s.Stop()
	assert.Equal(t, 20, open(t, s.Client(), "104/day", withFallback).drain(t, key))
	assert.ErrorIs(t, open(t, s.Client(), "4/day", withFallback).try(t, key, 1), limiter.ErrUnavailable)
}

func TestRedisDownAtStart(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	s.Stop()
	f := newFleet(4, func() *replica { return open(t, s.Client(), "100/min fixed", distributed.WithFallback(4)) })
	for _, r := range f {
		assert.True(t, r.take(t, "other", 1).Degraded())
		r.awaitOutage(t)
	}
	assert.Equal(t, []int{25, 25, 25, 25}, f.drain(t))

	require.NoError(t, s.Restart())
	for _, r := range f {
		r.awaitRecovery(t)
		assert.False(t, r.take(t, "other", 1).Degraded())
	}
	assert.Equal(t, []int{0, 0, 0, 0}, f.drain(t))
}

func TestAJoinerIsCountedWithinThreeSeconds(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	f := linkedFleet(t, s, 2, "120/day", distributed.WithFallback(2))
	linked(t, s, "120/day").take(t, "other", 1) // with no fallback, it needs no share
	time.Sleep(counted)
	f = append(f, linked(t, s, "120/day", distributed.WithFallback(2)))
	time.Sleep(counted)
	f.cut(t)
	assert.Equal(t, []int{40, 40, 40}, f.drain(t))
}

func TestACleanLeaverIsCountedAtOnce(t *testing.T) {
	t.Parallel()
	f := linkedFleet(t, redistest.NewServer(t), 3, "120/day", distributed.WithFallback(3))
	time.Sleep(counted)
	require.NoError(t, f[2].Close())
	time.Sleep(jitter)
	f[:2].cut(t)
	assert.Equal(t, []int{60, 60}, f[:2].drain(t))
}

func TestAReplicaThatWentSilentStopsBeingCounted(t *testing.T) {
	t.Parallel()
	f := linkedFleet(t, redistest.NewServer(t), 3, "120/day", distributed.WithFallback(3))
	time.Sleep(counted)
	f[:1].cut(t)
	time.Sleep(counted + time.Second + jitter) // it ages out, and the others look
	f[1:].cut(t)
	assert.Equal(t, []int{40, 60, 60}, f.drain(t))
}

func TestUsageIsWrittenBackOnce(t *testing.T) {
	eachRate(t, "100", func(t *testing.T, policy string) {
		s := redistest.NewServer(t)
		f, witness := linkedFleet(t, s, 2, policy, distributed.WithFallback(2)), open(t, s.Client(), policy)
		f[0].take(t, key, 10)
		f.cut(t)
		f[0].take(t, key, 7)
		f[1].take(t, key, 13)
		f.restore(t)
		eventually(t, "usage is written back", func() bool { return witness.remaining(t) <= 70 })

		f.cut(t)
		f.restore(t)
		time.Sleep(time.Second)
		assert.EqualValues(t, 70, witness.remaining(t))
		requireTidy(t, s.Client())
	})
}

func TestAWriteBackWhoseReplyWasLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r := linked(t, s, "100/day", distributed.WithFallback(1))
	require.NoError(t, r.Reset(t.Context(), key)) // has Redis cache the script
	fleet{r}.cut(t)
	r.take(t, key, 30)
	lost := r.link.LoseReply(key)
	r.link.Restore()
	requireSprung(t, lost)
	time.Sleep(2 * time.Second)
	assert.EqualValues(t, 70, open(t, s.Client(), "100/day").remaining(t))
}

func TestWriteBackLeavesNoDebt(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	f := linkedFleet(t, s, 2, "24/day", distributed.WithFallback(2))
	f[:1].cut(t)
	f[0].take(t, key, 12)
	f[1].take(t, key, 20)
	f[:1].restore(t)
	eventually(t, "usage is written back", func() bool { return f[1].remaining(t) == 0 })
	denied, err := f[1].TryAcquire(t.Context(), key, 1)
	assert.ErrorIs(t, err, limiter.ErrLimited)
	assert.LessOrEqual(t, denied.Status().RetryAfter, time.Hour)
}

func TestUsageThatRanOutInTheOutageIsNotWrittenBack(t *testing.T) {
	t.Parallel()
	const policy = "10/2s; 10/2s fixed; 10/2s sliding"
	r := linked(t, redistest.NewServer(t), policy, distributed.WithFallback(1))
	fleet{r}.cut(t)
	r.take(t, key, 10)
	time.Sleep(2100 * time.Millisecond)
	fleet{r}.restore(t)
	time.Sleep(100 * time.Millisecond)
	assert.False(t, r.take(t, key, 10).Degraded())
}

func TestAPauseOutlastsRedis(t *testing.T) {
	t.Parallel()
	f := linkedFleet(t, redistest.NewServer(t), 2, "100/day", distributed.WithFallback(2))
	require.NoError(t, f[0].Pause(t.Context(), key, time.Hour))
	require.ErrorIs(t, f[1].try(t, key, 1), limiter.ErrLimited)
	f.cut(t)
	assert.Equal(t, []int{0, 0}, f.drain(t))
}

func TestOneReplicaCutOffAddsItsShareOfARate(t *testing.T) {
	t.Parallel()
	f := linkedFleet(t, redistest.NewServer(t), 5, "100/s", withFallback, defaultTimeout)
	first := mark{at: time.Now()} // only now is it known what the bucket holds
	calls := flood(t, f, key)
	calls.awaitExhausted(t, f)
	time.Sleep(counted)

	cut, before := time.Now(), calls.progress[0].Load()
	f[0].link.Cut()
	time.Sleep(5 * time.Second)
	alone, seconds := float64(calls.progress[0].Load()-before), time.Since(cut).Seconds()
	admitted, whole := calls.since(first)
	calls.finish(t)

	bound := 100 + 100*whole + 20*(seconds+spread)
	t.Logf("one of 5 cut off for %.2f s: %.0f admitted, %.0f of them by that replica; bound %.0f", seconds, admitted, alone, bound)
	assert.LessOrEqual(t, admitted, bound)
	assert.InDelta(t, 20*seconds, alone, 10)
	assert.Zero(t, calls.unavailable.Load())
}

func TestOneReplicaCutOffAddsItsShareOfSlots(t *testing.T) {
	t.Parallel()
	f := linkedFleet(t, redistest.NewServer(t), 5, "10 concurrent", withFallback, withLease)
	time.Sleep(counted)
	f[:1].cut(t)
	j := work(t, f, key, nil)
	time.Sleep(lease)
	j.awaitProgress(t)
	f[:1].restore(t)
	j.awaitProgress(t)
	j.finish(t)
	t.Logf("one of 5 cut off: at most %d jobs on 10 slots; bound 12", j.most())
	assert.LessOrEqual(t, j.most(), 12)
	assert.Zero(t, j.unavailable.Load())
	f[1].awaitFree(t, key, 10)
}

func TestRunningJobsCountAgainstTheShareAndArePutBack(t *testing.T) {
	t.Parallel()
	for kind, outage := range outages {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := redistest.NewServer(t)
			f := linkedFleet(t, s, 2, "10 concurrent", distributed.WithFallback(2), withLease)
			time.Sleep(counted)
			held := append(f[0].hold(t, key, 7), f[1].hold(t, key, 2)...)

			outage.begin(s, f)
			f[0].awaitOutage(t)
			f[1].awaitOutage(t)
			held = append(held, f[1].take(t, key, 3)) // the limit, plus a share's unused part
			assert.Equal(t, []int{0, 0}, f.drain(t))
			time.Sleep(lease + jitter)
			require.NoError(t, outage.end(s, f))
			f.restore(t)

			witness := open(t, s.Client(), "20 concurrent")
			witness.awaitFree(t, key, 20-12)
			time.Sleep(lease + jitter)
			assert.EqualValues(t, 20-12, witness.remaining(t))
			assert.Equal(t, []int{0, 0}, f.drain(t))
			for _, p := range held {
				assert.False(t, isLost(p))
			}
			release(held)
			assert.EqualValues(t, 20, witness.remaining(t))
		})
	}
}

func TestFailOpenKeepsRunningJobsAndPutsThemBack(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r := linked(t, s, "2 concurrent", distributed.WithFailOpen(), withLease)
	held := r.hold(t, key, 2)
	fleet{r}.cut(t)
	held = append(held, r.take(t, key, 1), r.take(t, key, 2))
	time.Sleep(lease + jitter)
	fleet{r}.restore(t)

	witness := open(t, s.Client(), "20 concurrent")
	witness.awaitFree(t, key, 20-5)
	for _, p := range held {
		assert.False(t, isLost(p))
	}
	release(held)
	assert.EqualValues(t, 20, witness.remaining(t))
}

func TestWaitersCarryOnThroughAnOutage(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r := linked(t, s, "1 concurrent", distributed.WithFallback(1), withLease)
	first := r.take(t, key, 1)
	second := r.wait(t)
	awaitQueued(t, s.Client(), 1)
	third := r.wait(t)
	awaitQueued(t, s.Client(), 2)

	fleet{r}.cut(t)
	time.Sleep(time.Second)
	require.Empty(t, second)
	first.Release()
	job := granted(t, second)
	assert.True(t, job.Degraded())

	fleet{r}.restore(t)
	time.Sleep(time.Second)
	require.Empty(t, third)
	job.Release()
	assert.False(t, granted(t, third).Degraded())
}

// The data marker is in the snapshot too, so only the server's ID shows the loss.
func TestARestartFromAnOldSnapshotMintsNothing(t *testing.T) {
	eachRate(t, "30", func(t *testing.T, policy string) {
		s := redistest.NewServer(t, "dbfilename kept.rdb")
		r := open(t, s.Client(), policy, distributed.WithFallback(1))
		r.take(t, key, 1)
		require.NoError(t, s.Client().Save(t.Context()).Err())
		r.take(t, key, 29)
		time.Sleep(100 * time.Millisecond) // for which a look at the server's ID is trusted
		require.NoError(t, s.Restart())
		assert.Zero(t, r.drain(t, key))
	})
}

func TestARestartThatLosesNothingUndoesNoRefund(t *testing.T) {
	eachRate(t, "1000", func(t *testing.T, policy string) {
		s := redistest.NewServer(t, "appendonly yes", "appendfsync always")
		f := newFleet(2, func() *replica { return open(t, s.Client(), policy, distributed.WithFallback(2)) })
		permit := f[0].take(t, key, 900, limiter.Refundable())
		f[1].take(t, key, 1) // and so remembers 901
		require.NoError(t, permit.Refund(t.Context(), 900))
		time.Sleep(time.Second + jitter) // for a beat, which writes the marker
		require.NoError(t, s.Restart())
		time.Sleep(counted)
		assert.EqualValues(t, 999, f[1].remaining(t))
	})
}
