package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// answer has g measure a round trip that starts a gap after the last ended.
func answer(g *gauge, gap, took time.Duration, load int) {
	start := time.Unix(1, 0)
	if !g.answered.IsZero() {
		start = g.answered.Add(gap)
	}
	g.measure(start, took, load, 1)
}

func TestABusyServerIsNotTakenForAFarOne(t *testing.T) {
	g := newGauge(250 * time.Millisecond)
	answer(&g, 0, 100*time.Microsecond, 1)
	for range 100 {
		answer(&g, 0, 20*time.Millisecond, 10*lightLoad)
	}
	require.Equal(t, 95*time.Microsecond, g.latency)
	require.Equal(t, 1, tripsFor(g.distance))
}

func TestTheDistanceRisesSlowlyAndFallsAtOnce(t *testing.T) {
	g := newGauge(250 * time.Millisecond)
	answer(&g, 0, 100*time.Microsecond, 1)
	answer(&g, 0, 5*time.Millisecond, 1)
	require.Equal(t, 1, tripsFor(g.distance), "one slow answer")
	answer(&g, 20*time.Second, 5*time.Millisecond, 1)
	require.Equal(t, maxInFlight, tripsFor(g.distance))
	answer(&g, 0, 100*time.Microsecond, 1)
	require.Equal(t, 1, tripsFor(g.distance))
}

func TestTheWindowGrowsWhileAnswersAreQuickAndShrinksWhenSlowOrIdle(t *testing.T) {
	g := newGauge(250 * time.Millisecond)
	answer(&g, 0, time.Millisecond, 1)
	answer(&g, 0, 10*time.Millisecond, 4000)
	require.Equal(t, 6000, g.window)
	answer(&g, 0, 200*time.Millisecond, 6000)
	require.Equal(t, 3000, g.window)
	g.resume(g.answered.Add(time.Millisecond))
	require.Equal(t, 3000, g.window)
	g.resume(g.answered.Add(time.Second))
	require.Equal(t, 1500, g.window)
}
