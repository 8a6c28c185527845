// Package lane carries operations to one Redis server. Whatever queues up
// during a round trip leaves together in the next, so a lone caller never waits
// for a batch to fill. Callers only ever wait on a channel, so they can leave on
// time whatever the client's own timeouts are.
package lane

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/wire"
)

const (
	// Two batches in flight keep a near server busy. A far one gets more, so
	// that a caller does not wait out another's round trip before its own.
	minFlights, maxFlights = 2, 12
	latencyPerFlight       = 150 * time.Microsecond
	timePerWeight          = 5 * time.Microsecond

	maxStalls = 3
	maxOps    = 1024 // in a batch
)

// Config is what the lanes of one limiter share.
type Config struct {
	Client  redis.UniversalClient
	Sender  wire.Sender
	Timeout time.Duration
	Go      func(func()) // starts a goroutine

	// These are called with no lock held.
	OnReply func(*wire.Call)                           // before its callers go on
	OnTrip  func(ops int, took time.Duration, _ error) // may be nil
	OnDown  func(*Lane, error)
}

// Lane is the way to one server.
type Lane struct {
	*Config
	outage  atomic.Pointer[error] // set while the breaker is open
	mending atomic.Bool
	locked  atomic.Bool   // the server has asked for a password that the client lacks
	hire    chan struct{} // wakes an idle worker

	mu       sync.Mutex
	queue    []*batch
	flying   []*batch      // sent and not yet timed out
	load     int           // their weight
	hired    int           // workers on their way to the queue
	idle     int           // workers waiting on hire
	latency  time.Duration // near the shortest recent round trip, without the server's work
	size     int           // of the last batch
	answered time.Time     // the end of the last round trip that succeeded
	failures int           // in a row
	stalls   int           // of this process that have been allowed for, since the last answer
	watching bool          // a timer is set, for the first timeout or sooner
	closed   bool
}

// New returns a lane that is up.
func New(c *Config) *Lane { return &Lane{Config: c, hire: make(chan struct{}, maxFlights)} }

// Priority says whether an operation goes through while the breaker is open.
type Priority uint8

// The priorities.
const (
	Normal Priority = iota // never
	Chore                  // once the server answers again
	Probe                  // always
)

// Op is an operation on its way. Its Reply can be read once Wait has returned
// nil, or after Settle.
type Op struct {
	wire.Op
	Priority Priority

	lane    *Lane
	batch   *batch
	refused error
	dropped bool // guarded by the lane's lock
}

var spareOps = sync.Pool{New: func() any { return new(Op) }}

// NewOp returns an operation to fill in.
func NewOp() *Op { return spareOps.Get().(*Op) }

// Recycle ends the use of an op that was answered. With many callers the garbage
// collector would otherwise spend more time than the calls.
func (op *Op) Recycle() {
	op.Priority, op.lane, op.batch, op.Usage = Normal, nil, nil, nil
	spareOps.Put(op)
}

type batch struct {
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}  // closed when the callers can go on
	trip   sync.WaitGroup // until the client has returned
	err    error          // set before done is closed, if there are no replies

	// Guarded by the lane's lock.
	ops         []*Op
	weight      int
	since       time.Time // from when its timeout counts
	sent, ended bool
}

// Submit queues op. Every Submit is followed by a Wait.
func (ln *Lane) Submit(op *Op) {
	op.lane, op.batch, op.refused, op.Reply = ln, nil, nil, wire.Reply{}
	if err := ln.Outage(); err != nil && op.Priority != Probe && (op.Priority != Chore || !ln.TakesChores()) {
		op.refused = err
		return
	}
	weight := op.Weight()
	ln.mu.Lock()
	// Chores go first, or enough callers would keep leases from being renewed.
	end := len(ln.queue)
	if op.Priority == Chore {
		for end = 0; end < len(ln.queue) && ln.queue[end].ops[0].Priority == Chore; {
			end++
		}
	}
	var b *batch
	if end > 0 {
		b = ln.queue[end-1]
	}
	switch {
	case b != nil && b.weight+weight <= wire.MaxWeight:
	case b != nil && len(b.ops) < maxOps && op.Repeats(&b.ops[len(b.ops)-1].Op):
		weight = 0
	default:
		b = ln.openLocked(end)
	}
	b.ops, b.weight, op.batch = append(b.ops, op), b.weight+weight, b
	ln.mu.Unlock()
}

// openLocked puts a new batch at a place in the queue.
func (ln *Lane) openLocked(at int) *batch {
	b := &batch{done: make(chan struct{}), since: time.Now(), ops: make([]*Op, 0, ln.size)}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	if !ln.watching {
		ln.watching = true
		time.AfterFunc(ln.Timeout, ln.expire)
	}
	ln.queue = slices.Insert(ln.queue, at, b)
	ln.hireLocked()
	return b
}

// Wait returns nil if op was answered, or else ctx's error or the failure.
func (op *Op) Wait(ctx context.Context) error {
	b := op.batch
	if b == nil {
		return op.refused
	}
	if ctx.Done() == nil {
		<-b.done
	} else {
		select {
		case <-b.done:
		case <-ctx.Done():
			op.lane.mu.Lock()
			defer op.lane.mu.Unlock()
			op.dropped = !b.sent
			return ctx.Err()
		}
	}
	if b.err != nil {
		return b.err
	}
	return op.Err
}

// Unknown reports whether op may have run although Wait returned err.
func (op *Op) Unknown(err error) bool {
	if op.batch == nil || !Ambiguous(err) {
		return false
	}
	op.lane.mu.Lock()
	defer op.lane.mu.Unlock()
	return op.batch.sent && !op.dropped
}

// Settle waits until the client has given up on an op whose outcome is unknown,
// or has had its reply after all.
func (op *Op) Settle() { op.batch.trip.Wait() }

func (ln *Lane) hasRoomLocked() bool {
	least := minFlights
	if ln.Sender.Cluster { // where the other nodes' lanes overlap with this one
		least = 1
	}
	return len(ln.flying)+ln.hired < min(max(int(ln.latency/latencyPerFlight), least), maxFlights)
}

func (ln *Lane) hireLocked() {
	if len(ln.queue) <= ln.hired || !ln.hasRoomLocked() {
		return
	}
	if ln.hired++; ln.idle > 0 && !ln.closed {
		ln.idle--
		ln.hire <- struct{}{}
	} else {
		ln.Go(ln.work)
	}
}

// work sends batches. Workers stay, because go-redis needs a deep stack and a
// new goroutine would have to grow one for every call.
func (ln *Lane) work() {
	for hired := true; hired; _, hired = <-ln.hire {
		ln.mu.Lock()
		ln.hired--
		for len(ln.queue) > 0 && ln.hasRoomLocked() {
			b := ln.queue[0]
			ln.queue = append(ln.queue[:0], ln.queue[1:]...)
			ln.sendLocked(b)
		}
		leave := ln.closed || ln.idle+ln.hired >= maxFlights
		if !leave {
			ln.idle++
		}
		ln.mu.Unlock()
		if leave {
			return
		}
	}
}

// Close lets the workers go. The lane still carries operations.
func (ln *Lane) Close() {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	if !ln.closed {
		ln.closed = true
		close(ln.hire)
	}
}
