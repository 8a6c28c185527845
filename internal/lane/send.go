package lane

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/wire"
)

// sendLocked makes the round trip for b. It gives up the lock meanwhile.
func (ln *Lane) sendLocked(b *batch) {
	ops := make([]*wire.Op, 0, len(b.ops))
	for _, op := range b.ops {
		if !op.dropped {
			ops = append(ops, &op.Op)
		}
	}
	if len(ops) == 0 {
		b.endLocked(nil)
		return
	}
	// A probe may run on past its timeout, to learn the client's reason for failing.
	ctx, probe := b.ctx, b.ops[0].Priority == Probe
	if probe {
		ctx = context.Background()
	}
	ln.excuseLocked(b)
	b.sent, ln.size = true, len(ops)
	b.trip.Add(1)
	ln.flying, ln.load = append(ln.flying, b), ln.load+b.weight
	work := time.Duration(ln.load) * timePerWeight
	ln.hireLocked()
	ln.mu.Unlock()

	start := time.Now()
	err := ln.exchange(ctx, ln.Sender.Calls(ctx, ops))
	took := time.Since(start)
	b.trip.Done()

	ln.mu.Lock()
	if probe && IsOutage(err) && ln.Outage() != nil {
		ln.outage.Store(new(err))
	}
	if b.ended {
		return
	}
	ln.removeLocked(b)
	tripped := false
	if IsOutage(err) {
		tripped = ln.failLocked(err)
	} else {
		first := ln.answered.IsZero()
		ln.answered, ln.failures, ln.stalls = start.Add(took), 0, 0
		if distance := max(took-work, 0); first {
			ln.latency = distance
		} else {
			ln.latency = min(distance, ln.latency+distance/256)
		}
	}
	b.endLocked(nil)
	ln.reportLocked(len(ops), took, err, tripped)
}

// exchange runs calls and gives every operation a reply or an error. It returns
// nil if any call was answered.
func (ln *Lane) exchange(ctx context.Context, calls []*wire.Call) error {
	ln.process(ctx, calls)
	var uncached []*wire.Call
	for _, c := range calls {
		if redis.HasErrorPrefix(c.Err(), "NOSCRIPT") && ctx.Err() == nil {
			c.WithSource(ctx)
			uncached = append(uncached, c)
		}
	}
	ln.process(ctx, uncached)

	var failed error
	answered := false
	for _, c := range calls {
		if err := c.Finish(); err != nil {
			if needsPassword(err) {
				ln.locked.Store(true)
			}
			failed = classify(err)
			for _, op := range c.Ops {
				op.Err = failed
			}
		} else {
			answered = true
			ln.OnReply(c)
		}
	}
	if answered {
		return nil
	}
	return failed
}

// lockedOut returns the refusal of a server that still wants a password. Such a server
// hangs up on any command of over ten arguments, which would pass for an outage.
func (ln *Lane) lockedOut(ctx context.Context) error {
	if !ln.locked.Load() {
		return nil
	}
	err := ln.Client.Ping(ctx).Err()
	if redis.IsAuthError(err) {
		return err
	}
	ln.locked.Store(false)
	return nil
}

// process leaves each call with its reply or its error.
func (ln *Lane) process(ctx context.Context, calls []*wire.Call) {
	if len(calls) == 0 {
		return
	}
	err := ln.lockedOut(ctx)
	switch {
	case err != nil:
	case len(calls) == 1:
		err = ln.Client.Process(ctx, calls[0])
	default:
		pipe := ln.Client.Pipeline()
		for _, c := range calls {
			_ = pipe.Process(ctx, c) // only queues
		}
		_, err = pipe.Exec(ctx)
	}
	for _, c := range calls {
		if err != nil && c.Err() == nil && c.Val() == nil { // as when a hook refuses
			c.SetErr(err)
		}
	}
}

func (b *batch) endLocked(err error) {
	b.ended, b.err = true, err
	b.cancel()
	close(b.done)
}

// excuseLocked does not count against Redis the time for which an unsent batch has
// stood behind others that were being answered. A crowd of callers is no outage.
func (ln *Lane) excuseLocked(b *batch) {
	if !b.sent && ln.answered.After(b.since) {
		b.since = ln.answered
	}
}

func (ln *Lane) removeLocked(b *batch) {
	list := &ln.queue
	if b.sent {
		list, ln.load = &ln.flying, ln.load-b.weight
	}
	*list = slices.DeleteFunc(*list, func(other *batch) bool { return other == b })
}

// expire ends the batches whose first caller has waited for the whole timeout. The
// worker of one in flight stays with the client, and another takes over.
func (ln *Lane) expire() {
	// A timer jumps the run queue, and a reply does not. If that queue is long, it
	// is this process that has stalled, and Redis gets more time.
	start := time.Now()
	runtime.Gosched()
	stalled := time.Since(start) > ln.Timeout/4

	ln.mu.Lock()
	defer ln.mu.Unlock()
	if stalled && ln.stalls < maxStalls {
		ln.stalls++
		for _, b := range slices.Concat(ln.flying, ln.queue) {
			b.since = time.Now()
		}
	}
	for ln.watching {
		all := slices.Concat(ln.flying, ln.queue)
		if ln.watching = len(all) > 0; !ln.watching {
			return
		}
		for _, b := range all {
			ln.excuseLocked(b)
		}
		b := slices.MinFunc(all, func(a, b *batch) int { return a.since.Compare(b.since) })
		if left := ln.Timeout - time.Since(b.since); left > 0 {
			time.AfterFunc(left, ln.expire)
			return
		}
		err := Silence(ln.Timeout)
		ln.removeLocked(b)
		tripped := !ln.answered.After(b.since) && ln.failLocked(err)
		b.endLocked(err)
		ln.hireLocked()
		ln.reportLocked(len(b.ops), ln.Timeout, err, tripped)
	}
}

// reportLocked gives up the lock to tell the limiter of a round trip.
func (ln *Lane) reportLocked(ops int, took time.Duration, err error, tripped bool) {
	if ln.OnTrip == nil && !tripped {
		return
	}
	ln.mu.Unlock()
	defer ln.mu.Lock()
	if ln.OnTrip != nil {
		ln.OnTrip(ops, took, err)
	}
	if tripped {
		ln.OnDown(ln, err)
	}
}
