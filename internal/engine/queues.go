package engine

import (
	"cmp"
	"slices"
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

// Usage is where an engine's usage is kept.
type Usage interface {
	// Decide runs [Decide] on the usage of claims, under the call's pause. A denial is
	// ErrLimited itself, whose permit is left to the caller.
	Decide(call core.Call, claims core.Claims, t Terms) (limiter.Permit, error)
}

// Config is what a set of queues works with.
type Config struct {
	Usage      Usage
	Rules      *backend.Rules
	Sweeper    *table.Sweeper
	MaxWaiters int
	Degraded   bool // the usage is a share
}

// Queues is the waiters of one limiter. Calls that find no queue in their way need
// not come here, and so take no lock that is shared between keys.
type Queues struct {
	table      table.Table[queue]
	usage      Usage
	rules      *backend.Rules
	maxWaiters int
	degraded   bool

	mu                          sync.Mutex // taken before any lock of the usage
	tickets                     int64
	moved                       []*queueCell
	ahead                       []core.Ahead
	firstFinished, lastFinished *Waiter
}

// Init readies qs.
func (qs *Queues) Init(c Config) {
	qs.usage, qs.rules, qs.maxWaiters, qs.degraded = c.Usage, c.Rules, c.MaxWaiters, c.Degraded
	qs.table.Init(c.Sweeper, backend.Weigh, func(c *queueCell, _ int64) {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		if c.Value.pins == 0 {
			c.Drop()
		}
	})
}

// Empty reports whether there is no queue at all.
func (qs *Queues) Empty() bool { return qs.table.Empty() }

// Has reports whether anyone may be waiting on a key.
func (qs *Queues) Has(key string) bool { return !qs.table.Empty() && qs.hasQueue(key) }

// hasQueue stays out of line, which leaves Has small enough to be inlined in every call.
//
//go:noinline
func (qs *Queues) hasQueue(key string) bool { return qs.table.Find(core.KeyQueue, key) != nil }

// InWayOf reports whether anyone may be waiting in a queue of claims.
func (qs *Queues) InWayOf(claims core.Claims) bool {
	for i := 0; i < len(claims) && !qs.Empty(); i++ {
		if claims.Opens(i) && qs.table.Find(claims[i].Rule.Queue, claims[i].Key) != nil {
			return true
		}
	}
	return false
}

func (qs *Queues) aheadLocked(claims int) []core.Ahead {
	qs.ahead = slices.Grow(qs.ahead[:0], claims)[:claims]
	clear(qs.ahead)
	return qs.ahead
}

// Try decides a call that does not wait, or only looks if peek is set. It is as Usage.Decide.
func (qs *Queues) Try(call core.Call, claims core.Claims, peek bool) (limiter.Permit, error) {
	own := slices.Clone(claims) // or else every caller's claims would escape to the heap
	qs.mu.Lock()
	defer qs.mu.Unlock()
	p, err := qs.usage.Decide(call, own, Terms{Ahead: qs.newcomerLocked(own, call.Priority), Peek: peek})
	if err == limiter.ErrLimited && !peek { //nolint:errorlint // never wrapped, and errors.Is is slow
		qs.blameLocked(own, call.Priority, nil)
	}
	copy(claims, own)
	return p, err
}

// newcomerLocked says what the waiters will take of each claim, before a call that does not wait.
func (qs *Queues) newcomerLocked(claims core.Claims, priority int8) []core.Ahead {
	ahead := qs.aheadLocked(len(claims))
	for first, end := range claims.Queues() {
		if c := qs.table.Find(claims[first].Rule.Queue, claims[first].Key); c != nil {
			c.Value.ahead(ahead[first:end], &place{claims: claims[first:end], first: first}, claims, priority, true)
		}
	}
	return ahead
}

// Join makes the first attempt of each waiter, in the order given. It reports whether
// the last has to wait.
func (qs *Queues) Join(waiters ...*Waiter) (waits bool) {
	qs.mu.Lock()
	defer qs.unlock()
	for _, w := range waiters {
		if w.Ticket == 0 {
			w.Ticket = qs.tickets + 1
		}
		w.active, qs.tickets = true, max(qs.tickets, w.Ticket)
		if !qs.rules.Current(&w.Call) {
			qs.resolveLocked(w)
		}
		if w.active {
			qs.pinLocked(w)
			if qs.sureToWaitLocked(w) {
				w.places[0].enter(waiting)
			} else {
				qs.attemptLocked(w, true)
			}
		}
		waits = w.active
	}
	return waits
}

// resolveLocked brings the claims of a waiter that has no places up to date, or fails it.
func (qs *Queues) resolveLocked(w *Waiter) {
	claims, err := qs.rules.Resolve(&w.Call, w.Claims[:0], core.ToCharge, w.Key, w.Call.N, w.Args)
	if err != nil {
		qs.finishLocked(w, limiter.Permit{}, err)
		return
	}
	w.Claims = claims
}

// Retry has w make an attempt, unless it is finished. Its owner calls this when its
// context ends: Ready then receives, with a grant if that came first.
func (qs *Queues) Retry(w *Waiter) {
	qs.mu.Lock()
	defer qs.unlock()
	if w.active {
		qs.attemptLocked(w, false)
	}
}

// Withdraw takes waiters out all at once, so that none moves up for another's leaving.
// It returns those that had not finished, for which Ready does not receive.
func (qs *Queues) Withdraw(waiters ...*Waiter) (withdrawn []*Waiter) {
	qs.mu.Lock()
	defer qs.unlock()
	for _, w := range waiters {
		if w.active {
			qs.unpinLocked(w, false)
			w.active, withdrawn = false, append(withdrawn, w)
		}
	}
	return withdrawn
}

// Wake serves a queue after the usage under one of its rules has changed.
func (qs *Queues) Wake(queue *core.Rule, key string) {
	if c := qs.table.Find(queue, key); c != nil {
		qs.mu.Lock()
		qs.movedLocked(c)
		qs.unlock()
	}
}

// WakeFor is Wake for all the queues of claims at once.
func (qs *Queues) WakeFor(claims core.Claims) {
	if !qs.InWayOf(claims) {
		return
	}
	qs.mu.Lock()
	defer qs.unlock()
	for i := len(claims) - 1; i >= 0; i-- {
		if c := qs.table.Find(claims[i].Rule.Queue, claims[i].Key); c != nil {
			qs.movedLocked(c)
		}
	}
}

// Refresh has the waiters of a target resolve their claims again, after a change to the
// rules or to any usage. They keep their places, unless the change gives them other queues.
// Those they join in their order.
func (qs *Queues) Refresh(t core.Target) {
	qs.mu.Lock()
	defer qs.unlock()
	var all []*Waiter
	if t.Queue == core.KeyQueue {
		all = appendWaiters(nil, qs.table.Find(t.Queue, t.Value))
	} else {
		for c := range qs.table.All() {
			if c.Rule() == core.KeyQueue {
				all = appendWaiters(all, c)
			}
		}
	}
	all = slices.DeleteFunc(all, func(w *Waiter) bool { return !backend.Targets(t, w.Key, w.Args) })
	slices.SortFunc(all, func(a, b *Waiter) int {
		return cmp.Or(cmp.Compare(b.Call.Priority, a.Call.Priority), cmp.Compare(a.Ticket, b.Ticket))
	})
	var changed, leaving []*Waiter
	for _, w := range all {
		var call core.Call
		switch claims, err := qs.rules.Resolve(&call, nil, core.ToCharge, w.Key, w.Call.N, w.Args); {
		case err == nil && call.Same(w.Call):
			qs.movedLocked(w.places[w.stop].cell)
		case err == nil && claims.SameQueues(w.Claims):
			w.amendLocked(call, claims)
			changed = append(changed, w)
		default:
			changed, leaving = append(changed, w), append(leaving, w)
		}
	}
	for _, w := range slices.Backward(leaving) {
		qs.unpinLocked(w, false)
	}
	for _, w := range changed {
		if len(w.places) == 0 {
			if qs.resolveLocked(w); !w.active {
				continue
			}
			qs.pinLocked(w)
		}
		qs.attemptLocked(w, false)
	}
}

// appendWaiters appends all who stand in the queue of a key.
func appendWaiters(all []*Waiter, c *queueCell) []*Waiter {
	if c == nil {
		return all
	}
	for _, l := range c.Value.levels {
		for _, first := range []*place{l.holding.head, l.waiting.inOrder.head} {
			for p := first; p != nil; p = p.next {
				all = append(all, p.waiter)
			}
		}
		for _, p := range l.waiting.others {
			all = append(all, p.waiter)
		}
	}
	return all
}

func (qs *Queues) movedLocked(c *queueCell) {
	if !c.Value.moved {
		c.Value.moved, qs.moved = true, append(qs.moved, c)
	}
}

// unlock serves the queues that have moved, and gives up the lock. Only then does it wake
// the waiters that have finished, in order, since that can take a system call.
func (qs *Queues) unlock() {
	// Last in, first out: a key's next waiter takes its place in a wider queue before that moves.
	for len(qs.moved) > 0 {
		last := len(qs.moved) - 1
		q := &qs.moved[last].Value
		moved := q.moved
		q.moved, qs.moved = false, qs.moved[:last]
		if p := q.head(); moved && p != nil {
			qs.attemptLocked(p.waiter, false)
		}
	}
	w := qs.firstFinished
	qs.firstFinished, qs.lastFinished = nil, nil
	qs.mu.Unlock()
	for w != nil {
		next := w.next
		w.Ready <- struct{}{}
		w = next
	}
}
