package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/wire"
)

// Class says how a request is scheduled, and from when its timeout counts.
type Class uint8

// The classes. Urgent requests go first, and the others take turns.
const (
	Urgent     Class = iota // releases, beats and woken waiters; timed from when it is submitted
	Try                     // calls that do not wait; likewise, and refused if the backlog is too long
	Wait                    // calls that may wait; timed from when it is sent
	Renewal                 // likewise, and has every other turn
	Background              // likewise
	classes
)

var turns = [...]Class{Renewal, Try, Renewal, Wait, Renewal, Background}

const (
	// MaxBacklog is how many requests of class Try may wait to be sent to one server.
	MaxBacklog = 32_768

	// A near server gets one round trip at a time, or two once the next batch is large. A far
	// one gets more, so that a caller does not wait out another's before its own. The most is
	// the size of go-redis's pool for pipelines.
	firstInFlight, maxInFlight = 4, 10
	largeBatch                 = 48 // requests

	maxRequests = 1024 // in a batch
)

// server is where a batcher sends its requests.
type server interface {
	// exchange makes one round trip, and gives every request a reply or an error. It
	// returns nil if any was answered.
	exchange(ctx context.Context, requests []wire.Request) error
	// report is told of each round trip that ends, before the callers have their requests
	// back. It returns what is to be called with no lock held.
	report(requests []wire.Request, took time.Duration, err error) []func()
	// troubled is called when a round trip has failed.
	troubled(b *batcher)
	// warmUp opens connections.
	warmUp(b *batcher)
	spawn(func())
}

// batcher carries requests to one server. Whatever queues up during a round trip leaves
// together in the next, so a lone caller never waits for a batch to fill. Callers only
// ever wait on a channel, so they can leave on time whatever the client's own timeouts are.
type batcher struct {
	server server
	breaker
	work chan struct{} // wakes an idle worker

	mu sync.Mutex
	gauge
	queues   [classes][]*batch
	queued   int // batches
	backlog  int // requests of class Try
	turn     int
	inFlight []*trip // sent and not yet timed out
	load     int     // their weight
	starting int     // workers on their way to the queues
	idle     int     // workers waiting for work
	size     int     // of the last batch
	stalls   int     // of this process that have been allowed for, since the last answer
	watching bool    // a timer is set, for the first timeout or sooner
	closed   bool
	warmth   atomic.Int32
}

// On a slow link, a new connection's handshake alone can take longer than the timeout. There
// a batcher keeps to the connections that it has until others have been opened for it.
const (
	cold = iota
	warming
	warm
)

func newBatcher(s server, timeout time.Duration) *batcher {
	return &batcher{server: s, gauge: newGauge(timeout), work: make(chan struct{}, maxInFlight)}
}

// batch is requests of one class, no more than one script should run.
type batch struct {
	done chan struct{} // closed when the callers can go on
	err  error         // set before that, if there are no replies

	// Guarded by the batcher's lock.
	class    Class
	requests []wire.Request
	weight   int
	since    time.Time // from when its timeout counts
	trip     *trip     // once it is sent
	ended    bool
}

func (b *batch) endLocked(err error) {
	if !b.ended {
		b.ended, b.err = true, err
		close(b.done)
	}
}

// Pending is a request on its way.
type Pending struct {
	batcher *batcher
	batch   *batch // nil if it was refused
	head    *wire.Header
	refusal error
}

func (b *batcher) submit(class Class, r wire.Request) Pending {
	p := Pending{batcher: b, head: r.Head(), refusal: b.outage()}
	p.head.Rearm()
	if p.refusal != nil {
		return p
	}
	weight := r.Weight()
	b.mu.Lock()
	defer b.mu.Unlock()
	if class == Try {
		if b.backlog >= MaxBacklog {
			p.refusal = errBacklog
			return p
		}
		b.backlog++
	}
	if queue := b.queues[class]; len(queue) > 0 {
		p.batch = queue[len(queue)-1]
	}
	switch last := p.batch; {
	case last != nil && last.weight+weight <= wire.MaxWeight:
	case last != nil && len(last.requests) < maxRequests && wire.Repeats(r, last.requests[len(last.requests)-1]):
		weight = 0
	default:
		p.batch = b.openLocked(class)
	}
	p.batch.requests, p.batch.weight = append(p.batch.requests, r), p.batch.weight+weight
	if len(p.batch.requests) == largeBatch {
		b.startWorkerLocked()
	}
	return p
}

// submitTogether has requests make one round trip, and so run in their order.
func (b *batcher) submitTogether(requests []wire.Request) Pending {
	p := Pending{batcher: b, refusal: b.outage()}
	if p.refusal != nil {
		return p
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p.batch = b.openLocked(Wait)
	p.batch.requests = requests
	for _, r := range requests {
		r.Head().Rearm()
		p.batch.weight += r.Weight()
	}
	return p
}

func (b *batcher) openLocked(class Class) *batch {
	next := &batch{class: class, done: make(chan struct{}), since: time.Now(), requests: make([]wire.Request, 0, b.size)}
	if !b.watching {
		b.watching = true
		time.AfterFunc(b.timeout, b.expire)
	}
	b.queues[class], b.queued = append(b.queues[class], next), b.queued+1
	b.startWorkerLocked()
	return next
}

// popLocked takes the oldest batch of a class off its queue.
func (b *batcher) popLocked(class Class) *batch {
	queue := b.queues[class]
	first := queue[0]
	if len(queue) <= 8 {
		b.queues[class] = slices.Delete(queue, 0, 1)
	} else {
		queue[0], b.queues[class] = nil, queue[1:]
	}
	b.queued--
	if class == Try {
		b.backlog -= len(first.requests)
	}
	return first
}

// Wait returns nil if the request was answered, or else ctx's error or the failure.
func (p Pending) Wait(ctx context.Context) error {
	if p.batch == nil {
		return p.refusal
	}
	if done := ctx.Done(); done == nil {
		<-p.batch.done
	} else {
		select {
		case <-p.batch.done:
		case <-done:
			p.batcher.mu.Lock()
			defer p.batcher.mu.Unlock()
			if p.batch.trip == nil {
				p.head.Dropped = true
			}
			return ended(ctx)
		}
	}
	if p.batch.err != nil {
		return p.batch.err
	}
	return p.head.Err
}

// ended returns the error of a context that has ended. That of Link.Within is a failure.
func ended(ctx context.Context) error {
	if cause, ok := context.Cause(ctx).(*failure); ok { //nolint:errorlint // not one that a caller's own cause wraps
		return cause
	}
	return ctx.Err()
}

// Unknown reports whether the request may have run, or may yet, although Wait returned err.
func (p Pending) Unknown(err error) bool {
	if p.batch == nil || !ambiguous(err) {
		return false
	}
	p.batcher.mu.Lock()
	defer p.batcher.mu.Unlock()
	return p.batch.trip != nil && !p.head.Dropped
}

// Settle waits until the client has given up on a request whose outcome is unknown, or has
// had its reply after all, which it reports. The request can then be read.
func (p Pending) Settle() (answered bool) {
	p.batch.trip.returned.Wait()
	return p.head.Err == nil
}

func (b *batcher) hasRoomLocked() bool {
	// More round trips mean smaller batches, which cost the server more for each call.
	most := tripsFor(b.distance)
	for class, queue := range b.queues {
		if len(queue) > 1 || len(queue) == 1 && Class(class) == Renewal {
			most = max(tripsFor(b.latency), most, 2)
		} else if len(queue) == 1 && len(queue[0].requests) >= largeBatch {
			most = max(most, 2)
		}
	}
	if b.answered.IsZero() { // it may be far, and the first beat is under way too
		most = firstInFlight
	} else if b.latency > b.timeout/5 && b.warmth.Load() != warm {
		// Warming up takes any idle connection too, so it waits until there is none.
		most = max(b.opened, 1)
		if len(b.inFlight) >= most && b.queued > 0 && b.warmth.CompareAndSwap(cold, warming) {
			b.server.spawn(b.warmUp)
		}
	}
	return len(b.inFlight)+b.starting < most && b.load < b.window
}

func (b *batcher) warmUp() {
	b.server.warmUp(b)
	b.warmth.Store(warm)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.startWorkerLocked()
}

func (b *batcher) startWorkerLocked() {
	if b.queued <= b.starting || !b.hasRoomLocked() {
		return
	}
	b.starting++
	if b.idle > 0 && !b.closed {
		b.idle--
		b.work <- struct{}{}
	} else {
		b.server.spawn(b.worker)
	}
}

// worker sends batches. Workers stay, because go-redis needs a deep stack and a new
// goroutine would have to grow one for every call.
func (b *batcher) worker() {
	var s sender
	for started := true; started; _, started = <-b.work {
		b.mu.Lock()
		b.starting--
		for b.queued > 0 && b.hasRoomLocked() {
			b.sendLocked(&s)
		}
		leave := b.closed || b.idle+b.starting >= maxInFlight
		if !leave {
			b.idle++
		}
		b.mu.Unlock()
		if leave {
			return
		}
	}
}

// close lets the workers go. The batcher still carries requests.
func (b *batcher) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.closed {
		b.closed = true
		close(b.work)
	}
}
