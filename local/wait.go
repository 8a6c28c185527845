package local

import (
	"context"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

// waiter is a call in Acquire. It stands in its own key's line throughout. At
// the head of that, it also stands in the line of a wider rule that holds it up.
type waiter struct {
	ready chan struct{} // receives once the result is set

	// Guarded by the limiter's lock.
	ctx    context.Context
	policy backend.Policy
	claims core.Claims
	n      int64
	args   []limiter.Arg
	ticket int64
	gates  []*table.Cell[gate] // of each claim
	wider  *table.Cell[gate]
	links  [widerRule + 1]links
	timer  *time.Timer
	done   bool
	next   *waiter // in the ring of finished ones
	permit limiter.Permit
	err    error
}

// newWaiter returns a waiter with room for one claim, in one allocation.
func newWaiter() *waiter {
	w := new(struct {
		waiter
		claim [1]core.Claim
		gate  [1]*gateCell
	})
	w.ready, w.claims, w.gates = make(chan struct{}, 1), w.claim[:0], w.gate[:0]
	return &w.waiter
}

func (l *Limiter) wait(ctx context.Context, pol backend.Policy, claims core.Claims, n int64, args []limiter.Arg,
) (limiter.Permit, error) {
	w, ok := l.spare.Get().(*waiter)
	if !ok {
		w = newWaiter()
	}
	w.ctx, w.policy, w.n = ctx, pol, n
	w.claims, w.args = append(w.claims[:0], claims...), append(w.args[:0], args...)
	l.mu.Lock()
	w.done = false // until here, a timer from its last use leaves it alone
	l.enterLocked(w)
	queued := !w.done
	l.unlock()

	if queued {
		defer l.observers.Queued()()
	}
	if ctx.Done() == nil {
		<-w.ready
	} else {
		select {
		case <-w.ready:
		case <-ctx.Done():
			l.mu.Lock()
			if !w.done { // or else the grant came first, and the caller owns it
				l.lookLocked(w)
				l.serveLocked()
			}
			l.unlock()
			<-w.ready
		}
	}
	p, err := w.permit, w.err
	if err == nil {
		l.observers.Held(w.claims, 1)
	}
	l.spare.Put(w)
	return p, err
}

func (l *Limiter) enterLocked(w *waiter) {
	l.tickets++
	w.ticket = l.tickets
	if !l.placeLocked(w) {
		return
	}
	own := &w.gates[0].Value
	own.insert(w)
	if _, deadline := w.ctx.Deadline(); own.head == w || deadline && w.policy.Rates || own.paused != 0 || own.length > l.maxWaiters {
		l.lookLocked(w)
	}
	if !w.done && own.length > l.maxWaiters {
		l.finishLocked(w, backend.Denial(w.claims, false), backend.ErrCrowded)
	}
	l.serveLocked()
}

// placeLocked puts w under the current policy and pins its gates, or else fails
// it. The gates exist before w looks at its rules, so a release that comes after
// that look finds them.
func (l *Limiter) placeLocked(w *waiter) bool {
	var err error
	if pol := l.policy.Load(); pol == nil || !w.policy.Using && pol.Plan != w.policy.Plan {
		w.claims, w.policy, err = l.resolve(context.Background(), w.claims[:0], core.ToCharge, w.claims[0].Key, w.n, w.args)
	}
	// The key's own gate is the same under any policy.
	l.unpinLocked(w, min(len(w.gates), 1))
	for i := len(w.gates); i < len(w.claims) && err == nil; i++ {
		c := l.gates.Must(w.claims[i].Rule.Line, w.claims[i].Key) // a full table refuses keys, not their waiters
		if !w.claims[i].Rule.Own() {
			c.Value.kind = widerRule
		}
		c.Value.pins++
		w.gates = append(w.gates, c)
	}
	if err != nil {
		l.finishLocked(w, limiter.Permit{}, err)
	}
	return err == nil
}

func (l *Limiter) unpinLocked(w *waiter, keep int) {
	l.standLocked(w, nil)
	for _, c := range w.gates[keep:] {
		c.Value.pins--
	}
	w.gates = w.gates[:keep]
}

// lookLocked grants w, fails it, or leaves it where the next change will reach it.
func (l *Limiter) lookLocked(w *waiter) {
	gates := l.accessLocked(w.claims, w)
	gates.gone = w.ctx.Err() != nil
	if r := w.policy.Plain; r != nil && r.Kind == algo.Slots && gates == (access{}) {
		switch p, outcome := l.takeSlots(r, w.claims[0].Key, w.n); {
		case outcome == admitted:
			next := w.links[ownKey].next
			if l.finishLocked(w, p, nil); next != nil && next.policy.Plain == r && core.Permit(p).Claim().Remaining == 0 {
				l.pending = l.pending[:len(l.pending)-1] // no use for it to look
			}
			return
		case outcome == denied && w.gates[0].Value.length <= l.maxWaiters: // a release will wake it
			return
		}
	}
	p, err := l.decide(w.policy, w.claims, gates)
	switch {
	case err != limiter.ErrLimited: //nolint:errorlint // never wrapped, and errors.Is is slow
	case gates.gone:
		p, err = backend.GaveUp(w.ctx, w.claims, false)
	case backend.Hopeless(w.ctx, w.claims):
		p, err = backend.TooLate(backend.Denial(w.claims, false))
	default:
		first, wait := w.claims.Blocker()
		if first == 0 {
			l.standLocked(w, nil)
		} else {
			l.standLocked(w, w.gates[first])
		}
		if wait > 0 && !w.claims[first].Queued {
			l.alarmLocked(w, core.Micros(wait))
		}
		return
	}
	l.finishLocked(w, p, err)
}

// standLocked moves w to the line of a wider rule, or to none.
func (l *Limiter) standLocked(w *waiter, c *gateCell) {
	if w.wider == c {
		return
	}
	if w.wider != nil {
		l.leaveLocked(w, w.wider)
	}
	if w.wider = c; c != nil {
		c.Value.insert(w)
	}
}

func (l *Limiter) leaveLocked(w *waiter, c *gateCell) {
	if c.Value.head == w {
		l.pending = append(l.pending, c)
	}
	c.Value.remove(w)
}

func (l *Limiter) alarmLocked(w *waiter, d time.Duration) {
	if w.timer != nil {
		w.timer.Reset(d)
		return
	}
	w.timer = time.AfterFunc(d, func() {
		l.mu.Lock()
		defer l.unlock()
		if !w.done {
			l.lookLocked(w)
			l.serveLocked()
		}
	})
}

func (l *Limiter) finishLocked(w *waiter, p limiter.Permit, err error) {
	// Pending lines are served last in, first out. So the key's next waiter
	// takes its place in a wider line before that line moves.
	l.standLocked(w, nil)
	if len(w.gates) > 0 {
		if own := w.gates[0]; own.Value.head == w || w.links[ownKey].prev != nil {
			l.leaveLocked(w, own)
		}
	}
	l.unpinLocked(w, 0)
	if w.timer != nil {
		w.timer.Stop()
	}
	w.ctx, w.done, w.permit, w.err = nil, true, p, err
	if last := l.finished; last == nil {
		w.next = w
	} else {
		w.next, last.next = last.next, w
	}
	l.finished = w
}

// unlock gives up the limiter's lock and only then wakes the waiters that were
// finished under it, in order, since that can take a system call.
func (l *Limiter) unlock() {
	last := l.finished
	l.finished = nil
	l.mu.Unlock()
	if last == nil {
		return
	}
	for w := last.next; w != last; {
		next := w.next
		w.ready <- struct{}{}
		w = next
	}
	last.ready <- struct{}{}
}

// serveLocked looks at the head of each line that has changed, until none has.
func (l *Limiter) serveLocked() {
	for len(l.pending) > 0 {
		last := len(l.pending) - 1
		w := l.pending[last].Value.head
		if l.pending = l.pending[:last]; w != nil {
			l.lookLocked(w)
		}
	}
}

// wake serves a line after room was made under one of its rules.
func (l *Limiter) wake(r *core.Rule, key string) {
	if c := l.gates.Find(r, key); c != nil {
		l.mu.Lock()
		if w := c.Value.head; w != nil {
			l.lookLocked(w)
			l.serveLocked()
		}
		l.unlock()
	}
}
