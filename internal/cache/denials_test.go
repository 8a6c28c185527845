package cache

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
)

func TestOnlyAFloodIsDeniedFromMemoryAndOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan, err := core.Parse("1/s").Plan()
		require.NoError(t, err)
		var d Denials
		clock := new(backend.NewClock())
		ask := func(cost int64) core.Claims { return core.Claims{{Rule: plan.Rules[0], Key: "k", Cost: cost}} }
		deny := func(times int) {
			denied := ask(1)
			denied[0].Answer = core.Answer{Wait: 500_000, Retry: 500_000, Cause: &core.Claim{Retry: 900_000}}
			for range times {
				d.Note(&core.Call{}, denied, clock.Now(), clock.Now(), d.Changes())
			}
		}

		deny(floodDenials - 1)
		require.False(t, d.Recall(&core.Call{}, ask(1), clock))
		deny(1)
		time.Sleep(30 * time.Millisecond)
		for range 2 {
			again := ask(1)
			require.True(t, d.Recall(&core.Call{}, again, clock))
			require.Equal(t, []int64{470_000, 870_000}, []int64{again[0].Retry, again[0].Cause.Retry})
		}
		require.False(t, d.Recall(&core.Call{Priority: 1}, ask(1), clock), "another priority")
		require.False(t, d.Recall(&core.Call{}, ask(2), clock), "another cost")

		time.Sleep(core.Micros(floodMemory))
		require.False(t, d.Recall(&core.Call{}, ask(1), clock))
		deny(1)
		d.Invalidate()
		require.False(t, d.Recall(&core.Call{}, ask(1), clock))
	})
}
