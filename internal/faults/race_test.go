package faults

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/redistest"
)

func TestWaitersThatOutlastATimeoutAreEachCharged(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r := open(t, connect(t, &redis.Options{Addr: s.Addr()}), "1/day", distributed.WithFallback(1), defaultTimeout)
	r.take(t, key, 1)
	require.NoError(t, s.Client().Do(t.Context(), "CLIENT", "PAUSE", 400).Err())

	ctx, cancel := context.WithCancel(t.Context())
	var (
		admitted atomic.Int64
		wg       sync.WaitGroup
	)
	for range 50 {
		wg.Go(func() {
			if _, err := r.Acquire(ctx, key, 1); err == nil {
				admitted.Add(1)
			}
		})
	}
	awaitQueued(t, s.Client(), 50)
	require.NoError(t, r.Reset(t.Context(), key))
	awaitQueued(t, s.Client(), 49)
	time.Sleep(1500 * time.Millisecond) // a poll, for any other that could pass
	cancel()
	wg.Wait()
	require.EqualValues(t, 1, admitted.Load())
}

func TestWaitersThatCameInAnOutageTakeTheirPlacesInRedisAfterIt(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r := linked(t, s, "1/day", distributed.WithFallback(1))
	r.take(t, key, 1)
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	queue := func() {
		for range 5 {
			wg.Go(func() { _, _ = r.Acquire(ctx, key, 1) })
		}
	}
	queue()
	awaitQueued(t, s.Client(), 5)
	fleet{r}.cut(t)
	queue()
	time.Sleep(100 * time.Millisecond)
	fleet{r}.restore(t)
	awaitQueued(t, s.Client(), 10)
}

func TestWaitersThatCameInAnOutageKeepTheirOrderAfterIt(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	f := linkedFleet(t, s, 2, "2 concurrent", distributed.WithFallback(2))
	time.Sleep(counted)
	f[0].take(t, key, 1) // all of its share
	f.cut(t)
	waiters := make([]<-chan outcome, 20)
	for i := range waiters {
		waiters[i] = f[0].wait(t)
		time.Sleep(20 * time.Millisecond)
	}
	f.restore(t)
	for _, waiter := range waiters {
		granted(t, waiter).Release() // one that overtook would hold the free slot
	}
}

func TestARenewalNeverPutsBackAReleasedLease(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	r := open(t, connect(t, &redis.Options{Addr: s.Addr()}), "1 concurrent", distributed.WithLease(1500*time.Millisecond))
	var wg sync.WaitGroup
	for i := range 300 {
		wg.Go(func() {
			for range 4 { // releases fall all around the time of a renewal
				p, err := r.TryAcquire(t.Context(), fmt.Sprint(i), 1)
				assert.NoError(t, err)
				time.Sleep(time.Duration(500+i) * time.Millisecond)
				p.Release()
			}
		})
	}
	wg.Wait()
}

func TestUsageThatRedisCannotTakeYetIsKeptUntilItCan(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	admin := s.Client()
	r := open(t, connect(t, &redis.Options{Addr: s.Addr()}), "100/day", distributed.WithFallback(1))
	require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "1").Err())
	require.True(t, r.take(t, key, 7).Degraded())
	for start := time.Now(); time.Since(start) < 2500*time.Millisecond; { // replies cross the failing reports
		r.remaining(t)
	}
	require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "0").Err())
	eventually(t, "the usage is written back", func() bool { return r.remaining(t) == 93 })
}
