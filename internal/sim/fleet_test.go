package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
)

const (
	timeout  = 250 * time.Millisecond // the limiter's default
	lease    = 3 * time.Second
	poolSize = 12
)

// world is one run of a scenario.
type world struct {
	scenario
	history
	t       *testing.T
	random  *rand.Rand // for the goroutine that runs the faults
	server  *server
	live    []*replica
	all     []*replica
	steered time.Time // from when the operator's controls hold
}

// replica is one process of the fleet, with its callers.
type replica struct {
	*distributed.Limiter
	number int
	link   *link
	client *redis.Client

	stop    context.CancelFunc // ends the callers
	callers sync.WaitGroup

	mu     sync.Mutex
	frozen chan struct{} // if set, callers do nothing until it is closed
}

func (w *world) connect(number int, opts ...distributed.Option) *replica {
	r := &replica{number: number, stop: func() {}}
	r.link = &link{server: w.server, random: w.fork(), weather: weather{latency: w.latency}, conns: map[*conn]struct{}{}}
	options := &redis.Options{
		Addr: "127.0.0.1:0", Dialer: r.link.dial, PoolSize: poolSize, DisableIdentity: true,
		ReadBufferSize: 4 << 10, WriteBufferSize: 4 << 10, // thousands of connections come and go
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if w.onePool {
		options.PipelinePoolSize = -1
	}
	r.client = redis.NewClient(options)
	var err error
	r.Limiter, err = distributed.New(r.client, "sim", w.rate.policy(), append(opts, distributed.WithLease(lease))...)
	require.NoError(w.t, err)
	w.all = append(w.all, r)
	return r
}

// join starts a replica and its callers.
func (w *world) join() {
	number := len(w.all)
	opts := []distributed.Option{distributed.WithObserver(func(e limiter.Event) {
		if e.Kind == limiter.EventMode {
			w.note("replica %d: degraded %t %v", number, e.Degraded, e.Err)
		}
	})}
	if w.fallback {
		opts = append(opts, distributed.WithFallback(w.replicas))
	}
	r := w.connect(number, opts...)
	w.live = append(w.live, r)
	w.work(r)
}

// leave stops a replica's callers, and closes it.
func (w *world) leave(r *replica) {
	w.live = slices.DeleteFunc(w.live, func(other *replica) bool { return other == r })
	r.stop()
	r.callers.Wait()
	require.NoError(w.t, r.Close())
}

func (w *world) fork() *rand.Rand { return rand.New(rand.NewPCG(w.random.Uint64(), 0)) }

// end closes everything, and waits for the clients' own timers to run out.
func (w *world) end() {
	for _, r := range w.all {
		r.stop()
		r.callers.Wait()
		r.Close()
		r.client.Close()
		r.link.each((*conn).close)
	}
	w.server.Close()
	time.Sleep(time.Minute)
}

func (r *replica) String() string { return fmt.Sprint(r.number) }

// awake returns once the replica is not frozen.
func (r *replica) awake() {
	r.mu.Lock()
	frozen := r.frozen
	r.mu.Unlock()
	if frozen != nil {
		<-frozen
	}
}

func (r *replica) freeze(until chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.frozen = until
}
