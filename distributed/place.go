package distributed

import (
	"context"
	"hash/fnv"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

// leaveGrace is how long past its context a waiter stays to see its place given
// up, so that the caller's next call does not queue behind it.
const leaveGrace = 10 * time.Millisecond

// label returns w's labels. That of its own line speaks for all its claims, and
// that of a wider line for the claims in it.
func (l *Limiter) label(w *waiter) []string {
	if w.heir.shape != "" {
		return []string{w.id + " " + w.heir.shape + " " + strconv.FormatInt(w.claims[0].Cost, 10)}
	}
	labels, end := make([]string, len(w.claims)), len(w.claims)
	for i := end - 1; i >= 0; i-- {
		if !w.claims.Opens(i) {
			continue
		}
		shape := fnv.New64a()
		if i == 0 && l.spans(w.claims) {
			shape.Write([]byte(w.id)) // like no other, since no script sees all its claims
		} else if i == 0 {
			end = len(w.claims)
		}
		var text, costs []byte
		for _, c := range w.claims[i:end] {
			text = strconv.AppendInt(append(text, c.Rule.ID...), c.Rule.Capacity, 10)
			text = append(strconv.AppendInt(append(text, ':'), int64(len(c.Key)), 10), c.Key...)
			costs = append(strconv.AppendInt(costs, c.Cost, 10), ',')
		}
		shape.Write(text)
		labels[i], end = w.id+" "+strconv.FormatUint(shape.Sum64(), 36)+" "+string(costs[:len(costs)-1]), i
	}
	return labels
}

// standing returns the labels of the lines that w stands in.
func (w *waiter) standing() []string {
	labels := make([]string, len(w.labels))
	labels[0], labels[w.wider] = w.labels[0], w.labels[w.wider]
	return labels
}

// leaving returns the request that gives up w's places, and any slots that it was given.
func (w *waiter) leaving() wire.Request {
	req := wire.Request{Labels: w.standing(), Flag: true}
	if w.heir.shape != "" {
		req.Text = w.id
	}
	return req
}

// widerLine returns the claim in whose line w should stand, given its blocker. A
// waiter that only queues behind its own key's takes its place in a wider line
// early, or later callers there would pass it during the round trip that it needs
// once its turn comes. If it gets to the head there first, it steps out again.
func (w *waiter) widerLine(blocker int) int {
	short := slices.ContainsFunc(w.claims, func(c core.Claim) bool { return c.Short && c.Rule.Own() })
	if wider := w.queued &^ 1; blocker == 0 && !short && wider != 0 {
		return bits.TrailingZeros32(wider)
	}
	return blocker
}

// stand moves w to the wider line that claim first opens, or to none if that is 0.
// It reports whether w must look again to get there.
func (l *Limiter) stand(ctx context.Context, w *waiter, first int) bool {
	if first == w.wider {
		return false
	}
	if w.wider != 0 {
		labels := w.standing()
		labels[0] = ""
		l.release(ctx, wire.Request{Labels: labels, Flag: true}, w.claims)
	}
	w.wider = first
	return first != 0
}

// heard takes in the reply to a look.
func (l *Limiter) heard(w *waiter, reply *wire.Reply) {
	w.due, w.queued, w.listed = reply.Due, reply.Queued, reply.Verdict != wire.OK || l.spans(w.claims)
	if w.ticket == 0 && reply.Ticket != 0 {
		l.waiters.number(w, reply.Ticket)
	}
	// A failover can bring back a waiter that has left, and only its replica can
	// tell. One that is seen just once may merely have been leaving.
	if head := reply.Ours; head.Label != "" && head == w.behind {
		if id, _, _ := strings.Cut(head.Label, " "); id == w.id || !l.waiters.knows(id) {
			l.releaseLater(wire.Request{Labels: []string{head.Label}, Flag: true}, w.claims[head.Claim:][:1])
		}
	}
	w.behind = reply.Ours
	l.waiters.noteHeard(w)
	w.heir.answered(reply.Rejoined)
	// If Redis had forgotten w, it has forgotten those behind it. If w missed the
	// news of its slots, so may they.
	if w.relay = reply.Rejoined && (reply.Verdict != wire.OK || w.heir.gift.Load() == nil); w.relay {
		l.waiters.wakeNext(w)
	}
}

// unheard numbers a waiter that Redis cannot, so that it keeps its turn later.
func (l *Limiter) unheard(w *waiter) {
	l.waiters.noteUnheard(w)
	if w.due = 0; w.ticket == 0 {
		l.waiters.number(w, l.serverNow())
	}
}

// mayStand notes a look that ended in err, if it may have put w in line or may yet.
func (w *waiter) mayStand(op *lane.Op, err error) {
	if w == nil {
		return
	}
	if w.listed = w.listed || err == nil; op.Unknown(err) {
		w.listed, w.pending = true, append(w.pending, op)
	}
}

// leave takes w out of every line.
func (l *Limiter) leave(ctx context.Context, w *waiter, granted bool) {
	defer l.waiters.exit(w, !granted || w.relay || !l.waiters.subscribed.Load())
	if !w.listed {
		return
	}
	req := w.leaving()
	if len(w.pending) > 0 { // Redis is slow or away, and the caller must not wait for it again
		l.releaseLater(req, w.claims)
		l.workers.Go(func() {
			for _, op := range w.pending {
				op.Settle()
			}
			req.Labels = w.labels
			l.release(context.Background(), req, w.claims)
		})
		return
	}
	grace, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		sleep(grace, leaveGrace, nil)
		cancel()
	})()
	l.release(grace, req, w.claims)
}
