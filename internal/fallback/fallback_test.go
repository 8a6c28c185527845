package fallback

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/fleet"
	"github.com/limiter/limiter/internal/owed"
	"github.com/limiter/limiter/internal/wire"
)

// rig is one of two replicas under "100/day fixed".
type rig struct {
	*Fallback
	claims core.Claims
	losses uint32
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		plan, err := core.Parse("100/day fixed").Plan()
		require.NoError(t, err)
		r := &rig{claims: core.Claims{{Rule: plan.Rules[0], Key: "k", Cost: 1}}}
		r.Fallback = New(Config{
			Share: core.Share{Size: 2}, Budget: 1 << 20, Clock: new(backend.NewClock()), Server: new(fleet.Clock), Owed: new(owed.Changes),
			Losses: func(string) uint32 { return r.losses }, Owes: func() {},
			Marker: func(string) fleet.Marker { return fleet.Marker{Losses: r.losses} },
		})
		test(t, r)
	})
}

// reply has Redis show a usage, for a request made at a stamp.
func (r *rig) reply(stamp Stamp, used int64) (raced bool) {
	now := r.Clock.Now()
	return r.Observe(stamp, &wire.Take{Claims: r.claims, Usage: []wire.Usage{{Used: used, At: now + 1e9, Now: now}}}, true)
}

// drain returns how much the share admits.
func (r *rig) drain() int64 {
	claims := core.Claims{r.claims[0]}
	if _, err := r.Decide(core.Call{N: 100}, claims, engine.Terms{}); err != nil {
		return 0
	}
	return claims[0].Cost
}

func TestTheShareIsOfWhatRedisLastShowedAndGoesWithTheNextRequest(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		stamp, _ := r.Prepare(r.claims)
		require.False(t, r.reply(stamp, 40))
		require.EqualValues(t, 30, r.drain())
		require.Zero(t, r.drain())
		require.True(t, r.reply(stamp, 41), "a reply from before does not show that")

		stamp, first := r.Prepare(r.claims)
		require.Len(t, first, 1)
		require.EqualValues(t, 30, first[0].Entries[0].Count)
		_, again := r.Prepare(r.claims)
		require.Equal(t, first, again, "until Redis confirms it")
		require.True(t, r.Confirmed(stamp, first))
		require.Zero(t, r.drain())
		require.False(t, r.reply(stamp, 80))
		require.EqualValues(t, 10, r.drain())
	})
}

func TestAfterALossWhatWasSeenGoesFirst(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		before, _ := r.Prepare(r.claims)
		r.reply(before, 40)
		r.drain()
		r.losses++
		require.True(t, r.reply(before, 1))
		_, first := r.Prepare(r.claims)
		require.Equal(t, []wire.ChangeKind{wire.Raise, wire.Restore}, []wire.ChangeKind{first[0].Kind, first[1].Kind})
		require.EqualValues(t, 40, first[0].Entries[0].Count)
		require.False(t, r.Confirmed(before, first))
	})
}

func TestAChargeIsNotTakenBackFromUsageThatWasPutBackWithoutIt(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		stamp, _ := r.Prepare(r.claims)
		r.reply(stamp, 40)
		r.Undo(stamp, []wire.Change{ChangeOf(backend.Undo(&r.claims[0], 1, 1), 0)})
		_, first := r.Prepare(r.claims)
		require.Len(t, first, 1)
		r.losses++
		_, first = r.Prepare(r.claims)
		require.Len(t, first, 1)
		require.Equal(t, wire.Raise, first[0].Kind)
	})
}
