package limitertest

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

var waitingOnAnyRule = scenarios{
	"Acquire does not wait when there is room": func(s *scene) {
		s.open(s.rule(3))
		require.EqualValues(s, 1, s.acquire(s.ctx, s.next(), "k", 2).granted().Status().Remaining)
		s.left("k", 1)
	},
	"nobody overtakes a heavy waiter": func(s *scene) {
		s.open(s.rule(10))
		s.pass("k", 1)
		heavy := s.queue("k", 10)
		light := s.queue("k", 1)
		for range 3 {
			s.deny("k", 1)
		}
		require.True(s, s.peek("k")[0].Denied)
		s.pass("other", 1)
		heavy.waits()
		light.waits()
		s.left("k", 9)
	},
	"a waiter that gives up costs nothing and those behind it move up": func(s *scene) {
		s.open(s.rule(10))
		s.pass("k", 1)
		first, second, third, fourth := s.queue("k", 10), s.queue("k", 10), s.queue("k", 2), s.queue("k", 3)
		second.givesUp()
		third.waits()
		first.givesUp()
		third.granted()
		fourth.granted()
		s.drain("k", 4)
	},
	"the last waiter to give up leaves no queue behind": func(s *scene) {
		s.open(s.rule(3))
		s.pass("k", 1)
		s.queue("k", 3).givesUp()
		s.drain("k", 2)
	},
	"a higher limit wakes as many waiters as now fit": func(s *scene) {
		s.open(s.rule(1))
		s.pass("k", 1)
		first, second, third := s.queue("k", 1), s.queue("k", 1), s.queue("k", 1)
		s.setPolicy(s.rule(3))
		first.granted()
		second.granted()
		third.waits()
	},
	"a waiter that can no longer fit fails and the next moves up": func(s *scene) {
		s.open(s.rule(10))
		s.pass("k", 1)
		heavy, light, last := s.queue("k", 10), s.queue("k", 1), s.queue("k", 10)
		s.setPolicy(s.rule(5))
		heavy.fails(limiter.ErrExceedsCapacity)
		last.fails(limiter.ErrExceedsCapacity)
		light.granted()
	},
}

var waitingOnRates = scenarios{
	"waiters are granted in order, each on time": func(s *scene) {
		s.open(s.rate("1/2s"))
		s.pass("k", 1)
		for i, w := range []*caller{s.queue("k", 1), s.queue("k", 1), s.queue("k", 1), s.queue("k", 1)} {
			w.grantedAt(time.Duration(i+1) * 2 * sec)
		}
	},
	"a heavy waiter gets its turn in a stream of light calls": func(s *scene) {
		s.open(s.rate("10/4s"))
		s.pass("k", 10)
		heavy := s.queue("k", 10)
		for i := range time.Duration(3) {
			s.at(i * sec)
			s.deny("k", 1)
		}
		heavy.grantedAt(4 * sec)
	},
	"a deadline before the earliest grant fails at once": func(s *scene) {
		s.open(s.rate("1/h"))
		s.pass("k", 1)
		p := s.acquire(s.until(hour-ms), s.next(), "k", 1).fails(limiter.ErrLimited, context.DeadlineExceeded)
		s.retryAfter(hour, p)
		s.queue("k", 1)
		s.acquire(s.until(hour-ms), s.next(), "k", 1).fails(limiter.ErrLimited, context.DeadlineExceeded)
	},
	"a deadline after the grant is waited for": func(s *scene) {
		s.open(s.rate("1/2s"))
		s.pass("k", 1)
		deadline := 2*sec + ms
		if s.real {
			deadline = 3 * sec
		}
		s.acquire(s.until(deadline), s.next(), "k", 1).grantedAt(2 * sec)
	},
	"a refund wakes a waiter": func(s *scene) {
		s.open(s.rate("10 tokens/day"))
		p := s.pass("k", 1, tokens(10))
		first, second := s.queue("k", 1, tokens(6)), s.queue("k", 1, tokens(6))
		s.settle(p, 4)
		s.settle(first.granted(), 0)
		second.granted()
	},
	"debt puts a waiter off": func(s *scene) {
		s.open(s.rate("10 tokens/2s"))
		p := s.pass("k", 1, tokens(10))
		w := s.queue("k", 1, tokens(10))
		s.settle(p, 20)
		w.grantedAt(4 * sec)
	},
	"Reset wakes a waiter": func(s *scene) {
		s.open(s.rule(1))
		s.pass("k", 1)
		first, second := s.queue("k", 1), s.queue("k", 1)
		s.reset("k")
		first.granted()
		second.waits()
	},
}

var waiting = scenarios{
	"slots go to waiters in order of arrival": func(s *scene) {
		s.open("1 concurrent")
		p := s.pass("k", 1)
		var line []*caller
		for range 7 {
			line = append(line, s.queue("k", 1))
		}
		for _, w := range line {
			p.Release()
			s.deny("k", 1)
			p = w.granted()
		}
		p.Release()
		s.drain("k", 1)
	},
	"one release admits every waiter that fits": func(s *scene) {
		s.open("5 concurrent")
		p := s.pass("k", 5)
		a, b, c, d := s.queue("k", 2), s.queue("k", 2), s.queue("k", 2), s.queue("k", 1)
		p.Release()
		p = a.granted()
		b.granted()
		c.waits()
		d.waits()
		p.Release()
		c.granted()
		d.granted()
	},
	"a waiter whose deadline passes is told both causes": func(s *scene) {
		s.open("2 concurrent")
		s.pass("k", 1)
		first := s.acquire(s.until(2*sec), s.next(), "k", 2).waits()
		second := s.queue("k", 1)
		p := first.failsAt(2*sec, limiter.ErrLimited, context.DeadlineExceeded)
		require.True(s, p.Status().Denied)
		second.granted()
	},
	"a deadline inside a pause fails at once": func(s *scene) {
		s.open("1 concurrent")
		s.pause("k", hour)
		s.acquire(s.until(minute), s.next(), "k", 1).fails(limiter.ErrLimited, context.DeadlineExceeded)
	},
	"a waiter is charged under every rule at its grant, and not before": func(s *scene) {
		s.open("5/day; 1 concurrent; 9/day fixed global")
		p := s.pass("k", 1)
		w := s.queue("k", 1)
		s.left("k", 4, 0, 8)
		p.Release()
		require.Equal(s, []int64{3, 0, 7}, remaining(w.granted().Statuses()))
		s.left("k", 3, 0, 7)
	},
	"a waiter for a slot and a rate needs both": func(s *scene) {
		s.open("1/2s; 1 concurrent")
		p := s.pass("k", 1)
		first, second := s.queue("k", 1), s.queue("k", 1)
		p.Release()
		p = first.grantedAt(2 * sec)
		s.at(5 * sec)
		second.waits()
		p.Release()
		second.granted()
	},
	"waiters under different policies share the key's queue": func(s *scene) {
		s.open("1 concurrent")
		p := s.pass("k", 1)
		first, second := s.queue("k", 1), s.queue("k", 1, s.using("9 concurrent"))
		p.Release()
		first.granted()
		second.granted()
	},
}

var waitingWider = scenarios{
	"a caller held up by its own key holds up no other": func(s *scene) {
		s.open("1/day; 3 concurrent by org; 3/day global")
		s.pass("a", 1, org("x"))
		s.queue("a", 1, org("x"))
		s.queue("a", 1, org("x"))
		s.pass("b", 1, org("x"))
		s.acquire(s.ctx, s.next(), "c", 1, org("x")).granted()
	},
	"a caller held up by its scope holds up no other scope": func(s *scene) {
		s.open("1 concurrent by org; 3 concurrent global")
		p := s.pass("a", 1, org("x"))
		w := s.queue("b", 1, org("x"))
		s.pass("c", 1, org("y"))
		p.Release()
		w.granted()
	},
	"keys take turns at a shared slot in order of arrival": func(s *scene) {
		s.open("9 concurrent; 1 concurrent global")
		p := s.pass("z", 1)
		for _, w := range []*caller{s.queue("c", 1), s.queue("a", 1), s.queue("a", 1), s.queue("b", 1), s.queue("c", 1)} {
			p.Release()
			p = w.granted()
		}
	},
	"keys take turns at a shared rate in order of arrival": func(s *scene) {
		s.open("1/2s by org")
		s.pass("z", 1, org("x"))
		for i, w := range []*caller{s.queue("c", 1, org("x")), s.queue("a", 1, org("x")), s.queue("b", 1, org("x"))} {
			w.grantedAt(time.Duration(i+1) * 2 * sec)
		}
	},
	"no other key overtakes a heavy waiter at a shared rule": func(s *scene) {
		s.open("20 concurrent; 10 concurrent by org")
		p := s.pass("a", 1, org("x"))
		heavy, light := s.queue("b", 10, org("x")), s.queue("c", 1, org("x"))
		s.deny("d", 1, org("x"))
		s.pass("d", 1, org("y"))
		p.Release()
		p = heavy.granted()
		light.waits()
		p.Release()
		light.granted()
	},
	"other keys move up when a waiter gives up": func(s *scene) {
		s.open("10/day global")
		s.pass("a", 1)
		heavy, light := s.queue("b", 10), s.queue("c", 1)
		heavy.givesUp()
		light.granted()
		s.drain("d", 8)
	},
	"a refund by one key wakes another": func(s *scene) {
		s.open("9/day; 10 tokens/day by org")
		p := s.pass("a", 1, org("x"), tokens(10))
		w := s.queue("b", 1, org("x"), tokens(5))
		s.settle(p, 5)
		w.granted()
	},
	"a waiter passes from its own rule to the shared one": func(s *scene) {
		s.open("1/2s; 1 concurrent global")
		s.pass("a", 1).Release()
		w := s.queue("a", 1)
		p := s.pass("b", 1)
		s.at(3 * sec)
		w.waits()
		p.Release()
		w.granted()
	},
	"a paused key steps out of the shared line": func(s *scene) {
		s.open("1 concurrent global")
		p := s.pass("a", 1)
		paused, next := s.queue("b", 1), s.queue("c", 1)
		s.pause("b", hour)
		p.Release()
		next.granted().Release()
		paused.waits()
		s.reset("b")
		paused.granted()
	},
	"callers that cross two scopes do not deadlock": func(s *scene) {
		s.open("1 concurrent by org; 1 concurrent by site")
		site := func(name string) limiter.Arg { return limiter.Scope("site", name) }
		x, y := s.pass("a", 1, org("x"), site("x")), s.pass("b", 1, org("y"), site("y"))
		first, second := s.queue("c", 1, org("x"), site("y")), s.queue("d", 1, org("y"), site("x"))
		x.Release()
		first.waits()
		second.waits()
		y.Release()
		first.granted()
		second.granted()
	},
}

var waitingThroughChange = scenarios{
	"a slower rate puts a waiter off": func(s *scene) {
		s.open("2/4s burst 1")
		s.pass("k", 1)
		w := s.queue("k", 1)
		s.setPolicy("1/4s burst 1")
		s.before(3 * sec)
		w.waits()
		if !s.real { // where the old rate ran for as long as the change took
			w.grantedAt(4 * sec)
		}
	},
	"a waiter keeps its key under a slower rate beside a wider rule": func(s *scene) {
		s.open("100/2s as r; 1000/s global")
		s.pass("k", 100)
		w := s.queue("k", 100)
		s.setPolicy("100/h as r; 1000/s global")
		s.at(4 * sec)
		w.waits().givesUp()
		s.deny("k", 90)
	},
	"a faster rate brings a waiter forward": func(s *scene) {
		s.open("1/h as r")
		s.pass("k", 1)
		w := s.queue("k", 1)
		s.setPolicy("1/2s as r")
		w.grantedAt(2 * sec)
	},
	"waiters keep their order under another algorithm": func(s *scene) {
		s.open("1/day")
		s.pass("k", 1)
		line := []*caller{s.queue("k", 1), s.queue("k", 1), s.queue("k", 1), s.queue("k", 1)}
		s.setPolicy("1 concurrent")
		for _, w := range line {
			w.granted().Release()
		}
	},
	"Unlimited frees every waiter": func(s *scene) {
		s.open("1 concurrent; 1 concurrent global")
		s.pass("a", 1)
		line := []*caller{s.queue("a", 1), s.queue("b", 1), s.queue("b", 1), s.queue("c", 1)}
		s.setPolicy("unlimited")
		for _, w := range line {
			w.granted()
		}
	},
	"a waiter comes under a wider rule that is added": func(s *scene) {
		s.open("1 concurrent")
		own := s.pass("a", 1)
		w := s.queue("a", 1)
		s.setPolicy("1 concurrent; 1 concurrent global")
		shared := s.pass("b", 1)
		own.Release()
		w.waits()
		shared.Release()
		w.granted()
	},
	"a waiter leaves the line of a wider rule that is dropped": func(s *scene) {
		s.open("5 concurrent; 5 concurrent global")
		s.pass("a", 1)
		w := s.queue("b", 5)
		s.setPolicy("5 concurrent")
		w.granted()
		s.pass("c", 4, s.using("5 concurrent global"))
	},
	"a waiter that lacks what the new policy needs fails": func(s *scene) {
		s.open("1 concurrent")
		p := s.pass("k", 1)
		without, with := s.queue("k", 1), s.queue("k", 1, org("x"))
		s.setPolicy("1 concurrent; 5/s by org")
		without.fails(limiter.ErrInvalid)
		p.Release()
		with.granted()
	},
	"a waiter with its own policy keeps it": func(s *scene) {
		s.open("1 concurrent")
		p := s.pass("k", 1)
		w := s.queue("k", 1, s.using("1 concurrent"))
		s.setPolicy("9 concurrent")
		w.waits()
		p.Release()
		w.granted()
	},
	"a semaphore that shrinks drains before it admits": func(s *scene) {
		s.open("3 concurrent")
		held := []limiter.Permit{s.pass("k", 1), s.pass("k", 1), s.pass("k", 1)}
		w := s.queue("k", 1)
		s.setPolicy("1 concurrent")
		for _, p := range held {
			w.waits()
			p.Release()
		}
		w.granted()
	},
}
