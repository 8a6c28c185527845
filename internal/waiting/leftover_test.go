package waiting

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/limiter/limiter/internal/wire"
)

func TestAPollWakesLaterWaitersInItsWayAndDropsThoseThatHaveGone(t *testing.T) {
	r := &Room{byID: map[string]*waiter{}}
	var ours []wire.Waiter
	add := func(id string, ticket int64, s state) *waiter {
		w := &waiter{entry: wire.Waiter{ID: id, Ticket: ticket}, state: s, wake: make(chan struct{}, 1)}
		r.byID[id], ours = w, append(ours, w.entry)
		return w
	}
	earlier, poller, later, away := add("r/1", 1, inRedis), add("r/2", 2, inRedis), add("r/3", 3, inRedis), add("r/4", 4, onShare)
	left := wire.Waiter{ID: "r/5", Ticket: 5}

	assert.Equal(t, []leftover{{Waiter: left}}, r.clearWayLocked(poller, append(ours, left)))
	assert.True(t, later.due)
	assert.Len(t, later.wake, 1)
	assert.False(t, earlier.due || poller.due || away.due)
}
