package waiting

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/remote"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

// firstPoll is where a waiter's polls start while there is no subscription. They double from there.
const firstPoll = 4 * time.Millisecond

// lostAttempts is how many attempts in a row a waiter may lose, where there is no outage
// option, if it has a place or is behind others here that have. A failover closes
// connections, a crowd of callers can stall this process, and neither need cost it its turn.
const lostAttempts = 2

// state is who decides a waiter.
type state uint8

const (
	inRedis   state = iota // it makes an attempt whenever it is due
	onShare                // Redis is away, and it is in the fallback's queues
	rejoining              // the room is putting it in Redis's queues, after an outage or a change of rules
	gone
)

// waiter is a call in Acquire.
type waiter struct {
	ctx      context.Context
	key      string
	args     []limiter.Arg
	priority int8
	began    int64
	wake     chan struct{}

	// Guarded by the room's lock.
	state      state
	call       core.Call
	asked      core.Claims // as resolved; they are replaced, never changed
	entry      wire.Waiter
	listed     bool // Redis may have the entry
	unsure     bool // and may lack it, so it rejoins when it comes back from the share
	asking     bool // it has made an attempt
	attempting bool // it is making one, so only its own goroutine may change call and asked
	resolved   bool // those have changed since its last
	replacing  bool // it is rejoining, and Redis has its old entry meanwhile
	won        bool // Redis has granted it
	refused    bool // the rules no longer admit it at all
	group      *group
	index      int
	arrival    int64
	reached    int // the claim at whose queue it last stopped
	due, poll  bool
	handOff    wire.News
	share      *engine.Waiter
	leftAt     int64 // when it last went to the share
	leftovers  []leftover
	relay      bool

	// Its own goroutine's.
	claims             core.Claims // with the latest answers
	answered, degraded bool
	sentBack           bool
	failures           int   // attempts in a row
	askedAt, deniedAt  int64 // the last denial: when it was asked for here, and made in Redis
	alarm              time.Time
	pollAfter          time.Duration
	dequeued           func()
}

// compare orders waiters as Redis does. One that has no ticket yet will get a later one.
func compare(a, b *waiter) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority),
		cmp.Compare(cmp.Or(a.entry.Ticket, math.MaxInt64), cmp.Or(b.entry.Ticket, math.MaxInt64)), cmp.Compare(a.arrival, b.arrival))
}

func (w *waiter) wakeLocked() {
	w.due = true
	backend.Signal(w.wake)
}

// outcome is how a call ends.
type outcome struct {
	permit limiter.Permit
	err    error
}

func end(p limiter.Permit, err error) *outcome { return &outcome{p, err} }

// Wait has a call wait for its grant. It returns backend.ErrCrowded, and no permit, if its
// key has too many waiters. It keeps neither claims nor args. Failure is nil unless Redis
// has just failed the call, which then does not wait for it again.
func (r *Room) Wait(ctx context.Context, call *core.Call, claims core.Claims, args []limiter.Arg, failure error) (limiter.Permit, error) {
	w := &waiter{
		ctx: ctx, key: claims[0].Key, args: slices.Clone(args), priority: call.Priority, began: r.Link.Clock().Now(),
		attempting: true, wake: make(chan struct{}, 1), call: *call, asked: slices.Clone(claims), claims: slices.Clone(claims), due: true, pollAfter: firstPoll,
	}
	w.entry = wire.NewWaiter(r.NewID(), call, claims, r.Link.Spans(claims))
	if !r.enter(w) {
		return limiter.Permit{}, backend.ErrCrowded
	}
	defer r.calls.Add(-1)
	var o *outcome
	if !r.follow(w) && failure != nil {
		o = r.failed(w, &w.call, &wire.Terms{}, &remote.Result{}, failure)
	}
	for o == nil {
		o = r.step(w)
	}
	if w.dequeued != nil {
		w.dequeued()
	}
	r.leave(w, r.exit(w))
	return o.permit, o.err
}

// step does the next thing that w's state calls for. It returns nil if w goes on waiting.
func (r *Room) step(w *waiter) *outcome {
	r.mu.Lock()
	share := w.share
	if w.state == inRedis || w.state == rejoining && r.Rules.Err() != nil {
		if _, err := r.resolveLocked(w); err != nil {
			r.mu.Unlock()
			return end(limiter.Permit{}, err)
		}
	}
	due, handOff, call := w.state == inRedis && w.due, w.handOff, w.call
	terms := wire.Terms{Waiter: w.entry, Poll: w.poll, Reached: w.reached, SentBack: w.sentBack}
	w.attempting = due
	if due {
		w.due, w.poll, w.asking, w.handOff = false, false, true, wire.News{}
	}
	if due && w.resolved {
		w.claims, w.answered, w.resolved = slices.Clone(w.asked), false, false
	}
	r.mu.Unlock()

	if !due {
		return r.sleep(w, share)
	}
	if confirmed, ok := r.accept(w, handOff); ok {
		return r.granted(w, &call, win{lease: handOff.ID, asked: confirmed, waited: true})
	}
	return r.attempt(w, &call, &terms)
}

// resolveLocked brings w under the current rules. If they ask something else of it, it
// takes a new entry with the same ticket. The old one keeps its place until that is in.
func (r *Room) resolveLocked(w *waiter) (changed bool, _ error) {
	expired := w.call.PausedUntil != 0 && w.call.PausedUntil <= r.Link.Clock().Now()
	if r.Rules.Current(&w.call) && !expired {
		return false, nil
	}
	var call core.Call
	claims, err := r.Rules.Resolve(&call, nil, core.ToCharge, w.key, w.call.N, w.args)
	if err != nil {
		return false, err
	}
	if call.Same(w.call) {
		w.call.Base, w.call.Version = call.Base, call.Version
		return false, nil
	}
	r.ungroupLocked(w)
	r.retireLocked(w)
	w.call, w.asked, w.reached, w.resolved, w.due = call, claims, 0, true, true
	r.renameLocked(w)
	r.groupLocked(w)
	return true, nil
}

// sleep waits until something happens to w.
func (r *Room) sleep(w *waiter, share *engine.Waiter) *outcome {
	var (
		alarm <-chan time.Time
		ready <-chan struct{}
	)
	if share != nil {
		ready = share.Ready
	} else if !w.alarm.IsZero() {
		alarm = time.After(time.Until(w.alarm))
	}
	if w.dequeued == nil && len(ready) == 0 {
		w.dequeued = r.Observers.Queued()
	}
	select {
	case <-w.wake:
	case <-alarm:
		r.mu.Lock()
		w.alarm, w.due = time.Time{}, true
		r.mu.Unlock()
	case <-ready:
		return r.decidedOnShare(w, share)
	case <-w.ctx.Done():
		return r.giveUp(w)
	}
	return nil
}

// giveUp ends a w whose context has. A grant on the share that came first is its caller's.
func (r *Room) giveUp(w *waiter) *outcome {
	if share := r.withdraw(w); share != nil {
		return r.decidedOnShare(w, share)
	}
	if !w.answered {
		return end(limiter.Permit{}, w.ctx.Err())
	}
	return end(backend.GaveUp(w.ctx, w.claims, w.degraded))
}

// attempt asks Redis for w's grant.
func (r *Room) attempt(w *waiter, call *core.Call, terms *wire.Terms) *outcome {
	now, class, from := r.Link.Clock().Now(), store.Urgent, terms.Reached
	terms.Fill(call, now)
	terms.Patience = algo.Forever
	if deadline, ok := w.ctx.Deadline(); ok {
		terms.Patience = time.Until(deadline).Microseconds()
	}
	if call.Plan.Slots {
		terms.Lease = terms.Waiter.ID
	}
	if terms.Waiter.Ticket == 0 || terms.Poll {
		class, from = store.Wait, 0
	}
	if !w.answered || w.degraded {
		w.claims, from = append(w.claims[:0], w.asked...), 0
	}
	res, err := remote.Result{}, r.Away(w.key)
	if err == nil {
		res, err = r.Remote.Take(w.ctx, class, call, terms, w.claims, from)
	}
	if err == nil && res.Overruled {
		w.degraded, w.failures, err = true, 1, errOverruled
	}
	switch {
	case err != nil:
		return r.failed(w, call, terms, &res, err)
	case !res.Passed:
		return r.denied(w, terms, &res)
	}
	return r.granted(w, call, win{lease: terms.Lease, asked: res.Asked, waited: terms.Waiter.Ticket != 0, missed: res.Missing})
}

var errOverruled = fmt.Errorf("%w: Redis has yet to hear of all that this replica admitted", limiter.ErrUnavailable)

// denied takes in a denial, and sets w's alarm.
func (r *Room) denied(w *waiter, terms *wire.Terms, res *remote.Result) *outcome {
	w.answered, w.degraded, w.failures, w.askedAt, w.deniedAt = true, false, 0, res.Asked, res.Now
	stop, _ := w.claims.Stop()
	w.sentBack = w.sentBack || 0 < stop && stop < terms.Reached

	var stale []leftover
	r.mu.Lock()
	if w.entry.ID == terms.Waiter.ID {
		r.numberLocked(w, res.Ticket)
		w.listed, w.reached = res.Ticket != 0, stop
	} else if res.Ticket != 0 {
		stale = append(stale, w.leftByLocked(terms, res))
	}
	if w.listed {
		stale = append(stale, r.takeLeftoversLocked(w)...)
	}
	stale = append(stale, r.clearWayLocked(w, res.Ours)...)
	if res.Missing && terms.Poll && len(w.group.waiters) > 1 {
		r.rejoinLocked(slices.DeleteFunc(slices.Clone(w.group.waiters), func(other *waiter) bool {
			return other == w || other.state != inRedis || !other.listed || other.attempting
		}))
	}
	first := w.index == 0
	r.mu.Unlock()
	r.release(w.ctx, stale)

	if res.Ticket == 0 || backend.Hopeless(w.ctx, w.claims) {
		if share := r.withdraw(w); share != nil {
			return r.decidedOnShare(w, share)
		}
		p, err := backend.TooLate(backend.Denial(w.claims, false))
		return end(p, r.Remote.Explain(err, w.key, res.Withheld))
	}
	next := core.Micros(w.claims.Alarm())
	sooner := func(d time.Duration) {
		if next == 0 || d < next {
			next = d
		}
	}
	if first && res.Due > 0 {
		sooner(max(core.Micros(res.Due-1), 1))
	}
	if first && !r.Link.Listening() && w.pollAfter < r.pollEvery() {
		sooner(w.pollAfter)
		w.pollAfter *= 2
	}
	w.alarm = time.Time{}
	if next > 0 {
		w.alarm = time.Now().Add(next)
	}
	return nil
}

// numberLocked gives w a ticket, unless it has one.
func (r *Room) numberLocked(w *waiter, ticket int64) {
	if w.entry.Ticket == 0 && ticket != 0 {
		w.entry.Ticket, r.ticket = ticket, max(r.ticket, ticket)
		heap.Fix(w.group, w.index)
	}
}

// failed takes in an attempt that Redis did not answer.
func (r *Room) failed(w *waiter, call *core.Call, terms *wire.Terms, res *remote.Result, err error) *outcome {
	r.mu.Lock()
	if w.entry.ID == terms.Waiter.ID {
		r.numberLocked(w, res.Ticket)
		w.listed = w.listed || res.Ticket != 0
	}
	if retired := w.entry.ID != terms.Waiter.ID; retired && res.Ticket != 0 || len(res.Unknown) > 0 || res.Overruled {
		// The request may yet run, so its entry is never used again.
		w.leftovers = append(w.leftovers, w.leftByLocked(terms, res))
		if !retired {
			r.renameLocked(w)
		}
	}
	alone := !w.answered && !r.othersListedLocked(w)
	r.mu.Unlock()

	switch {
	case w.ctx.Err() != nil:
		return r.giveUp(w)
	case store.Passing(err):
	case r.Share == nil && !r.FailOpen && errors.Is(err, limiter.ErrUnavailable) && !alone && w.failures < lostAttempts:
		w.failures++
	case !errors.Is(err, limiter.ErrUnavailable) || r.Share == nil && !r.FailOpen:
		if share := r.withdraw(w); share != nil {
			return r.decidedOnShare(w, share)
		}
		return end(limiter.Permit{}, err)
	case r.FailOpen && call.PausedUntil > r.Link.Clock().Now():
		w.alarm = time.Now().Add(core.Micros(call.PausedUntil - r.Link.Clock().Now()))
		r.mu.Lock()
		defer r.mu.Unlock()
		w.due = false
		return nil
	case r.FailOpen:
		return end(r.Permits.AdmitWithoutRedis(call, append(w.claims[:0], w.asked...), w.began))
	case w.failures > 0 || alone || r.Away(w.key) != nil || r.Link.Outage(w.asked[len(w.asked)-1].Key, false) != nil:
		w.failures = 0
		r.leaveRedis(w)
		return nil
	default: // one lost request is no reason to pass the waiters of other replicas
		w.failures++
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.estimateTicketLocked(w)
	w.due = true
	return nil
}
