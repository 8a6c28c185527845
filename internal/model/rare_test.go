package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

// These are timelines that a short run of random ones is unlikely to draw.
func TestRareTimelinesAgreeWithTheModel(t *testing.T) {
	t.Parallel()
	policy := func(text string) limiter.Policy {
		p, err := limiter.ParsePolicy(text)
		require.NoError(t, err)
		return p
	}
	using := func(text string) *limiter.Policy { return new(policy(text)) }
	join := func(key string, priority int) step {
		return step{Do: "join", Call: call{Key: key, Org: "x", N: 1, Priority: priority}}
	}
	// On Cluster it is the time that orders the waiters of different keys.
	apart := func(steps ...step) (spaced []step) {
		for _, s := range steps {
			spaced = append(spaced, s, step{Do: "sleep", Length: time.Millisecond})
		}
		return spaced
	}
	newPolicy := func(text string) step { return step{Do: "policy", Policy: policy(text)} }
	finish := step{Do: "finish"}
	timelines := map[string]timeline{
		"a counter in its last millisecond is not one of another period": {policy("3/13s fixed aligned as r"), []step{
			{Do: "try", Call: call{Key: "a", N: 3}},
			newPolicy("3/6ms fixed aligned as r"),
			{Do: "sleep", Length: untilMultipleOf(13 * time.Second)},
			{Do: "try", Call: call{Key: "a", N: 3}},
		}},
		"a call that costs nothing clears a bucket that its faster rate has refilled": {policy("4 tokens/s as r"), []step{
			{Do: "try", Call: call{Key: "a", N: 1, Tokens: 4, Using: using("4 tokens/h as r")}},
			{Do: "sleep", Length: time.Second},
			{Do: "try", Call: call{Key: "a", N: 1, Priority: 1}},
			{Do: "peek", Call: call{Key: "a", N: 1, Tokens: 1, Using: using("4 tokens/h as r")}},
		}},
		"a denial brings a bucket up to date": {policy("4/h as r; 100/s global"), []step{
			{Do: "try", Call: call{Key: "a", N: 4}},
			{Do: "sleep", Length: time.Second},
			{Do: "try", Call: call{Key: "a", N: 1}},
			{Do: "try", Call: call{Key: "a", N: 1, Using: using("4/s as r; 100/s global")}},
		}},
		"waiters keep their places in a wide queue under a new policy": {policy("1 concurrent by org"), apart(
			join("a", 0), join("b", -1), join("c", 0), join("d", 0), join("c", 0), join("e", 5), join("f", 0),
			newPolicy("2 concurrent by org"), newPolicy("3 concurrent by org"), newPolicy("4 concurrent by org"), newPolicy("5 concurrent by org"),
		)},
		"a higher priority goes first when a pause ends": {policy("1 concurrent global"), apart(
			step{Do: "pause", Call: call{Key: "a"}, Length: time.Second},
			join("a", 5), join("a", 0), join("a", 0), join("a", 0),
			step{Do: "reset", Call: call{Key: "a"}},
		)},
		"keys take turns again when their pauses end": {policy("1 concurrent global fair"), apart(
			join("z", 0),
			step{Do: "pause", Call: call{Key: "a"}, Length: time.Second},
			join("a", 0), join("a", 0), join("a", 0), join("a", 0), join("a", 0), join("a", 0),
			join("b", 0), join("b", 0), join("b", 0),
			step{Do: "sleep", Length: 2 * time.Second},
			finish, finish, finish, finish, finish, finish, finish,
		)},
		"a paused waiter leaves a wide queue at once": {policy("2 concurrent global"), apart(
			join("a", 0),
			step{Do: "join", Call: call{Key: "b", N: 2}},
			join("c", 0),
			step{Do: "pause", Call: call{Key: "b"}, Length: time.Minute},
		)},
	}
	for server, open := range map[string]opener{"one server": onRedis(t, false), "Cluster": onRedis(t, true)} {
		for name, tl := range timelines {
			t.Run(server+"/"+name, func(t *testing.T) {
				want, got := playBoth(t, tl, open)
				require.Equal(t, want, got)
			})
		}
	}
}

// untilMultipleOf returns when the first aligned window of a bubble ends.
func untilMultipleOf(period time.Duration) time.Duration {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	return period - time.Duration(start.UnixNano())%period
}
