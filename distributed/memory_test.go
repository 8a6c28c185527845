package distributed_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/limitertest"
)

// pair is two replicas, of which the first answers some calls from memory.
type pair struct {
	*testing.T
	hot, other *distributed.Limiter
	server     *miniredis.Miniredis
}

func withPair(t *testing.T, policy string, test func(pair), opts ...distributed.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p, err := limiter.ParsePolicy(policy)
		require.NoError(t, err)
		client, server := limitertest.Miniredis(t)
		hot, err := distributed.New(client, "pair", p, opts...)
		require.NoError(t, err)
		defer hot.Close()
		other, err := distributed.New(client, "pair", p)
		require.NoError(t, err)
		defer other.Close()
		synctest.Wait()
		test(pair{t, hot, other, server})
	})
}

// call makes n calls, and returns how many passed and the commands that they cost.
func (p pair) call(n int) (passed, commands int) {
	before := p.server.CommandCount()
	for range n {
		if _, err := p.hot.TryAcquire(context.Background(), "k", 1); err == nil {
			passed++
		} else {
			require.ErrorIs(p, err, limiter.ErrLimited)
		}
	}
	return passed, p.server.CommandCount() - before
}

func (p pair) passes(n int) int {
	passed, _ := p.call(n)
	return passed
}

func (p pair) remaining() int64 {
	statuses, err := p.other.Peek(p.Context(), "k")
	require.NoError(p, err)
	return statuses[0].Remaining
}

func TestAFloodIsAnsweredFromMemoryOnlyWhileTheAnswerHolds(t *testing.T) {
	withPair(t, "2/500ms", func(p pair) {
		require.Equal(p, 2, p.passes(200))
		passed, commands := p.call(10_000)
		require.Equal(p, []int{0, 0}, []int{passed, commands})

		for _, left := range []time.Duration{170, 90, 10} {
			time.Sleep(80 * time.Millisecond)
			permit, _ := p.hot.TryAcquire(p.Context(), "k", 1)
			require.Equal(p, left*time.Millisecond, permit.Status().RetryAfter)
		}
		time.Sleep(10 * time.Millisecond)
		require.Equal(p, 1, p.passes(10), "at RetryAfter")

		require.NoError(p, p.hot.Reset(p.Context(), "k"))
		require.Equal(p, 2, p.passes(10), "its own reset shows at once")

		require.NoError(p, p.other.Reset(p.Context(), "k"))
		time.Sleep(100 * time.Millisecond)
		require.Equal(p, 2, p.passes(10), "another's reset shows within 100 ms")
	})
}

func TestAFloodsDenialIsNotRepeatedToACallThatItDoesNotFit(t *testing.T) {
	for name, change := range map[string]func(pair) error{
		"a new policy": func(p pair) error { return p.hot.SetPolicy(limiter.TokenBucket(50, time.Hour)) },
		"an override": func(p pair) error {
			return p.hot.On(limiter.Key("k")).Override(p.Context(), limiter.TokenBucket(50, time.Hour), time.Hour)
		},
	} {
		withPair(t, "2/h", func(p pair) {
			require.Equal(p, 2, p.passes(200))
			require.NoError(p, change(p))
			require.Equal(p, 10, p.passes(10), name)
		})
	}
	withPair(t, "2/h", func(p pair) {
		require.Equal(p, 2, p.passes(200))
		ended, cancel := context.WithCancel(p.Context())
		cancel()
		_, err := p.hot.TryAcquire(ended, "k", 1)
		require.ErrorIs(p, err, context.Canceled)
		_, err = p.hot.TryAcquire(p.Context(), "k", 1, limiter.Using(limiter.TokenBucket(50, time.Hour)))
		require.NoError(p, err)
		require.NoError(p, p.hot.Close())
		_, err = p.hot.TryAcquire(p.Context(), "k", 1)
		require.ErrorIs(p, err, limiter.ErrClosed)
	})
}

func TestAFloodFromAPausedScopeDeniesNoOtherScope(t *testing.T) {
	withPair(t, "1/h", func(p pair) {
		try := func(org string, times int) (err error) {
			for range times {
				_, err = p.hot.TryAcquire(p.Context(), "k", 1, limiter.Scope("org", org))
			}
			return err
		}
		require.NoError(p, p.hot.On(limiter.Scoped("org", "paused")).Pause(p.Context(), time.Hour))
		require.ErrorIs(p, try("paused", 200), limiter.ErrPaused)
		require.NoError(p, try("other", 1))
		require.NotErrorIs(p, try("other", 200), limiter.ErrPaused)
		require.ErrorIs(p, try("paused", 1), limiter.ErrPaused)
	})
}

func TestAFloodsDenialShowsWhatASmallerCallHasTakenSince(t *testing.T) {
	withPair(t, "10/10h", func(p pair) {
		p.call(8)
		for range 200 {
			_, _ = p.hot.TryAcquire(p.Context(), "k", 5)
		}
		require.Equal(p, 2, p.passes(2))
		permit, err := p.hot.TryAcquire(p.Context(), "k", 5)
		require.ErrorIs(p, err, limiter.ErrLimited)
		require.Zero(p, permit.Status().Remaining)
		require.Equal(p, 5*time.Hour, permit.Status().RetryAfter)
	})
}

func TestAFloodOfLargeCallsDoesNotDenyASmallOne(t *testing.T) {
	withPair(t, "10/h", func(p pair) {
		p.call(1)
		for range 200 {
			_, err := p.hot.TryAcquire(p.Context(), "k", 10)
			require.ErrorIs(p, err, limiter.ErrLimited)
		}
		require.Equal(p, 9, p.passes(10))
	})
}

func TestOrdinaryDenialsAlwaysAskRedis(t *testing.T) {
	withPair(t, "1/h", func(p pair) {
		require.Equal(p, 1, p.passes(100))
		require.NoError(p, p.other.Reset(p.Context(), "k"))
		require.Equal(p, 1, p.passes(1))
	})
}

func TestPrefetchSavesRoundTripsAndReturnsTheRest(t *testing.T) {
	for _, kind := range []string{"burst 1000000", "fixed", "sliding"} {
		withPair(t, "1000000/366d "+kind, func(p pair) {
			passed, commands := p.call(10_000)
			require.Equal(p, 10_000, passed)
			require.Less(p, commands, 200, kind)
			require.Less(p, p.remaining(), int64(990_000), "some are paid for")

			time.Sleep(100 * time.Millisecond)
			require.EqualValues(p, 990_000, p.remaining(), kind)

			p.call(1000)
			require.NoError(p, p.hot.Close())
			require.EqualValues(p, 989_000, p.remaining(), "after Close")
		}, distributed.WithPrefetch())
	}
}

func TestPrefetchAdmitsExactlyTheLimit(t *testing.T) {
	for _, kind := range []string{"", "fixed", "sliding"} {
		withPair(t, "3000/h "+kind, func(p pair) {
			require.Equal(p, 3000, p.passes(3100), kind)
			require.Zero(p, p.remaining())
		}, distributed.WithPrefetch())
	}
}

func TestPrefetchedTokensEndWithTheirWindow(t *testing.T) {
	withPair(t, "3000/20ms fixed", func(p pair) {
		p.call(150)
		time.Sleep(20 * time.Millisecond)
		require.Equal(p, 3000, p.passes(3100))
	}, distributed.WithPrefetch())
}

func TestPrefetchHonoursPausesAndPolicies(t *testing.T) {
	withPair(t, "1000000/h", func(p pair) {
		p.call(1000)
		require.NoError(p, p.hot.Pause(p.Context(), "k", time.Second))
		require.Zero(p, p.passes(1), "its own pause holds at once")

		time.Sleep(time.Second)
		require.Equal(p, 1000, p.passes(1000))
		require.NoError(p, p.other.Pause(p.Context(), "k", time.Second))
		time.Sleep(100 * time.Millisecond)
		require.Zero(p, p.passes(1), "another's pause holds within 100 ms")

		time.Sleep(time.Second)
		require.Equal(p, 1000, p.passes(1000))
		require.NoError(p, p.hot.SetPolicy(limiter.TokenBucket(5, time.Hour)))
		require.Zero(p, p.passes(1), "a new limit holds at once")
	}, distributed.WithPrefetch())
}
