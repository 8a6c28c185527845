package fleet

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/core"
)

const second = 1_000_000

func TestTheClockKeepsItsTightestBoundsUntilTheyCannotBeRight(t *testing.T) {
	var c Clock
	c.Observe(5000, 100, 200)
	c.Observe(5100, 220, 230)
	c.Observe(5900, 300, 2000)
	require.Equal(t, [2]int64{4870, 4880}, [2]int64{c.Earliest(0), c.Latest(0)})
	c.Observe(1000, 3000, 3010) // it has been set back
	require.Equal(t, [2]int64{-2010, -2000}, [2]int64{c.Earliest(0), c.Latest(0)})
}

func TestTheRosterBelievesASmallerFleetOnlyWhenAllCouldHaveBeaten(t *testing.T) {
	r := NewRoster(5)
	require.Equal(t, core.Share{Size: 5, Rank: 4}, r.Share())
	for _, beat := range []struct {
		at, counted int64
		missing     bool
		want        int64
	}{
		{1, 1, true, 5}, {2, 3, false, 5}, {3, 3, false, 3}, {4, 2, false, 2},
		{9, 1, true, 2}, {10, 4, false, 4}, {11, 1, false, 4}, {12, 1, false, 1},
	} {
		r.Observe(core.Share{Size: beat.counted}, beat.missing, beat.at*second)
		require.Equal(t, beat.want, r.Share().Size, "at %d s", beat.at)
	}
}

func TestAMarkerMadeByARequestThatKnewNoneDoesNotReplaceTheKnownOne(t *testing.T) {
	var ms Markers
	require.False(t, ms.Observe(7, "a 0 10 90 0 - - - -", "", 0x10))
	require.False(t, ms.Observe(7, "b 0 20 a0 0 - - - -", "", 0x20))
	require.Equal(t, "a", ms.Get(7).Incarnation)
	require.True(t, ms.Observe(7, "c 0 20 a0 20 - - flush -", "a", 0x30))
	require.EqualValues(t, 0x20, ms.Get(7).Lost)
}

func TestOnlyAMarkerThatWentBeforeItsTimeIsALoss(t *testing.T) {
	var ms Markers
	observe := func(incarnation, sent string, born, lost int64) bool {
		return ms.Observe(7, fmt.Sprintf("%s 0 %x %x %x - - flush -", incarnation, born, born+100, lost), sent, born)
	}
	require.False(t, observe("a", "", 10, 0), "the first")
	require.True(t, observe("b", "a", 50, 50))
	require.False(t, observe("a", "a", 10, 0), "a late reply")
	require.Equal(t, "b", ms.Get(7).Incarnation)
	require.False(t, observe("c", "b", 500, 0), "it expired unused")
	require.EqualValues(t, 1, ms.Losses(7))
	require.Zero(t, ms.Losses(8))
}
