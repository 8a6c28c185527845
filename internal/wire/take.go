package wire

import (
	"slices"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Action is what a Take does if nothing stops it.
type Action uint8

// The actions.
const (
	Charge  Action = iota
	Reserve        // hold the waiter's places, with its cost reserved
	Check          // nothing yet: it leaves the usage as a denial does, which can store a new rate
	Look           // nothing at all
)

// Take decides a call, or makes an attempt for a waiter.
type Take struct {
	Header
	Terms
	Claims core.Claims // of the call, or on Cluster those of one of its queues
	First  []Change    // to be made before it, in the same script

	Outcome
	Usage []Usage      // of each claim
	Ahead []core.Ahead // likewise, if the general script did not admit it

	usage [1]Usage
}

// Terms is what a Take asks, beside its claims.
type Terms struct {
	Asked    int64 // when, by the sender's clock
	Action   Action
	Priority int8
	N        int64 // the most that it takes of the rules that count n
	Exactly  int64 // if not 0, what it takes of them
	Age      int64 // one more than the microseconds since SetPolicy, or 0
	Paused   int64 // for how much longer, by a pause that Redis may not have
	Refunds  bool  // it may be refunded or settled, so its marks must be whole
	Lease    string

	Waiter   Waiter // the zero Waiter if it does not wait
	Patience int64  // how long a new waiter can wait
	Newcomer bool   // the waiter has a ticket, but is new to this queue
	Reached  int    // the claim at the widest queue in which it may have a place
	SentBack bool
	Poll     bool // serve its queue, and report Ours
}

// Outcome is the reply to a Take.
type Outcome struct {
	Passed   bool  // it was charged, or has reserved
	Granted  int64 // the weight, if that could vary
	Paused   int64
	Withheld int64 // for how much longer no slots are granted

	Ticket  int64    // the waiter's, if it has a place
	Due     int64    // in how long a dead holder or waiter may be out of the way, plus one; or 0
	Missing bool     // the waiter had lost its place, or had missed the news of a hand-off
	Ours    []Waiter // the sender's that are in the way

	Others core.Claims // of the waiters in the way, under rules or keys that the call lacks
}

// Merge adds the outcome at another of the call's queues.
func (o *Outcome) Merge(other *Outcome) {
	o.Passed, o.Missing = o.Passed && other.Passed, o.Missing || other.Missing
	o.Granted, o.Paused, o.Withheld = max(o.Granted, other.Granted), max(o.Paused, other.Paused), max(o.Withheld, other.Withheld)
	o.Others = append(o.Others, other.Others...)
	if other.Due != 0 && (o.Due == 0 || other.Due < o.Due) {
		o.Due = other.Due
	}
}

// Reuse readies t for another request, with its own copy of claims, as it can outlive
// its caller.
func (t *Take) Reuse(h Header, terms *Terms, claims core.Claims) {
	t.Header, t.Terms, t.Claims, t.First = h, *terms, append(t.Claims[:0], claims...), nil
	t.Outcome, t.Usage, t.Ahead = Outcome{}, nil, nil
}

// script is asked for several times on a take's way, and so is worked out once for each sending.
func (t *Take) script() scriptID {
	if !t.chosen {
		t.choice, t.chosen = t.chooseScript(), true
	}
	return t.choice
}

func (t *Take) chooseScript() scriptID {
	if t.General || t.Action != Charge || t.Terms.Paused > 0 || len(t.First) > 0 || t.Waiter.Ticket != 0 {
		return generalScript
	}
	slots := false
	for i := range t.Claims {
		c := &t.Claims[i]
		if c.Rule.CountsN() && c.Cost < t.N || c.Rule.Kind == algo.Unlimited && (c.Rule != core.KeyQueue || len(t.Claims) == 1) {
			return generalScript
		}
		slots = slots || c.Rule.Kind == algo.Slots
	}
	c := &t.Claims[0]
	single := len(t.Claims) == 1 && c.Cost > 0
	switch {
	case slots && single:
		return slotsScript
	case slots || t.Waiter.ID != "":
		return generalScript
	case single && c.Rule.Kind == algo.Bucket && !t.Refunds:
		return bucketScript
	case single && c.Rule.Kind == algo.Fixed:
		return fixedScript
	}
	return multiScript
}

// Weight implements Request.
func (t *Take) Weight() int {
	weight := weigh(t.Claims) + weighChanges(t.First)
	switch script := t.script(); {
	case script == generalScript:
		return weight + 4
	case script == multiScript && t.Claims[len(t.Claims)-1].Rule.Spec.Global: // one key for the whole batch
		return max(weight-1, 1)
	}
	return weight
}

// Repeats reports whether a would travel as one with b, and so weigh nothing.
func Repeats(a, b Request) bool {
	x, takes := a.(*Take)
	y, too := b.(*Take)
	return takes && too && x.From == y.From && x.Claims[0].Key == y.Claims[0].Key && x.Claims[0].Rule == y.Claims[0].Rule &&
		x.script() <= fixedScript && x.script() == y.script() && alike(x, y)
}

func (t *Take) encode(e *encoder) {
	for i := range t.First {
		t.First[i].encode(e)
	}
	ask := t.Waiter.Ask
	if ask == "" {
		ask = askOf(t.Claims, t.Priority, t.N)
	}
	b := e.op("take", e.call(t.Waiter.Shape, t.Claims, binding{age: t.Age, queues: true, ledgers: t.Refunds}))
	b = appendString(appendString(appendInts(b, e.ask(ask)), t.Lease), t.Waiter.ID)
	b = appendString(appendInts(b, t.Waiter.Ticket), [...]string{Charge: "charge", Reserve: "reserve", Check: "check", Look: "look"}[t.Action])
	e.end(appendInts(b, bit(t.SentBack)+2*bit(t.Poll)+4*bit(t.Newcomer), t.Terms.Paused, t.Patience, t.Exactly))
}

func (t *Take) decode(all *reader) {
	for i := range t.First {
		t.First[i].decode(all, &t.Header)
	}
	r, ok := all.result(&t.Header)
	if t.Err != nil || t.Declined {
		return
	}
	t.Usage = slices.Grow(t.usage[:0], len(t.Claims))
	if ok {
		t.decodePass(&r)
	} else {
		t.decodeDenial(&r)
	}
	t.Err = r.err
}

func (t *Take) decodePass(r *reader) {
	t.Passed, t.Granted = true, r.int()
	if n := r.int(); n > 1 {
		t.Ticket = n
	} else {
		t.Missing = n == 1
	}
	for i := range t.Claims {
		u, _ := r.usage(t.Claims[i].Rule, t.Now)
		t.Usage = append(t.Usage, u)
	}
}

func (t *Take) decodeDenial(r *reader) {
	t.Outcome.Paused, t.Withheld, t.Ticket = r.int(), r.int(), r.int()
	if !slices.ContainsFunc(t.Claims, core.Claim.HoldsSlots) {
		t.Withheld = 0
	}
	t.expect(r.int())
	t.Missing = r.int() == 1
	for ours := (reader{values: r.list()}); len(ours.values) > 0; {
		if w, ok := ParseWaiter(ours.string()); ok {
			t.Ours = append(t.Ours, w)
		}
	}
	t.Ahead = make([]core.Ahead, len(t.Claims))
	queued := false
	for i := range t.Claims {
		c := &t.Claims[i]
		if t.Claims.Opens(i) {
			queued = r.int() == 1
			t.readAbout(r.string(), c)
		}
		u, due := r.usage(c.Rule, t.Now)
		t.Usage = append(t.Usage, u)
		if stored(c.Rule) {
			t.Ahead[i] = core.Ahead{Reserved: r.int(), Sure: r.int(), All: r.int()}
		}
		t.Ahead[i].Queued = queued
		if u.Used+t.Ahead[i].Reserved+c.Cost > c.Rule.Capacity {
			t.expect(due)
		}
	}
}

// expect notes a time, if it is one, at which something in the way expires.
func (t *Take) expect(at int64) {
	if due := max(at-t.Now, 0) + 1; at > 0 && (t.Due == 0 || due < t.Due) {
		t.Due = due
	}
}

// Answer fills in claims, which are t's or a copy, from the reply. For a denial,
// Claims.Explain completes that.
func (t *Take) Answer(claims core.Claims) {
	if t.Granted > 0 {
		claims.Grant(t.Granted)
	}
	for i := range claims {
		c, u := &claims[i], &t.Usage[i]
		m := algo.Meter{State: &u.State, Rule: u.Under(c.Rule), Now: u.Now}
		switch {
		case t.Passed:
			u.Used -= u.Later // a sliding window's log stays as it is, which an admission does not need
			c.Admit(&m)
			u.Used += u.Later
			c.Mark.Refunded = u.Refunded
		case t.Ahead == nil:
			c.Refuse(&m, core.Ahead{})
		default:
			c.Refuse(&m, t.Ahead[i])
		}
		if t.Withheld > 0 && c.Rule.Kind == algo.Slots && c.Cost > 0 {
			c.Blocked, c.Denied, c.Wait, c.Earliest, c.Retry = true, true, t.Withheld, t.Withheld, t.Withheld
		}
	}
}

// Age returns Terms.Age for a policy that SetPolicy installed at since, if that is not 0.
func Age(since, now int64) int64 {
	if since == 0 {
		return 0
	}
	return max(now-since, 0) + 1
}

// Fill sets the terms that follow from a call, at the time now.
func (t *Terms) Fill(call *core.Call, now int64) {
	t.Asked = now
	t.Priority, t.N, t.Age, t.Refunds = call.Priority, call.N, Age(call.Since, now), call.Refundable || call.Costed
	if call.PausedUntil != 0 {
		t.Paused = max(call.PausedUntil-now, 0)
	}
}

// Heads reports whether a waiter that was denied has nobody before it in any queue.
func (t *Take) Heads() bool {
	return !slices.ContainsFunc(t.Ahead, func(a core.Ahead) bool { return a.Queued })
}
