package faults

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/redistest"
)

// holdUp is a client hook that keeps the first request for a place in a queue from being
// sent. It can also fail the requests about one key.
type holdUp struct {
	reached, open chan struct{}
	holding       atomic.Bool
	failing       atomic.Pointer[string]
}

func (*holdUp) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*holdUp) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *holdUp) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		text := fmt.Sprint(cmds)
		if key := h.failing.Load(); key != nil && strings.Contains(text, *key) {
			return &net.OpError{Op: "write", Net: "tcp", Err: net.ErrClosed}
		}
		if strings.Contains(text, `"reserve"`) && !h.holding.Swap(true) {
			close(h.reached)
			<-h.open
		}
		return next(ctx, cmds)
	}
}

func TestAWaiterThatMovesToTheShareInMidAttemptLeavesNoPlaceInAWideQueue(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	client, hook := c.Client(), &holdUp{reached: make(chan struct{}), open: make(chan struct{})}
	client.AddHook(hook)
	r := open(t, client, "5/day; 20 concurrent global", withFallback)
	var keys []string
	for i := range 20 {
		keys = append(keys, fmt.Sprintf("user%02d", i))
		r.take(t, keys[i], 1)
	}
	globalNode := c.Owner(slotOf(t, c, ":c@"))
	var alive, dead string
	for _, key := range keys {
		if c.Owner(slotOf(t, c, key)) == globalNode {
			alive = key
		} else {
			dead = key
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	var waiters sync.WaitGroup
	wait := func(key string) { waiters.Go(func() { _, _ = r.Acquire(ctx, key, 1) }) }
	wait(alive)
	<-hook.reached
	hook.failing.Store(&dead)
	wait(dead) // which takes the first along to the share
	time.Sleep(jitter / 5)
	close(hook.open)
	time.Sleep(jitter / 10)
	cancel()
	waiters.Wait()

	left := time.Now()
	eventually(t, "the global queue is gone", func() bool { return len(keysWith(t, globalNode.Client(), ":wq@")) == 0 })
	require.Less(t, time.Since(left), 4*jitter, "it was left to expire")
}
