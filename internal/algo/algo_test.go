package algo

import (
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Calls are settled late and in any order. At their settled costs, they must keep the bound.
func TestRefundsKeepABucketsBound(t *testing.T) {
	type call struct {
		Charged
		actual int64
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := &Rule{Kind: Bucket, Capacity: 1 + random.Int64N(1000)}
		r.SetRate(1+random.Int64N(1000), 1e6)
		var (
			s            State
			now          int64
			calls, stale []call
		)
		for range 400 {
			now += random.Int64N(1 + r.refillTime()>>random.IntN(12))
			m := Open(&s, r, r, now, 0)
			if len(stale) > 0 && random.IntN(2) == 0 {
				i := random.IntN(len(stale))
				m.Correct(stale[i].actual-stale[i].Left, stale[i].Charged)
				stale = append(stale[:i], stale[i+1:]...)
			} else if estimate := 1 + random.Int64N(r.Capacity)>>random.IntN(6); estimate <= m.Room() {
				m.Charge(estimate)
				c := call{Charged{Left: estimate, Num: r.Num, Den: r.Den}, random.Int64N(estimate + 1)}
				m.Mark(&c.Mark)
				calls, stale = append(calls, c), append(stale, c)
			}
		}
		deficit, at := new(big.Rat), int64(0)
		for _, c := range calls {
			if deficit.Sub(deficit, big.NewRat((c.At-at)*r.Num, r.Den)).Sign() < 0 {
				deficit.SetInt64(0)
			}
			deficit, at = deficit.Add(deficit, big.NewRat(c.actual, 1)), c.At
			require.LessOrEqual(t, deficit.Cmp(big.NewRat(r.Capacity, 1)), 0, "seed %d", seed)
		}
	}
}

// These zones skip midnight, repeat it, shift by half an hour, and once skipped a whole day.
func TestCalendarWindowsLeaveNoGapAndNoOverlap(t *testing.T) {
	for _, name := range []string{"America/Sao_Paulo", "America/Havana", "Australia/Lord_Howe", "Pacific/Apia", "UTC"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for _, c := range []Calendar{{Span: Day}, {Span: Week}, {Span: Month, Day: 1}, {Span: Month, Day: 30, Clock: 30 * time.Minute}} {
			c.Zone = zone
			_, now := c.Window(time.Date(2010, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro())
			for range 800 {
				start, end := c.Window(now)
				require.Equal(t, now, start, "%v at %v", c, time.UnixMicro(now))
				require.LessOrEqual(t, end-start, c.Longest())
				lastStart, lastEnd := c.Window(end - 1)
				require.Equal(t, [2]int64{start, end}, [2]int64{lastStart, lastEnd})
				now = end
			}
		}
	}
}
