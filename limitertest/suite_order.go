package limitertest

import (
	"context"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

var urgent, batch = limiter.Priority(5), limiter.Priority(-5)

var orderOnAnyRule = scenarios{
	"a call passes only waiters of a lower priority": func(s *scene) {
		s.open(s.rule(10))
		s.pass("k", 1)
		heavy := s.queue("k", 10)
		s.deny("k", 1)
		s.deny("k", 1, batch)
		s.pass("k", 1, urgent)
		s.acquire(s.ctx, s.next(), "k", 1, urgent).granted()
		heavy.waits()
	},
	"room goes to the highest priority, and to the earliest within it": func(s *scene) {
		s.open(s.rule(1))
		s.pass("k", 1)
		low, plain, first, second := s.queue("k", 1, batch), s.queue("k", 1), s.queue("k", 1, urgent), s.queue("k", 1, urgent)
		for i, next := range []*caller{first, second, plain} {
			s.setPolicy(s.rule(int64(2 + i)))
			next.granted()
			low.waits()
		}
	},
	"a priority out of range is refused": func(s *scene) {
		s.open(s.rule(2))
		s.refuse(limiter.ErrInvalid, "priority 11", "k", 1, limiter.Priority(11))
		s.refuse(limiter.ErrInvalid, "priority -11", "k", 1, limiter.Priority(-11))
		s.pass("k", 1, limiter.Priority(10))
		s.pass("k", 1, limiter.Priority(-10))
	},
}

func onModel(name string) limiter.Arg { return limiter.Scope("model", name) }

var order = scenarios{
	"priority holds at a rule that keys share": func(s *scene) {
		s.open("5 concurrent; 1 concurrent global")
		held := s.pass("a", 1)
		plain, other, first := s.queue("a", 1), s.queue("b", 1), s.queue("a", 1, urgent)
		for _, next := range []*caller{first, plain, other} {
			held.Release()
			held = next.granted()
		}
	},
	"a key's calls keep their order when a higher priority takes the room that they had": func(s *scene) {
		s.open("5 concurrent by org fair; 5 concurrent global")
		elsewhere := s.pass("c", 3, org("y"))
		older, later := s.queue("a", 4, org("x")), s.queue("a", 2, org("x"))
		taken := s.pass("b", 2, org("x"), urgent)
		elsewhere.Release()
		older.waits()
		later.waits()
		taken.Release()
		older.granted().Release()
		later.granted()
	},
	"a waiter under two scopes is not starved by callers that need one": func(s *scene) {
		s.open("1 concurrent by org; 1 concurrent by model")
		held := []limiter.Permit{s.pass("a", 1, org("x"), onModel("other")), s.pass("b", 1, org("other"), onModel("m"))}
		both := s.queue("k", 1, org("x"), onModel("m"))
		for round := 0; !both.returned(); round++ {
			require.Less(s, round, 5, "it starves")
			args := [][]limiter.Arg{{org("x"), onModel(fmt.Sprint(round))}, {org(fmt.Sprint(round)), onModel("m")}}[round%2]
			rival := s.acquire(s.ctx, s.next(), fmt.Sprint("rival", round), 1, args...)
			s.catchUp(rival.client, rival.key)
			held[round%2].Release()
			s.catchUp(both.client, both.key)
			if s.real { // where a waiter takes several round trips to go from one queue to the next
				select {
				case <-both.done:
				case <-rival.done:
				case <-time.After(promptly):
				}
			}
			if rival.returned() {
				held[round%2] = rival.permit
			}
		}
		require.NoError(s, both.err)
	},
	"a burst of one key is not passed by a later key": func(s *scene) {
		s.open("1 concurrent by model; 100000/day")
		held, burst := s.pass("a", 1, onModel("m")), make([]*caller, 6)
		for i := range burst {
			burst[i] = s.queue("a", 1, onModel("m"))
		}
		for _, next := range append(burst, s.queue("b", 1, onModel("m"))) {
			held.Release()
			held = next.granted()
		}
	},
	"a denial behind a waiter names the rule that it waits for": func(s *scene) {
		s.open("1 concurrent; 1000/day fixed")
		s.pass("k", 1)
		s.queue("k", 1)
		status := s.deny("k", 1).Status()
		require.Equal(s, "1 concurrent", status.Rule)
		require.Zero(s, status.RetryAfter)
	},
	"a denial behind waiters names their rule although the call lacks it": func(s *scene) {
		s.open("100/h")
		export := limiter.Also(s.policy("1/h as export"))
		s.pass("k", 1, export)
		s.queue("k", 1, export)
		s.queue("k", 1, export)
		denied := s.deny("k", 1)
		require.Equal(s, "export", denied.Status().Rule)
		s.retryAfter(2*hour, denied)
		require.Equal(s, []int64{99, 0}, remaining(denied.Statuses()))
		require.False(s, denied.Statuses()[0].Denied)
		s.left("k", 99)
		late := s.acquire(s.until(30*minute), s.next(), "k", 1).fails(limiter.ErrLimited, context.DeadlineExceeded)
		require.Equal(s, "export", late.Status().Rule)
		s.acquire(s.until(3*hour), s.next(), "k", 1).waits()
	},
	"a denial behind a waiter of a smaller plan has that plan's time": func(s *scene) {
		s.open("100/h fixed")
		small := s.using("1/h fixed")
		s.pass("k", 1, small)
		s.queue("k", 1, small)
		denied := s.deny("k", 1)
		require.EqualValues(s, 1, denied.Status().Limit)
		s.retryAfter(hour, denied)
	},
	"a denial behind a call of its key names the scope that that one waits for": func(s *scene) {
		s.open("100/h; 1/h by org")
		s.pass("other", 1, org("a \"busy\", one"))
		s.queue("k", 1, org("a \"busy\", one"))
		denied := s.deny("k", 1, org("idle"))
		require.Equal(s, "org", denied.Status().Scope)
		s.retryAfter(hour, denied)
	},
	"a denial behind a waiter of another rule counts what that will take of the call's own": func(s *scene) {
		s.open("1/h")
		shared := limiter.Also(s.policy("1/2h by org"))
		s.pass("other", 1, shared, org("x"))
		s.queue("k", 1, shared, org("x"))
		denied := s.deny("k", 1)
		require.Equal(s, "org", denied.Status().Scope)
		s.retryAfter(3*hour, denied)
	},
	"a waiter is not refused for time at a wider rule that has passed": func(s *scene) {
		s.open("1/2s as own; 1/5s global")
		s.pass("k", 1)
		s.queue("k", 1, s.using("1/2s as own"))
		s.acquire(s.until(6*sec+sec/2), s.next(), "k", 1).grantedAt(5 * sec)
	},
	"a denial in the global queue names another key's semaphore": func(s *scene) {
		s.open("100/h global")
		exclusive := limiter.Also(s.policy("1 concurrent global"))
		s.pass("a", 1, exclusive)
		s.queue("b", 1, exclusive)
		require.Equal(s, "1 concurrent global", s.deny("c", 1).Status().Rule)
	},
	"a denial behind waiters has the time of their queue": func(s *scene) {
		s.open("1/h")
		s.pass("k", 1)
		s.queue("k", 1)
		s.queue("k", 1, batch)
		s.retryAfter(hour, s.deny("k", 1, urgent))
		s.retryAfter(2*hour, s.deny("k", 1))
		s.retryAfter(3*hour, s.deny("k", 1, batch))
	},
	"a waiter that the queue would keep past its deadline leaves at once": func(s *scene) {
		s.open("1/h")
		s.pass("k", 1)
		for range 5 {
			s.acquire(s.until(5*hour+30*minute), s.next(), "k", 1).waits()
		}
		s.acquire(s.until(5*hour+30*minute), s.next(), "k", 1).fails(limiter.ErrLimited, context.DeadlineExceeded)
		s.acquire(s.until(5*hour+30*minute), s.next(), "k", 1, urgent).waits()
	},
}

var fairness = scenarios{
	"keys take turns at a slot, each in its own order": func(s *scene) {
		s.open("1 concurrent global fair")
		held := s.pass("big", 1)
		big := []*caller{s.queue("big", 1), s.queue("big", 1), s.queue("big", 1), s.queue("big", 1)}
		small := []*caller{s.queue("small", 1), s.queue("small", 1)}
		for _, next := range []*caller{big[0], small[0], big[1], small[1], big[2], big[3]} {
			held.Release()
			held = next.granted()
		}
	},
	"keys get equal shares of a rate's cost": func(s *scene) {
		s.needsSimulatedTime()
		s.open("1 tokens/s burst 3 by org fair")
		s.pass("heavy", 1, tokens(3), org("x"))
		wait := func(key string, cost int64) *caller { return s.queue(key, 1, tokens(cost), org("x")) }
		heavy := []*caller{wait("heavy", 3), wait("heavy", 3)}
		light := []*caller{wait("light", 1), wait("light", 1), wait("light", 1), wait("light", 1)}
		for i, next := range []*caller{light[0], light[1], heavy[0], light[2], light[3], heavy[1]} {
			next.grantedAt([]time.Duration{1, 2, 5, 6, 7, 10}[i] * sec)
		}
	},
	"an idle key saves up nothing": func(s *scene) {
		s.open("1 concurrent global fair")
		held, busy := s.pass("busy", 1), make([]*caller, 5)
		for i := range busy {
			busy[i] = s.queue("busy", 1)
		}
		for _, next := range busy[:3] {
			held.Release()
			held = next.granted()
		}
		late := []*caller{s.queue("late", 1), s.queue("late", 1)}
		for _, next := range []*caller{busy[3], late[0], busy[4], late[1]} {
			held.Release()
			held = next.granted()
		}
	},
	"keys go on taking turns when a limit is raised": func(s *scene) {
		s.open("1 concurrent global fair")
		s.pass("a", 1)
		// More than a back end is likely to move in one round trip.
		var a, b []*caller
		for range 18 {
			a = append(a, s.acquire(s.ctx, s.client(0), "a", 1).waits())
		}
		for range 3 {
			b = append(b, s.acquire(s.ctx, s.client(0), "b", 1).waits())
		}
		s.setPolicy("5 concurrent global fair")
		held := a[0].granted()
		for _, next := range []*caller{b[0], a[1], b[1]} {
			next.granted()
		}
		for _, next := range []*caller{a[2], b[2], a[3]} {
			next.waits()
			held.Release()
			held = next.granted()
		}
	},
	"priority goes before turns": func(s *scene) {
		s.open("1 concurrent global fair")
		held := s.pass("a", 1)
		other, first, second := s.queue("b", 1), s.queue("a", 1, urgent), s.queue("a", 1, urgent)
		for _, next := range []*caller{first, second, other} {
			held.Release()
			held = next.granted()
		}
	},
}
