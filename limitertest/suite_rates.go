package limitertest

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

var anyRate = scenarios{
	"a retry passes at RetryAfter and not before": func(s *scene) {
		s.open(s.rate("4/3s"))
		s.pass("k", 4)
		s.at(sec)
		p := s.deny("k", 4)
		s.retryAfter(2*sec, p)
		s.lasts(2*sec, p.Status().ResetAfter)
		s.lasts(2*sec, s.peek("k")[0].ResetAfter)
		s.before(3 * sec)
		s.deny("k", 4)
		s.at(3 * sec)
		s.pass("k", 4)
	},
	"RetryAfter is true after any traffic": func(s *scene) {
		s.needsSimulatedTime()
		s.open(s.rate("17/13s"))
		grain := time.Microsecond
		if s.kind == "fixed" {
			grain = ms
		}
		random := rand.New(rand.NewPCG(1, 2))
		for denials := 0; denials < 15; {
			s.at(s.now + time.Duration(random.IntN(700))*ms)
			n := 1 + random.Int64N(9)
			if p, err := s.try("k", n); err != nil {
				due := s.now + p.Status().RetryAfter
				s.at(due - grain)
				s.retryAfter(grain, s.deny("k", n))
				s.at(due)
				s.pass("k", n)
				denials++
			}
		}
	},
	"denied calls do not slow the rate": func(s *scene) {
		s.hurry(2)
		s.open(s.rate("2/2s"))
		passed := 0
		for i := range time.Duration(100) {
			s.at(i * 100 * ms)
			passed += s.passes()
		}
		if s.kind == "bucket" {
			s.admitted(11, passed, sec)
		} else {
			s.admitted(10, passed, sec/2)
		}
	},
	"idling saves up no more than the limit": func(s *scene) {
		s.open(s.rate("3/2s"))
		s.pass("k", 1)
		s.at(6 * sec)
		s.pass("k", 3)
		s.deny("k", 2)
	},
	"the shortest period": func(s *scene) {
		s.needsSimulatedTime()
		s.open(s.rate("1000000000000/ms"))
		for i := range time.Duration(3) {
			s.at(i * ms)
			s.pass("k", 1e12)
			s.retryAfter(ms, s.deny("k", 1e12))
		}
	},
	"the longest period": func(s *scene) {
		s.open(s.rate("1/366day"))
		s.pass("k", 1)
		s.retryAfter(366*day, s.deny("k", 1))
	},
	"Release refunds nothing": func(s *scene) {
		s.open(s.rule(2))
		p := s.pass("k", 2)
		require.Nil(s, p.Lost())
		p.Release()
		s.deny("k", 1)
	},
	"Reset forgets the key's own rates and nothing else": func(s *scene) {
		s.open(s.rule(5) + ";" + s.rate("50 tokens/day") + ";" + s.rule(9) + " global;" + s.rule(9) + " by org; 7 concurrent")
		s.pass("k", 3, tokens(50), org("k"))
		s.pass("other", 1, tokens(1), org("k"))
		s.reset("k")
		s.reset("")
		require.Equal(s, []int64{5, 50, 5, 5, 4}, remaining(s.peek("k", org("k"))))
		require.Equal(s, []int64{4, 49, 5, 5, 6}, remaining(s.peek("other", org("k"))))
	},
	"Reset follows a call's own policy": func(s *scene) {
		s.open(s.rule(1))
		plan := s.using(s.rule(1) + " as plan")
		s.pass("k", 1)
		s.pass("k", 1, plan)
		s.reset("k", plan)
		s.drain("k", 1, plan)
		s.deny("k", 1)
	},
	"an exhausted key stays denied while other keys come and go": func(s *scene) {
		s.needsSimulatedTime()
		s.open(s.rate("1/10min"))
		s.pass("k", 1)
		for i := range 50 {
			s.at(time.Duration(i) * 10 * sec)
			s.pass(fmt.Sprint(i), 1, s.using(s.rate("1/s")))
		}
		s.before(10 * minute)
		s.deny("k", 1)
	},
}

var buckets = scenarios{
	"only a named bucket keeps its usage when its period changes": func(s *scene) {
		s.open("10/day as quota; 10/day")
		s.pass("k", 8)
		s.setPolicy("10/2day as quota; 10/2day")
		s.left("k", 2, 10)
	},
	"an idle bucket holds only its burst": func(s *scene) {
		s.hurry(4)
		s.open("1/s burst 10")
		s.pass("k", 1)
		s.at(30 * sec)
		passed := 0
		for range 100 {
			passed += s.passes()
		}
		s.admitted(10, passed, sec)
	},
	"no fraction of a token is dropped": func(s *scene) {
		s.hurry(4)
		s.open("10/30s burst 10")
		passed := 0
		for i := range time.Duration(31) {
			s.at(i * sec)
			passed += s.passes()
		}
		s.admitted(20, passed, 3*sec)
	},
	"a burst of one paces evenly": func(s *scene) {
		s.open("10/13s burst 1")
		s.pass("k", 1)
		s.before(1300 * ms)
		s.deny("k", 1)
		s.at(1300 * ms)
		s.pass("k", 1)
		s.refuse(limiter.ErrExceedsCapacity, "2", "k", 2)
	},
	"a burst can be larger than the limit": func(s *scene) {
		s.open("1/h burst 5")
		status := s.pass("k", 4).Status()
		require.Equal(s, []int64{1, 1}, []int64{status.Limit, status.Remaining})
		s.lasts(4*hour, status.ResetAfter)
		s.retryAfter(2*hour, s.deny("k", 3))
	},
	"ten idle years overflow nothing": func(s *scene) {
		s.needsSimulatedTime()
		s.skipIf(!s.h.InProcess, "too long for clients that keep in touch with a store")
		s.open("1000000000/s")
		s.pass("k", 1e9)
		s.at(3653 * day)
		s.pass("k", 1e9)
		s.deny("k", 1)
	},
	"a second refills exactly a second's worth": func(s *scene) {
		s.needsSimulatedTime()
		s.open("unlimited")
		for _, rate := range []int64{7, 1500, 3_000_000, 499_999_999_999} {
			key, policy := fmt.Sprint(rate), s.using(fmt.Sprintf("%d/s burst %d", rate, 2*rate))
			s.pass(key, 2*rate, policy)
			s.at(s.now + sec)
			s.pass(key, rate, policy)
			s.deny(key, 1, policy)
		}
	},
	"a wait of sixteen digits is exact": func(s *scene) {
		s.open("7/366day burst 500")
		s.pass("k", 500)
		const wait = 366 * day / time.Microsecond * 500 / 7 // 2258742857142857, and a seventh
		got := s.deny("k", 500).Status().RetryAfter
		s.lasts((wait+1)*time.Microsecond, got)
	},
	"a new rate applies from the moment of the change": func(s *scene) {
		s.needsSimulatedTime()
		s.open("1/s burst 100")
		s.pass("k", 100)
		s.at(10 * sec)
		s.setPolicy("10/s burst 100")
		s.at(12 * sec)
		s.left("k", 30)
		s.drain("k", 30)
	},
	"a slower rate keeps a key that the old rate would have forgotten": func(s *scene) {
		s.needsSimulatedTime()
		s.open("10/s as r")
		s.pass("k", 10)
		s.setPolicy("10/100s as r")
		s.deny("k", 1)
		s.at(30 * sec)
		s.drain("k", 3)
	},
	"a denied call keeps its key under a slower rate beside a wider rule": func(s *scene) {
		s.open("100/2s as r; 1000/s global")
		s.pass("k", 100)
		s.setPolicy("100/h as r; 1000/s global")
		s.deny("k", 90)
		s.at(4 * sec)
		s.deny("k", 90)
	},
}

var windows = scenarios{
	"a fixed window opens with the key's first call and ends on time": func(s *scene) {
		s.open("5/5s fixed")
		s.left("k", 5)
		s.at(sec)
		s.pass("k", 1)
		s.at(3 * sec)
		s.drain("k", 4)
		s.before(6 * sec)
		s.deny("k", 1)
		s.at(6 * sec)
		status := s.pass("k", 1).Status()
		require.EqualValues(s, 4, status.Remaining)
		s.lasts(5*sec, status.ResetAfter)
	},
	"an aligned daily quota resets at midnight UTC": func(s *scene) {
		s.needsSimulatedTime()
		s.open("2/day fixed aligned")
		midnight := time.Until(time.Now().Truncate(day).Add(day))
		s.at(midnight - hour)
		s.pass("k", 2)
		s.retryAfter(hour, s.deny("k", 1))
		s.before(midnight)
		s.deny("k", 1)
		s.at(midnight)
		s.drain("k", 2)
	},
	"an aligned window ends on the clock": func(s *scene) {
		s.open("2/day fixed aligned")
		reset := s.pass("k", 1).Status().ResetAfter
		end := time.Now().Add(reset)
		s.lasts(0, end.Sub(end.Round(s.scaled(day))))
	},
	"a sliding window frees each call a period after it": func(s *scene) {
		s.hurry(600)
		s.open("10/h sliding")
		s.pass("k", 1)
		s.at(59 * minute)
		s.pass("k", 8)
		s.at(62 * minute)
		s.drain("k", 2)
	},
	"a sliding window holds its bound in every stretch and is at most a sixtieth late": func(s *scene) {
		s.needsSimulatedTime()
		s.open("20/min sliding")
		var admitted []time.Duration
		within := func(d time.Duration) (n int) {
			for _, at := range admitted {
				if s.now-at < d {
					n++
				}
			}
			return n
		}
		random := rand.New(rand.NewPCG(3, 4))
		for s.now < 200*sec {
			s.at(s.now + time.Duration(random.IntN(1500))*ms)
			if s.passes() == 1 {
				admitted = append(admitted, s.now)
				require.LessOrEqual(s, within(minute), 20)
			} else {
				require.GreaterOrEqual(s, within(minute+sec), 20)
			}
		}
	},
	"a sliding window takes large costs": func(s *scene) {
		s.open("70000/day sliding")
		for range 7 {
			s.pass("k", 10_000)
		}
		s.retryAfter(day, s.deny("k", 10_000))
	},
}
