package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/redistest"
)

// A real server tells a counter's expiry only to the millisecond, and not always the same.
func TestADebtStartsWhereTheCalendarsWindowEnds(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	admin := s.Client()
	r := open(t, s.Client(), "100 tokens/month")
	for i := range 200 {
		key := fmt.Sprint("debtor", i)
		require.NoError(t, r.take(t, key, 1, limiter.Cost("tokens", 1)).Settle(t.Context(), "tokens", 250))
		var used, debt, end int64
		_, err := fmt.Sscanf(admin.Get(t.Context(), keysWith(t, admin, key)[0]).Val(), "%x %x %x", &used, &debt, &end)
		require.NoError(t, err)
		require.Zero(t, end%(24*time.Hour).Microseconds(), "the window ends at %v", time.UnixMicro(end).UTC())
	}
}

// A call under one rule takes another script than a call under two.
func TestEveryScriptCountsInOneCalendarWindow(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	admin, anchor := s.Client(), time.Now().UTC().AddDate(0, 0, -10).Truncate(time.Second)
	r := open(t, s.Client(), "4/month as quota")
	two, err := limiter.ParsePolicy("4/month as quota; 1000/day global")
	require.NoError(t, err)
	for first, kinds := range [][2][]limiter.Arg{{nil, {limiter.Using(two)}}, {{limiter.Using(two)}, nil}} {
		key := fmt.Sprint("customer", first)
		for i := range 4 {
			status := r.take(t, key, 1, append(kinds[i%2], limiter.Anchor(anchor))...).Status()
			require.EqualValues(t, 3-i, status.Remaining)
			require.WithinDuration(t, anchor.Add(status.Window), time.Now().Add(status.ResetAfter), 5*time.Second)
			for _, stored := range keysWith(t, admin, key) {
				require.WithinDuration(t, anchor.Add(status.Window), time.Now().Add(admin.PTTL(t.Context(), stored).Val()), 5*time.Second)
			}
		}
		_, err := r.TryAcquire(t.Context(), key, 1, limiter.Anchor(anchor))
		require.ErrorIs(t, err, limiter.ErrLimited)
	}
}

// A real server still shows a counter in the millisecond after its end.
func TestAWindowOfAMillisecondIsFollowedByTheNext(t *testing.T) {
	t.Parallel()
	r := open(t, redistest.NewServer(t).Client(), "1000/ms fixed aligned")
	for range 300 {
		require.LessOrEqual(t, r.take(t, key, 1).Status().ResetAfter, time.Millisecond)
	}
}
