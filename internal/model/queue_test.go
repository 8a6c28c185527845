package model_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"pgregory.net/rapid"

	"github.com/limiter/limiter"
)

// queue is all the waiters in one list, which is searched whole for every question.
type queue struct {
	waiters []*waiter
	tickets int64
	clocks  map[string]int64 // of each fair queue and priority
}

// waiter is a call to Acquire. A back end's has only the first three fields.
type waiter struct {
	step   int
	giveUp func()
	result atomic.Pointer[result]

	call
	ticket int64 // 0 for a call that does not wait
	stages []stage
	at     int   // the stage at which it has stopped, or -1; it has reserved at those before
	due    int64 // on that stage's clock, if it is fair
}

type result struct {
	permit limiter.Grant
	err    error
	at     time.Time
}

// stage is a call's claims on its key, on its organisation, or on the global rules.
type stage struct {
	name   string
	claims []limiter.Claim
	fair   int64 // its cost there, if a rule is fair
}

func (m *model) newWaiter(c call, waits bool) (*waiter, error) {
	w := &waiter{call: c, at: -1}
	if waits {
		m.tickets++
		w.ticket = m.tickets
	}
	return w, m.resolve(w)
}

func (m *model) resolve(w *waiter) error {
	claims, _, err := m.claims(w.call)
	w.stages = nil
	for _, name := range []string{w.Key, w.Org, ""} {
		s := stage{name: name}
		for _, c := range claims {
			if c.Key == name {
				s.claims = append(s.claims, c)
			}
			if c.Key == name && strings.Contains(c.Rule.String(), "fair") {
				s.fair = max(c.Cost, 1)
			}
		}
		if name == w.Key || s.claims != nil {
			w.stages = append(w.stages, s)
		}
	}
	return err
}

func (w *waiter) clock(i int) string { return fmt.Sprint(w.stages[i].name, " ", w.Priority) }

// dueAt is when w's turn comes in a fair queue, if no call of its key is before it.
func (m *model) dueAt(w *waiter, i int) int64 {
	if w.at == i {
		return w.due
	}
	later := func(o *waiter) bool {
		return o.at == i && o.due > 0 && o.Key == w.Key && o.Priority == w.Priority && o.ticket > w.ticket && m.hasTurn(o, i)
	}
	if w.ticket > 0 && slices.ContainsFunc(m.waiters, later) {
		return 0 // it has been sent back, and goes first with no turn
	}
	return m.clocks[w.clock(i)] + w.stages[i].fair
}

// hasTurn reports whether no earlier call of w's key has stopped at a stage.
func (m *model) hasTurn(w *waiter, i int) bool {
	return !slices.ContainsFunc(m.waiters, func(o *waiter) bool {
		return o.at == i && o.due > 0 && o.Key == w.Key && o.Priority == w.Priority && o.ticket < w.ticket
	})
}

// precedes reports whether o, which has stopped at stage i, goes before w there.
func (m *model) precedes(o, w *waiter, i int) bool {
	switch {
	case o.Priority != w.Priority:
		return o.Priority > w.Priority
	case w.ticket == 0:
		return true
	case w.at > i: // it has passed already, but an earlier call of its key may have been sent back
		return o.Key == w.Key && o.ticket < w.ticket
	case w.stages[i].fair == 0 || o.Key == w.Key:
		return o.ticket < w.ticket
	}
	return m.hasTurn(o, i) && cmp.Or(cmp.Compare(o.due, m.dueAt(w, i)), cmp.Compare(o.ticket, w.ticket)) < 0
}

// stopOf returns the first stage at which w has to stop, or -1.
func (m *model) stopOf(w *waiter) int {
	if time.Until(m.paused[w.Key]) > 0 {
		return 0
	}
	for i, s := range w.stages {
		reserved := make([]int64, len(s.claims))
		for _, o := range m.waiters {
			switch {
			case o == w || o.at < i || o.stages[i].name != s.name || o.Priority < w.Priority:
			case o.at == i && m.precedes(o, w, i), o.at > i && i == 0 && w.ticket == 0:
				return i
			case o.at > i && (o.Priority > w.Priority || w.at <= i):
				for j := range reserved {
					reserved[j] += o.stages[i].claims[j].Cost
				}
			}
		}
		for j, c := range s.claims {
			if u, _ := m.load(c, m.since); u.used()+reserved[j]+c.Cost > c.Burst {
				return i
			}
		}
	}
	return -1
}

// move has w stop at another stage, or leave if that is -1. It has passed those before passed.
func (m *model) move(w *waiter, to, passed int) {
	for i := max(w.at, 0); i < passed; i++ {
		if w.stages[i].fair > 0 {
			m.clocks[w.clock(i)] = max(m.clocks[w.clock(i)], m.dueAt(w, i))
		}
	}
	if from := w.at; from >= 0 && w.stages[from].fair > 0 && w.due > 0 && m.hasTurn(w, from) {
		next := slices.IndexFunc(m.waiters, func(o *waiter) bool {
			return o != w && o.at == from && o.due > 0 && o.Key == w.Key && o.Priority == w.Priority
		})
		if clock := m.clocks[w.clock(from)]; next >= 0 && passed > from {
			m.waiters[next].due = clock + m.waiters[next].stages[from].fair
		} else if next >= 0 {
			m.waiters[next].due = max(w.due-w.stages[from].fair+m.waiters[next].stages[from].fair, clock)
		}
	}
	w.at = -1
	if to >= 0 {
		w.due = m.dueAt(w, to)
	}
	w.at = to
}

func (m *model) finish(w *waiter, p limiter.Grant, err error) {
	m.waiters = slices.DeleteFunc(m.waiters, func(o *waiter) bool { return o == w })
	w.result.Store(&result{p, err, time.Now()})
}

// attempt moves w as far as it can go, and reports whether it has moved.
func (m *model) attempt(w *waiter) bool {
	switch stop := m.stopOf(w); {
	case stop < 0:
		m.move(w, -1, len(w.stages))
		p, err := m.decide(w.call, true)
		m.finish(w, p, err)
	case stop == w.at:
		return false
	default:
		m.move(w, stop, stop)
	}
	return true
}

func (m *model) join(c call) *waiter {
	w, err := m.newWaiter(c, true)
	w.giveUp = func() {
		m.move(w, -1, 0)
		m.finish(w, nil, context.Canceled)
	}
	if err != nil {
		m.finish(w, nil, err)
		return w
	}
	m.waiters = append(m.waiters, w)
	m.attempt(w)
	return w
}

// serve moves the first of each queue on while any can, in the narrowest queues first.
func (m *model) serve() {
	for moved := true; moved; {
		heads := slices.DeleteFunc(slices.Clone(m.waiters), func(w *waiter) bool {
			return slices.ContainsFunc(m.waiters, func(o *waiter) bool {
				return o != w && o.at == w.at && o.stages[w.at].name == w.stages[w.at].name && m.precedes(o, w, w.at)
			})
		})
		slices.SortStableFunc(heads, func(a, b *waiter) int { return cmp.Compare(a.at, b.at) })
		moved = slices.ContainsFunc(heads, m.attempt)
	}
}

// requeue has the waiters try again in their order, under a new policy with the same queues.
func (m *model) requeue() {
	all := slices.Clone(m.waiters)
	slices.SortStableFunc(all, func(a, b *waiter) int { return cmp.Compare(b.Priority, a.Priority) })
	for _, w := range slices.Backward(all) {
		if _, _, err := m.claims(w.call); err != nil {
			m.move(w, -1, 0)
			m.finish(w, nil, err)
		} else {
			_ = m.resolve(w) // its claims are valid
		}
	}
	for _, w := range all {
		if w.at >= 0 {
			m.attempt(w)
		}
	}
}

// rest serves the waiters at every moment at which a rate regains a token or a pause ends.
func (m *model) rest(d time.Duration) {
	end := time.Now().Add(d)
	for m.serve(); time.Now().Before(end); m.serve() {
		next := time.Until(end)
		for _, w := range m.waiters {
			if left := time.Until(m.paused[w.Key]); left > 0 {
				next = min(next, left)
			}
			for _, c := range w.stages[w.at].claims {
				if u, _ := m.load(c, m.since); u.used() > 0 && c.Algorithm != "concurrent" {
					next = min(next, u.until(u.used()-1))
				}
			}
		}
		time.Sleep(next)
	}
}

// drawQueueing draws callers that wait under rules for the key, the organisation and everyone.
//
// When two queues move in one instant, the contract leaves open whose waiter gets to a wider
// queue first. So at most one queue of a call is a semaphore's, and no two rates are in step.
// It also leaves open when a waiter learns that a higher priority has taken the room that it
// had reserved, so under several scopes each organisation has one priority.
func drawQueueing(t *rapid.T) timeline {
	scopes := rapid.SampledFrom([][]string{{""}, {"global"}, {"by org"}, {"", "global"}, {"", "by org"}, {"by org", "global"}, {"", "by org", "global"}}).Draw(t, "scopes")
	semaphore := rapid.IntRange(0, len(scopes)).Draw(t, "semaphore")
	forms, limits := make([]string, len(scopes)), make([]int, len(scopes))
	for i, scope := range scopes {
		limits[i] = rapid.IntRange(3, 5).Draw(t, "limit")
		switch interval := []int{701, 1103, 1709}[i]; {
		case i == semaphore:
			forms[i] = "%d concurrent "
		case rapid.Bool().Draw(t, "bucket"):
			forms[i] = fmt.Sprintf("1/%dms burst %%d ", interval)
		default:
			forms[i] = fmt.Sprintf("%%d/%dms %s", 2*interval, rapid.SampledFrom([]string{"fixed ", "sliding "}).Draw(t, "window"))
		}
		forms[i] += scope
		if scope != "" && rapid.Bool().Draw(t, "fair") {
			forms[i] += " fair"
		}
	}
	policy := func() limiter.Policy {
		text := ""
		for i, form := range forms {
			text += fmt.Sprintf(form+";", limits[i])
		}
		p, err := limiter.ParsePolicy(text)
		if err != nil {
			t.Fatal(err)
		}
		return p
	}

	priorities := map[string]int{"y": rapid.IntRange(-1, 1).Draw(t, "priority")}
	tl := timeline{Policy: policy()}
	for range rapid.IntRange(15, 60).Draw(t, "steps") {
		s := step{Pick: rapid.IntRange(0, 3).Draw(t, "pick"), Do: rapid.SampledFrom([]string{
			"join", "sleep", "join", "finish", "join", "cancel", "join", "finish", "probe", "join", "sleep", "policy", "pause",
		}).Draw(t, "do")}
		key := rapid.SampledFrom([]string{"a", "a", "b", "c"}).Draw(t, "key")
		s.Call = call{Key: key, Org: map[string]string{"a": "x", "b": "x", "c": "y"}[key], N: rapid.Int64Range(1, 3).Draw(t, "n")}
		s.Call.Priority = rapid.SampledFrom([]int{0, 0, 0, 5, -1}).Draw(t, "priority")
		if len(scopes) > 1 {
			s.Call.Priority = priorities[s.Call.Org]
		}
		switch s.Do {
		case "sleep", "pause":
			s.Length = time.Duration(rapid.IntRange(1, 12).Draw(t, "length")) * 251 * time.Millisecond
		case "policy":
			limits[rapid.IntRange(0, len(limits)-1).Draw(t, "rule")] = rapid.IntRange(2, 7).Draw(t, "limit")
			s.Policy = policy()
		}
		// A millisecond apart, so that no two keys' rates are in step.
		tl.Steps = append(tl.Steps, s, step{Do: "sleep", Length: time.Millisecond})
	}
	return tl
}
