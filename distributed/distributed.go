// Package distributed enforces a policy across all the processes that share a
// Redis: a single node, Sentinel or Cluster, from Redis 6.2 on, or Valkey.
//
// Concurrent calls are merged into one script call. No call outlives its context
// or waits for Redis longer than the timeout, whatever the client's settings.
// While Redis is away, calls get [limiter.ErrUnavailable] unless [WithFallback]
// or [WithFailOpen] is given.
package distributed

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/table"
	"github.com/limiter/limiter/internal/wire"
)

const maxName = 256

// Limiter is one replica of a [limiter.Managed] whose state is in Redis. Make
// one with [New], and Close it when it is no longer needed.
type Limiter struct {
	config
	policy  atomic.Pointer[backend.Policy] // nil once closed
	name    string
	replica string // "host/pid/random"
	keys    wire.Keys
	clock   backend.Clock
	sweeper table.Sweeper

	router
	fleet   fleet
	epochs  epochs
	leases  leases
	waiters waiters
	upkeep  upkeep
	floods  floods
	outages outages
	shares  *shares // with WithFallback
	stocks  *stocks // with WithPrefetch

	life      context.Context // ends when Close begins
	end       context.CancelFunc
	closeOnce sync.Once
	patience  atomic.Pointer[time.Timer] // ends Close, unless Redis keeps answering
	loops     group                      // goroutines that end with life
	workers   group                      // goroutines that end when the client returns
}

var _ limiter.Managed = (*Limiter)(nil)

// New returns a replica of the limiter called name: all that have the same name
// on one Redis share a budget. It does not wait for Redis, and succeeds while
// Redis is away. The client stays the caller's to close, after the limiter.
func New(client redis.UniversalClient, name string, p limiter.Policy, opts ...Option) (*Limiter, error) {
	l, err := connect(client, name, p, opts)
	if err != nil {
		return nil, err
	}
	l.fleet.announced = true
	l.loops.Go(l.beatForever)
	if l.shares != nil {
		l.listen()
	}
	return l, nil
}

// connect returns a limiter that does not announce itself as a replica.
func connect(client redis.UniversalClient, name string, p limiter.Policy, opts []Option) (*Limiter, error) {
	plan, err := core.Policy(p).Plan()
	if err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(client); client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, core.Invalid("the Redis client is nil")
	}
	if _, ring := client.(interface{ SetAddrs(map[string]string) }); ring {
		return nil, core.Invalid("a redis.Ring moves a dead shard's keys to fresh counters: use one node, Sentinel or Cluster")
	}
	if name == "" || len(name) > maxName {
		return nil, core.Invalid("the name is %d bytes, and must be from 1 to %d", len(name), maxName)
	}
	host, _ := os.Hostname() // only for people to read
	l := &Limiter{
		name: name, keys: wire.NewKeys(name), clock: backend.NewClock(),
		replica: fmt.Sprintf("%s/%d/%s", url.QueryEscape(host), os.Getpid(), rand.Text()[:8]),
	}
	if err := l.configure(opts); err != nil {
		return nil, err
	}
	l.policy.Store(&backend.Policy{Plan: plan})
	l.life, l.end = context.WithCancel(context.Background())
	l.sweeper.Budget, l.sweeper.Now = l.maxMemory, l.clock.Now
	l.fleet.kick, l.upkeep.kick = make(chan struct{}, 1), make(chan struct{}, 1)
	l.epochs.needed.Store(plan.Slots)
	if l.fallback {
		l.shares = newShares(l)
	}
	if l.prefetch {
		l.stocks = newStocks(l)
	}
	l.cluster, _ = client.(cluster)
	l.route(&lane.Config{
		Client: client, Timeout: l.timeout, Go: l.workers.Go, OnReply: l.onReply, OnDown: l.onDown, OnTrip: l.onTrip(),
		Sender: wire.Sender{
			Keys: l.keys, Replica: l.replica, Lease: l.lease.Microseconds(), Cluster: l.cluster != nil,
			Trusted: l.epochs.trustedText,
		},
	})
	return l, nil
}

func (l *Limiter) onReply(c *wire.Call) {
	if timer := l.patience.Load(); timer != nil {
		timer.Reset(l.timeout)
	}
	l.notice(c.Epoch)
	l.waiters.tell(c.News)
	if l.shares != nil {
		l.shares.see(c.Ops)
	}
}

func (l *Limiter) onTrip() func(int, time.Duration, error) {
	if l.observers == nil {
		return nil
	}
	return func(ops int, took time.Duration, err error) {
		l.observers.Emit(limiter.Event{Kind: limiter.EventRoundTrip, N: int64(ops), Duration: took, Err: err})
	}
}

// Close implements [limiter.Managed]. Slots that are still held stay taken until
// they are released or their lease runs out, and their Lost channels close.
//
// Close returns nil, however often it is called. If Redis is silent it gives up
// after the timeout, and a goroutine stays until the client's own read fails.
func (l *Limiter) Close() error {
	l.closeOnce.Do(func() {
		l.policy.Store(nil)
		l.end()
		l.loseAll()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		l.patience.Store(time.AfterFunc(l.timeout, cancel))
		defer func() { l.patience.Swap(nil).Stop() }()
		l.loops.Wait(ctx)
		l.epochs.stop()
		l.stocks.returnAll(ctx)
		l.doChores(ctx)
		l.leaveFleet(ctx)
		l.sweeper.Stop()
		l.closeLanes()
		l.workers.Wait(ctx)
	})
	return nil
}
