package waiting

import (
	"cmp"
	"context"
	"time"

	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/remote"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

// leaveGrace is how long past its context a waiter stays to see its place given up, so that
// the caller's next call does not queue behind it.
const leaveGrace = 10 * time.Millisecond

// leftover is an entry that a waiter no longer uses, with any lease that it has been granted.
type leftover struct {
	remote.Held
	unknown []store.Pending // requests that may yet put it in Redis
}

// retireLocked makes a leftover of w's entry, if Redis may have that.
func (r *Room) retireLocked(w *waiter) {
	if !w.listed {
		delete(r.byID, w.entry.ID)
		return
	}
	h := remote.Held{Claims: w.asked, Waiter: w.entry}
	if wire.HandsOff(&w.call, w.asked) {
		h.Lease = w.entry.ID
	}
	w.leftovers, w.listed = append(w.leftovers, leftover{Held: h}), false
}

// leftByLocked returns what an attempt may have left in Redis. That has to be given up even if its
// entry has been retired meanwhile, since the attempt can have taken it to further queues.
func (w *waiter) leftByLocked(terms *wire.Terms, res *remote.Result) leftover {
	entry := terms.Waiter
	entry.Ticket = cmp.Or(entry.Ticket, res.Ticket)
	return leftover{remote.Held{Claims: w.asked, Lease: terms.Lease, N: terms.N, Waiter: entry}, res.Unknown}
}

// renameLocked gives w a new entry, with the same ticket.
func (r *Room) renameLocked(w *waiter) {
	ticket := w.entry.Ticket
	w.entry = wire.NewWaiter(r.NewID(), &w.call, w.asked, r.Link.Spans(w.asked))
	w.entry.Ticket, w.listed, w.handOff, r.byID[w.entry.ID] = ticket, false, wire.News{}, w
}

func (r *Room) takeLeftoversLocked(w *waiter) []leftover {
	left := w.leftovers
	for _, l := range left {
		delete(r.byID, l.Waiter.ID)
	}
	w.leftovers = nil
	return left
}

// clearWayLocked deals with this replica's own entries that a poll has found in w's way. It
// returns those whose waiters have gone. It wakes the waiters that come after w, since they
// may have missed a wake-up, and only the first of a group polls.
func (r *Room) clearWayLocked(w *waiter, ours []wire.Waiter) (stale []leftover) {
	for _, entry := range ours {
		if other := r.byID[entry.ID]; other == nil {
			stale = append(stale, leftover{Claims: w.asked, Waiter: entry})
		} else if other.state == inRedis && compare(w, other) < 0 {
			other.wakeLocked()
		}
	}
	return stale
}

// release gives leftovers up. It waits for that while ctx lasts, unless Redis has been slow
// to answer about one: that is given up again once the client has given up on the request.
func (r *Room) release(ctx context.Context, leftovers []leftover) {
	var sure []remote.Held
	for _, l := range leftovers {
		if len(l.unknown) == 0 {
			sure = append(sure, l.Held)
		} else {
			r.Remote.ReleaseAfter(l.Held, l.unknown)
		}
	}
	if len(sure) > 0 {
		r.Remote.Release(ctx, sure...)
	}
}

// leave gives up what a waiter that has ended still has in Redis.
func (r *Room) leave(w *waiter, leftovers []leftover) {
	if len(leftovers) == 0 {
		return
	}
	grace, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(w.ctx, func() {
		backend.Sleep(grace, leaveGrace, nil)
		cancel()
	})()
	if w.degraded || w.failures > 0 { // and its caller must not wait for Redis again
		cancel()
	}
	r.release(grace, leftovers)
}
