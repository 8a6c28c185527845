package distributed_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/limitertest"
)

// unplug is a client hook that fails every command while it is set.
type unplug struct{ atomic.Bool }

var errUnplugged = &net.OpError{Op: "write", Net: "tcp", Err: errors.New("unplugged")}

func (*unplug) DialHook(next redis.DialHook) redis.DialHook { return next }

func (u *unplug) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if u.Load() {
			return errUnplugged
		}
		return next(ctx, cmd)
	}
}

func (u *unplug) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if !u.Load() {
			return next(ctx, cmds)
		}
		for _, cmd := range cmds {
			cmd.SetErr(errUnplugged)
		}
		return errUnplugged
	}
}

// openReplicas opens limiters of one new name. They use the shared client, except
// that those which may be cut off connect for themselves.
func openReplicas(t *testing.T, shared redis.UniversalClient, connect func() redis.UniversalClient, timeout time.Duration) limitertest.Open {
	name := rand.Text()
	return func(c limitertest.Config) (limitertest.Client, error) {
		client, off := shared, new(unplug)
		opts := []distributed.Option{distributed.WithTimeout(timeout), distributed.WithObserver(c.Observer)}
		if c.Lease > 0 {
			client, opts = connect(), append(opts, distributed.WithLease(c.Lease))
			client.AddHook(off)
			t.Cleanup(func() { client.Close() })
		}
		l, err := distributed.New(client, name, c.Policy, opts...)
		return limitertest.Client{Managed: l, SetOnline: func(online bool) { off.Store(!online) }}, err
	}
}

// anotherClient returns a new client of the miniredis behind first.
func anotherClient(first *redis.Client) *redis.Client {
	o := first.Options()
	return redis.NewClient(&redis.Options{
		Addr: o.Addr, Dialer: o.Dialer, PoolSize: o.PoolSize, PipelinePoolSize: o.PoolSize, ConnMaxIdleTime: o.ConnMaxIdleTime,
		MaintNotificationsConfig: o.MaintNotificationsConfig,
	})
}

// busyMachine is a timeout that keeps a slow test from looking like an outage.
const busyMachine = 20 * time.Second

// Apart, since go-redis pools timers, and those of simulated time must not meet real ones.
func TestConformanceOnMiniredis(t *testing.T) {
	redistest.Apart(t, func(t *testing.T) {
		limitertest.Conformance(t, limitertest.Harness{NewStore: func(t *testing.T) limitertest.Open {
			shared := limitertest.Redis(t)
			return openReplicas(t, shared, func() redis.UniversalClient { return anotherClient(shared) }, 250*time.Millisecond)
		}})
	})
}

func TestConformanceOnServers(t *testing.T) {
	server, cluster := redistest.NewServer(t), redistest.NewCluster(t)
	var both sync.WaitGroup
	for name, connect := range map[string]func() redis.UniversalClient{
		"Redis":   func() redis.UniversalClient { return server.Client() },
		"Cluster": func() redis.UniversalClient { return cluster.Client() },
	} {
		shared := connect()
		h := limitertest.Harness{RealTime: true, Sharded: name == "Cluster", NewStore: func(t *testing.T) limitertest.Open {
			return openReplicas(t, shared, connect, busyMachine)
		}}
		both.Go(func() { t.Run(name, func(t *testing.T) { limitertest.Conformance(t, h) }) })
		if os.Getenv("CI") != "" { // where the race detector leaves time for only one
			both.Wait()
		}
	}
	both.Wait()
}
