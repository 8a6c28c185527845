package engine

import (
	"context"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
)

// Waiter is a call in Acquire. It goes through its queues from the narrowest, and stops
// at the first that has no room for it or has someone else to let go first. It is
// charged under all its rules at once, when none stops it.
//
// Its owner sets the exported fields, and may read them again once Ready has received.
type Waiter struct {
	Ctx    context.Context
	Key    string
	Args   []limiter.Arg
	Call   core.Call
	Claims core.Claims
	Ticket int64 // its place in the order of arrival, or 0 to be given one

	Ready  chan struct{}
	Permit limiter.Permit
	Err    error

	places   []place
	costs    []int64    // of its claims, before a grant raises any
	stop     int        // the place at which it has stopped
	slotsOf  *core.Plan // its plan, if all that it claims is some slots of one semaphore
	sentBack bool
	active   bool // from Join until it is finished or withdrawn
	timer    *time.Timer
	next     *Waiter // among the finished
}

// NewWaiter returns a waiter with room for one claim, in one allocation.
func NewWaiter() *Waiter {
	w := new(struct {
		Waiter
		claim [1]core.Claim
		place [1]place
		cost  [1]int64
	})
	w.Ready, w.Claims, w.places, w.costs = make(chan struct{}, 1), w.claim[:0], w.place[:0], w.cost[:0]
	return &w.Waiter
}

// pinLocked makes sure that w's queues exist before it looks at its rules, so that a
// release that comes after that look finds them.
func (qs *Queues) pinLocked(w *Waiter) {
	w.places, w.stop, w.sentBack = w.places[:0], 0, false
	w.noteCosts()
	for i := range w.Claims {
		c := &w.Claims[i]
		if w.Claims.Opens(i) {
			cell := qs.table.Must(c.Rule.Queue, c.Key) // a full table refuses keys, not their waiters
			cell.Value.pins++
			w.places = append(w.places, place{
				waiter: w, cell: cell, level: cell.Value.levelOf(w.Call.Priority), claims: w.Claims[i:w.Claims.QueueEnd(i)], first: i,
			})
		}
	}
}

func (w *Waiter) noteCosts() {
	w.costs, w.slotsOf = w.costs[:0], nil
	for i := range w.Claims {
		w.costs = append(w.costs, w.Claims[i].Cost)
	}
	if len(w.Claims) == 1 && w.Claims[0].HoldsSlots() {
		w.slotsOf = w.Call.Plan
	}
}

// amendLocked puts w under other rules that have the same queues. It keeps its places and turns.
func (w *Waiter) amendLocked(call core.Call, claims core.Claims) {
	count := func(sign int64) {
		for i := range w.places {
			if p := &w.places[i]; p.state != absent {
				p.count(sign)
			}
		}
	}
	count(-1)
	w.Call, w.Claims = call, claims
	w.noteCosts()
	i := 0
	for first, end := range claims.Queues() {
		w.places[i].claims, w.places[i].first = claims[first:end], first
		i++
	}
	count(1)
}

// unpinLocked takes w out of all its queues.
func (qs *Queues) unpinLocked(w *Waiter, granted bool) {
	for i := len(w.places) - 1; i >= 0; i-- {
		p := &w.places[i]
		qs.setLocked(p, absent, granted)
		p.cell.Value.pins--
	}
	w.places = w.places[:0]
	if w.timer != nil {
		w.timer.Stop()
	}
}

// setLocked changes a place's state. Passed says that its waiter has got past it.
func (qs *Queues) setLocked(p *place, s state, passed bool) {
	if passed {
		p.pass()
	}
	if p.state == s || p.state == behind && s == waiting {
		return
	}
	if p.state != absent {
		held, first := p.state == holding, p.level.waiting.first()
		p.leave(passed)
		if held || p.level.waiting.first() != first {
			qs.movedLocked(p.cell)
		}
	}
	if s != absent {
		p.enter(s)
	}
}

// oneSemaphore reports whether w and other each claim just some slots, of one semaphore.
func (w *Waiter) oneSemaphore(other *Waiter) bool {
	return w.slotsOf != nil && w.slotsOf == other.slotsOf
}

// sureToWaitLocked reports whether a newcomer's first attempt would only put it in line:
// it is behind a waiter for the same semaphore, which cannot tell it a time.
func (qs *Queues) sureToWaitLocked(w *Waiter) bool {
	p, q := &w.places[0], &w.places[0].cell.Value
	head := q.head()
	if head == nil || !w.oneSemaphore(head.waiter) || q.holder() != nil {
		return false
	}
	later := head.level.priority > w.Call.Priority || head.level == p.level && head.rank.before(p.rankOf())
	return later && w.Call.PausedUntil == 0 && !qs.degraded && q.pins <= qs.maxWaiters && w.Ctx.Err() == nil
}

// attemptLocked grants w, fails it, or leaves it where the next change will reach it.
func (qs *Queues) attemptLocked(w *Waiter, newcomer bool) {
	terms := Terms{Ahead: qs.aheadLocked(len(w.Claims)), Peek: w.Ctx.Err() != nil}
	for i := range w.places {
		p := &w.places[i]
		p.cell.Value.ahead(terms.Ahead[p.first:][:len(p.claims)], p, w.Claims, w.Call.Priority, newcomer)
	}
	p, err := qs.usage.Decide(w.Call, w.Claims, terms)
	if err != limiter.ErrLimited { //nolint:errorlint // never wrapped, and errors.Is is slow
		cell := w.places[0].cell
		qs.finishLocked(w, p, err)
		if next := cell.Value.head(); err == nil && next != nil && w.oneSemaphore(next.waiter) && w.Claims[0].Room <= 0 {
			cell.Value.moved = false // the last slot is gone, and its release will move the queue
		}
		return
	}
	qs.blameLocked(w.Claims, w.Call.Priority, w)
	switch {
	case terms.Peek:
		p, err = backend.GaveUp(w.Ctx, w.Claims, qs.degraded)
	case backend.Hopeless(w.Ctx, w.Claims):
		p, err = backend.TooLate(backend.Denial(w.Claims, qs.degraded))
	case newcomer && w.places[0].cell.Value.pins > qs.maxWaiters:
		p, err = backend.Denial(w.Claims, qs.degraded), backend.ErrCrowded
	default:
		qs.stopLocked(w)
		return
	}
	qs.finishLocked(w, p, err)
}

// stopLocked has a w that was refused wait at the queue that blocks it.
func (qs *Queues) stopLocked(w *Waiter) {
	first, _ := w.Claims.Stop()
	stop := 0
	for w.places[stop].first != first {
		stop++
	}
	w.sentBack, w.stop = w.sentBack || 0 < stop && stop < w.stop, stop
	keeps := w.Claims.KeepsPlaces(first, w.sentBack)
	for i := len(w.places) - 1; i >= 0; i-- {
		switch p := &w.places[i]; {
		case i == stop:
			qs.setLocked(p, waiting, false)
		case i < stop && (i == 0 || keeps):
			qs.setLocked(p, holding, true)
		default:
			qs.setLocked(p, absent, i < stop && p.state == waiting)
		}
	}
	if wait := w.Claims.Alarm(); wait > 0 {
		qs.alarmLocked(w, core.Micros(wait))
	}
}

func (qs *Queues) alarmLocked(w *Waiter, d time.Duration) {
	if w.timer == nil {
		w.timer = time.AfterFunc(d, func() { qs.Retry(w) })
	} else {
		w.timer.Reset(d)
	}
}

func (qs *Queues) finishLocked(w *Waiter, p limiter.Permit, err error) {
	qs.unpinLocked(w, err == nil)
	w.active, w.Permit, w.Err = false, p, err
	if qs.lastFinished == nil {
		qs.firstFinished = w
	} else {
		qs.lastFinished.next = w
	}
	w.next, qs.lastFinished = nil, w
}
