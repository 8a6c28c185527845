package store

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/limiter/limiter/internal/wire"
)

const (
	maxStalls = 3
	// crowd is so many batches that their callers alone can stall this process.
	crowd = 64
)

// trip is a round trip with some batches.
type trip struct {
	returned sync.WaitGroup // until the client has

	// Guarded by the batcher's lock.
	batches  []*batch
	requests []wire.Request
	weight   int
	sent     time.Time
	cancel   context.CancelFunc
	ended    bool
	room     [1]*batch
}

// sender is what a worker keeps from one round trip to the next.
type sender struct {
	ctx    context.Context
	cancel context.CancelFunc
}

// nextLocked returns the class whose batch goes next. Some class has one.
func (b *batcher) nextLocked() Class {
	if len(b.queues[Urgent]) > 0 {
		return Urgent
	}
	for len(b.queues[turns[b.turn]]) == 0 {
		b.turn = (b.turn + 1) % len(turns)
	}
	class := turns[b.turn]
	b.turn = (b.turn + 1) % len(turns)
	return class
}

// boardLocked takes batches off the queues for one round trip.
func (b *batcher) boardLocked(now time.Time) *trip {
	t := &trip{sent: now}
	t.batches = t.room[:0]
	most := b.tripWeight()
	for b.queued > 0 {
		class := b.nextLocked()
		if next := b.queues[class][0]; t.weight > 0 && t.weight+next.weight > most {
			b.turn = (b.turn + len(turns) - int(min(class, 1))) % len(turns) // it keeps its turn
			break
		}
		next := b.popLocked(class)
		if waited := now.Sub(next.since); class == Try && b.queued >= maxInFlight && waited > max(b.timeout-2*b.latency, b.timeout/2) && b.answered.After(next.since) {
			next.endLocked(errBacklog) // its reply would come too late, and leave its outcome unknown
			continue
		}
		if class >= Wait {
			next.since = now
		}
		next.trip, b.size = t, len(next.requests)
		t.batches, t.weight = append(t.batches, next), t.weight+next.weight
		if t.requests == nil && !slices.ContainsFunc(next.requests, dropped) {
			t.requests = slices.Clip(next.requests)
			continue
		}
		for _, r := range next.requests {
			if !dropped(r) {
				t.requests = append(t.requests, r)
			}
		}
	}
	return t
}

func dropped(r wire.Request) bool { return r.Head().Dropped }

// sendLocked makes a round trip. It gives up the lock meanwhile.
func (b *batcher) sendLocked(s *sender) {
	start := time.Now()
	t := b.boardLocked(start)
	if len(t.requests) == 0 {
		t.endLocked(nil)
		return
	}
	if s.ctx == nil || s.ctx.Err() != nil {
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	t.cancel = s.cancel
	t.returned.Add(1)
	if len(b.inFlight) == 0 {
		b.resume(start)
	}
	b.inFlight, b.load = append(b.inFlight, t), b.load+t.weight
	load := b.load
	b.startWorkerLocked()
	b.mu.Unlock()

	err := b.server.exchange(s.ctx, t.requests)
	took := time.Since(start)
	t.returned.Done()

	b.mu.Lock()
	b.diagnoseLocked(err)
	if !isOutage(err) && took <= b.timeout {
		b.measure(start, took, load, len(b.inFlight))
		b.failures, b.stalls = 0, 0
	}
	if !t.ended {
		b.landLocked(t, took, err, isOutage(err), nil)
	}
}

func (t *trip) endLocked(err error) {
	t.ended = true
	for _, b := range t.batches {
		b.endLocked(err)
	}
}

// landLocked ends a round trip, with replies unless its callers are to get a failure. It
// gives up the lock to tell the server.
func (b *batcher) landLocked(t *trip, took time.Duration, err error, counts bool, failure error) {
	b.inFlight, b.load = slices.DeleteFunc(b.inFlight, func(other *trip) bool { return other == t }), b.load-t.weight
	if counts {
		b.failLocked(err)
	}
	reports := b.server.report(t.requests, took, err)
	t.endLocked(failure)
	b.mu.Unlock()
	defer b.mu.Lock()
	for _, report := range reports {
		report()
	}
	if isOutage(err) {
		b.server.troubled(b)
	}
}

// expire ends what has waited for the whole timeout. The worker of a round trip stays with
// the client, and another takes over.
func (b *batcher) expire() {
	// A timer jumps the run queue, and a reply does not. If that queue is long, it
	// is this process that has stalled, and Redis gets more time.
	start := time.Now()
	runtime.Gosched()
	lag := time.Since(start)

	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.stalls >= maxStalls:
	case lag > b.timeout/4:
		b.restartClocksLocked(Urgent)
	case lag > b.timeout/16 && len(b.queues[Wait]) > crowd: // among which a worker can starve for much longer
		b.restartClocksLocked(Wait)
	}
	for b.expireOneLocked() {
		b.startWorkerLocked()
	}
}

// restartClocksLocked allows for a stall, for the round trips and for the classes from first on.
func (b *batcher) restartClocksLocked(first Class) {
	b.stalls++
	now := time.Now()
	for _, queue := range b.queues[first:] {
		for _, waiting := range queue {
			waiting.since = now
		}
	}
	for _, t := range b.inFlight {
		t.sent = now
		for _, sent := range t.batches {
			if sent.class >= first {
				sent.since = now
			}
		}
	}
}

// expireOneLocked ends one thing whose time is up. If there is none, it sets the timer for
// the next and returns false.
func (b *batcher) expireOneLocked() bool {
	now, next := time.Now(), time.Duration(0)
	due := func(since time.Time) bool {
		left := b.timeout - now.Sub(since)
		if left > 0 && (next == 0 || left < next) {
			next = left
		}
		return left <= 0
	}
	for _, t := range b.inFlight {
		if due(t.sent) {
			t.cancel()
			err := b.silenceLocked()
			b.landLocked(t, b.timeout, err, isOutage(err) && !b.answered.After(t.sent), err)
			return true
		}
		for _, sent := range t.batches {
			if !sent.ended && due(sent.since) {
				sent.endLocked(b.silenceLocked())
			}
		}
	}
	for class, queue := range b.queues {
		// A crowd of callers is no outage: those who can wait do so while Redis answers others.
		if len(queue) == 0 || Class(class) >= Wait && !due(b.answered) || !due(queue[0].since) {
			continue
		}
		if first := b.popLocked(Class(class)); b.answered.After(first.since) {
			first.endLocked(errBacklog)
		} else {
			first.endLocked(b.silenceLocked())
		}
		return true
	}
	if b.watching = next > 0; b.watching {
		time.AfterFunc(next, b.expire)
	}
	return false
}
