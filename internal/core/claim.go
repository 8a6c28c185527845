package core

import (
	"iter"
	"slices"

	"github.com/limiter/limiter/internal/algo"
)

// Claim is what a call asks of one rule, and the answer. Times are microseconds.
type Claim struct {
	Rule *Rule
	Key  string
	Cost int64
	Answer
}

// Answer is where a claim's rule stood when the call was decided.
type Answer struct {
	Room  int64 // the capacity less the usage; negative in debt
	Reset int64 // until nothing is used
	Mark  algo.Mark

	// The rest is for a call that was not admitted.
	Wait     int64 // until there is room beside what is reserved, as far as time can tell
	Earliest int64 // until there is room after the waiters that are sure to go first
	Retry    int64 // until there is room after all the waiters ahead
	Ahead    int64 // what they all cost
	Blocked  bool  // the call has to stop at this rule's queue
	Queued   bool  // and a waiter stands before it there
	Denied   bool  // the rule is to be named as a cause
	StandsIn bool  // but only because the call's denial has no better one
	Paused   bool
	Cause    *Claim // on the first claim: that of a waiter ahead, if the call lacks its rule
}

// Ahead is what the waiters before a call will take of one rule.
type Ahead struct {
	Reserved int64 // by those that have passed this queue
	Sure     int64 // by those and the others that nothing can put behind the call
	All      int64
	Queued   bool // one of them has yet to pass
}

// Claims is all the claims of one call, in the order that Resolve gives.
type Claims []Claim

// HoldsSlots reports whether c takes any slots.
func (c Claim) HoldsSlots() bool { return c.Rule.Kind == algo.Slots && c.Cost > 0 }

// Admit answers c from the meter that its charge has left.
func (c *Claim) Admit(m *algo.Meter) {
	c.Answer = Answer{} // in place, which is faster than copying a filled one in
	c.Room, c.Reset = m.Room(), m.Reset()
	m.Mark(&c.Mark)
}

// Refuse answers c from a meter that was not charged. Claims.Explain completes that.
func (c *Claim) Refuse(m *algo.Meter, a Ahead) {
	c.Admit(m)
	never := m.Rule.Capacity == 0
	c.Queued, c.Ahead = a.Queued, a.All
	c.Blocked = never || a.Queued || a.Reserved+c.Cost > c.Room
	c.Denied = never || a.All+c.Cost > c.Room
	if c.Denied {
		c.Wait, c.Earliest, c.Retry = m.Wait(a.Reserved, c.Cost), m.Wait(a.Sure, c.Cost), m.Wait(a.All, c.Cost)
	}
}

// Age brings forward an answer that was given some time ago.
func (a *Answer) Age(by int64) {
	a.Earliest, a.Retry, a.Reset = max(a.Earliest-by, 0), max(a.Retry-by, 0), max(a.Reset-by, 0)
	if a.Cause != nil {
		a.Cause = new(*a.Cause)
		a.Cause.Age(by)
	}
}

// Explain adds to refused claims what is left of a pause, and sees to it that a call
// that is blocked has a rule to name.
func (cs Claims) Explain(paused int64) {
	if paused > 0 {
		for i := range cs {
			c := &cs[i]
			c.Wait, c.Earliest, c.Retry = max(c.Wait, paused), max(c.Earliest, paused), max(c.Retry, paused)
			c.Denied, c.Paused = true, true
		}
		cs[0].Blocked = true
	}
	if stop, blocked := cs.Stop(); blocked && !slices.ContainsFunc(cs, func(c Claim) bool { return c.Denied }) {
		if cs[stop].Rule == KeyQueue && len(cs) > 1 {
			stop++
		}
		cs[stop].Denied, cs[stop].StandsIn = true, true
	}
}

// Err returns the error for a denial.
func (cs Claims) Err() error {
	if cs[0].Paused {
		return ErrPaused
	}
	return ErrLimited
}

// Opens reports whether claim i is the first of its queue.
func (cs Claims) Opens(i int) bool { return i == 0 || cs[i].Rule.Queue != cs[i-1].Rule.Queue }

// QueueEnd returns the end of the claims that share a queue with claim first.
func (cs Claims) QueueEnd(first int) int {
	end := first + 1
	for end < len(cs) && !cs.Opens(end) {
		end++
	}
	return end
}

// Queues yields the start and the end of the claims of each queue, narrowest first.
func (cs Claims) Queues() iter.Seq2[int, int] {
	return func(yield func(first, end int) bool) {
		for first := 0; first < len(cs); first = cs.QueueEnd(first) {
			if !yield(first, cs.QueueEnd(first)) {
				return
			}
		}
	}
}

// Stop returns the first claim of the narrowest queue that blocks the call.
func (cs Claims) Stop() (first int, blocked bool) {
	for i := range cs {
		if cs.Opens(i) {
			first = i
		}
		if cs[i].Blocked {
			return first, true
		}
	}
	return 0, false
}

// Alarm returns when a waiter that is blocked should try again by itself, or 0 if only
// another's move can let it on.
func (cs Claims) Alarm() (wait int64) {
	stop, _ := cs.Stop()
	for _, c := range cs[stop:cs.QueueEnd(stop)] {
		if c.Queued {
			return 0
		}
		wait = max(wait, c.Wait)
	}
	return wait
}

// Earliest is the least time before the call could be granted.
func (cs Claims) Earliest() (wait int64) {
	for i := range cs {
		wait = max(wait, cs[i].Earliest)
	}
	if cause := cs[0].Cause; cause != nil {
		wait = max(wait, cause.Earliest)
	}
	return wait
}

// KeepsPlaces reports whether a waiter that stops at claim stop also stands, with its
// cost reserved, in the queues of the scopes before that. It always does in its key's.
//
// Scopes are narrower than a global rule, so it does there. Between two scopes nobody
// can say which is narrower, and reserving under one would hold up callers that do not
// need the other. So it does that only once it is first in line and has been sent back
// before, which is when it might otherwise be passed for ever.
func (cs Claims) KeepsPlaces(stop int, sentBack bool) bool {
	return cs[stop].Rule.Spec.Global || sentBack && !cs[stop].Queued
}

// FairCost returns what the claims of one queue cost a key of its turns there, or 0 if
// none of their rules is fair.
func (cs Claims) FairCost() int64 {
	for i := range cs {
		if cs[i].Rule.Spec.Fair {
			return max(cs[i].Cost, 1)
		}
	}
	return 0
}

// SameShape reports whether two calls claim the same rules and keys, at whatever costs.
func (cs Claims) SameShape(other Claims) bool {
	return slices.EqualFunc(cs, other, func(a, b Claim) bool {
		return a.Key == b.Key && (a.Rule == b.Rule || a.Rule.UsageID == b.Rule.UsageID && a.Rule.Label == b.Rule.Label && a.Rule.Capacity == b.Rule.Capacity)
	})
}

// SameQueues reports whether two calls go through the same queues, and take the same turns there.
func (cs Claims) SameQueues(other Claims) bool {
	for len(cs) > 0 && len(other) > 0 {
		a, b := cs[:cs.QueueEnd(0)], other[:other.QueueEnd(0)]
		if a[0].Rule.Queue.ID != b[0].Rule.Queue.ID || a[0].Key != b[0].Key || a.FairCost() != b.FairCost() {
			return false
		}
		cs, other = cs[len(a):], other[len(b):]
	}
	return len(cs) == len(other)
}

// Granted returns the weight of an admitted call that asked for n.
func (cs Claims) Granted(n int64) int64 {
	for i := range cs {
		if cs[i].Rule.CountsN() {
			return cs[i].Cost
		}
	}
	return n
}

// MakeWhole puts claims that a share has answered back under their whole rules.
func (cs Claims) MakeWhole() {
	for i := range cs {
		cs[i].Rule = cs[i].Rule.Whole
	}
}

// Grant sets the cost of the claims that count n.
func (cs Claims) Grant(n int64) {
	for i := range cs {
		if cs[i].Rule.CountsN() {
			cs[i].Cost = n
		}
	}
}
