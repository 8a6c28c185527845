package limitertest

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

var accountsOnAnyRate = scenarios{
	"a lower limit is no debt": func(s *scene) {
		s.needsSimulatedTime()
		s.open(s.rate("1000/min"))
		s.pass("k", 1000)
		s.setPolicy(s.rate("10/min"))
		wait := s.deny("k", 1).Status().RetryAfter
		require.LessOrEqual(s, wait, 2*minute)
		s.at(wait)
		s.pass("k", 1)
	},
	"two policies admit no more than the sum of what each would": func(s *scene) {
		s.needsSimulatedTime()
		s.open(s.rate("600/h") + " as plan")
		admitted, other := 0, s.using(s.rate("10/min")+" as plan")
		for i := range time.Duration(30) {
			s.at(i * 10 * sec)
			for _, args := range [][]limiter.Arg{{limiter.AtLeast(1)}, {limiter.AtLeast(1), other}} {
				p, _ := s.try("k", 1000, args...)
				admitted += int(p.Granted())
			}
		}
		require.GreaterOrEqual(s, admitted, 600)
		if s.kind == "bucket" { // which refill meanwhile
			admitted -= 50 + 10
		}
		require.LessOrEqual(s, admitted, 650)
	},
	"a call under another period erases nothing": func(s *scene) {
		s.needsSimulatedTime()
		s.open(s.rate("100/day") + " as plan")
		s.pass("k", 100)
		_, _ = s.try("k", 1, s.using(s.rate("10/min")+" as plan")) // a window may count it afresh
		s.at(2 * minute)
		s.deny("k", 1)
	},
	"a refund of a charge from before a reset returns nothing": func(s *scene) {
		s.open(s.rate("100 tokens/30day"))
		before := s.pass("k", 1, tokens(60))
		s.at(sec)
		s.reset("k")
		since := s.pass("k", 1, tokens(90))
		s.settle(before, 0)
		s.left("k", 10)
		s.settle(since, 50)
		s.left("k", 50)
	},
	"Settle works with a context that has ended": func(s *scene) {
		s.open(s.rate("100 tokens/30day"))
		p := s.pass("k", 1, tokens(60))
		ended, end := context.WithCancel(s.ctx)
		end()
		require.NoError(s, p.Settle(ended, "tokens", 10))
		s.left("k", 90)
	},
	"a status has all that a usage page shows": func(s *scene) {
		s.open(s.rate("100/30day") + " by org as plan")
		s.pass("k", 30, org("x"))
		got := s.peek("k", org("x"))[0]
		require.Equal(s, limiter.Status{
			Rule: "plan", Scope: "org", Limit: 100, Burst: 100, Used: 30, Remaining: 70, Window: s.scaled(30 * day), ResetAfter: got.ResetAfter,
		}, got)
	},
}

var accounts = scenarios{
	"settling an older permit does not lift an override's slower rate": func(s *scene) {
		s.open("10 tokens/min burst 100")
		older, newer := s.pass("k", 1, tokens(10)), s.pass("k", 1, tokens(10))
		s.override(limiter.Key("k"), "1 tokens/min burst 100")
		s.pass("k", 1, tokens(60))
		s.settle(older, 9)
		s.setPolicy("20 tokens/min burst 100")
		s.settle(newer, 11)
		require.Greater(s, s.peek("k")[0].ResetAfter, s.scaled(hour))
		if !s.real {
			s.at(s.now + 10*minute)
			s.deny("k", 1, tokens(40))
		}
	},
	"a late refund mints nothing": func(s *scene) {
		s.needsSimulatedTime()
		s.open("1000 tokens/s")
		var streams []limiter.Permit
		for i := range time.Duration(3) {
			s.at(i * sec)
			streams = append(streams, s.pass("k", 1, tokens(1000)))
		}
		s.at(3 * sec)
		s.pass("k", 1, tokens(1000))
		for _, p := range streams {
			s.settle(p, 50)
			s.deny("k", 1, tokens(1))
		}
	},
	"a bucket refunds what it has not regained": func(s *scene) {
		s.needsSimulatedTime()
		s.open("100 tokens/100s")
		first, second := s.pass("k", 1, tokens(40)), s.pass("k", 1, tokens(60))
		s.at(10 * sec)
		s.settle(second, 20) // none of which has been regained
		s.left("k", 50)
		s.settle(first, 0)
		s.left("k", 80)
	},
	"Also adds a rule to any plan": func(s *scene) {
		s.open("10/day")
		search := limiter.Also(s.policy("2/day as search"))
		s.pass("k", 1, search)
		s.drain("k", 1, s.using("100/day"), search)
		s.left("k", 8)
		s.refuse(limiter.ErrInvalid, "share one count", "k", 1, limiter.Also(s.policy("5/day")))
	},
}

var partsOfAnyRule = scenarios{
	"AtLeast grants what there is room for": func(s *scene) {
		s.open(s.rule(10))
		require.EqualValues(s, 3, s.pass("k", 3, limiter.AtLeast(1)).Granted())
		require.Zero(s, s.deny("k", 100, limiter.AtLeast(8)).Granted())
		p := s.pass("k", 100, limiter.AtLeast(2))
		require.EqualValues(s, 7, p.Granted())
		s.left("k", 0)
		require.NoError(s, p.Refund(s.ctx, 7))
		p.Release()
		s.left("k", 7)
	},
	"only the least must fit": func(s *scene) {
		s.open(s.rule(10))
		s.refuse(limiter.ErrExceedsCapacity, "11", "k", 20, limiter.AtLeast(11))
		s.refuse(limiter.ErrInvalid, "AtLeast(3)", "k", 2, limiter.AtLeast(3))
		s.refuse(limiter.ErrInvalid, "AtLeast(0)", "k", 2, limiter.AtLeast(0))
		s.left("k", 10)
	},
	"a waiter gets as much as there is when its least fits": func(s *scene) {
		s.open(s.rule(5))
		s.pass("k", 4)
		w := s.queue("k", 100, limiter.AtLeast(2))
		s.setPolicy(s.rule(9))
		require.EqualValues(s, 5, w.granted().Granted())
	},
}

var parts = scenarios{
	"the tightest rule sets what all are charged": func(s *scene) {
		s.open("10/day; 6/day fixed by org; 8 concurrent global; 90 tokens/day")
		p := s.pass("k", 100, limiter.AtLeast(1), org("x"), tokens(5))
		require.EqualValues(s, 6, p.Granted())
		require.Equal(s, []int64{4, 0, 2, 85}, remaining(p.Statuses()))
		require.NoError(s, p.Refund(s.ctx, 2))
		require.Equal(s, []int64{6, 2, 2, 85}, remaining(s.peek("k", org("x"))))
		p.Release()
		require.Equal(s, []int64{6, 2, 8, 85}, remaining(s.peek("k", org("x"))))
	},
	"no more is refunded than is left": func(s *scene) {
		s.open("10/day")
		p := s.pass("k", 5, limiter.Refundable())
		require.NoError(s, p.Refund(s.ctx, 3))
		for _, n := range []int64{3, -1} {
			require.ErrorIs(s, p.Refund(s.ctx, n), limiter.ErrInvalid)
		}
		require.NoError(s, p.Refund(s.ctx, 2))
		require.ErrorIs(s, s.pass("k", 1).Refund(s.ctx, 1), limiter.ErrInvalid)
		s.left("k", 9)
	},
	"a refund wakes a waiter": func(s *scene) {
		s.open("10/day global")
		p := s.pass("a", 10, limiter.Refundable())
		w := s.queue("b", 4)
		require.NoError(s, p.Refund(s.ctx, 4))
		w.granted()
	},
}
