package limitertest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
)

// onCalendar opens a policy as it is written. Simulated time starts on 1 January 2000, UTC.
func (s *scene) onCalendar(policy string) {
	s.needsSimulatedTime()
	s.open("unlimited")
	s.setCalendar(policy)
}

func (s *scene) setCalendar(policy string) {
	p, err := limiter.ParsePolicy(policy)
	require.NoError(s, err)
	for _, c := range s.clients {
		require.NoError(s, c.SetPolicy(p))
	}
}

func (s *scene) date(text string) time.Time {
	t, err := time.Parse(time.RFC3339, text)
	require.NoError(s, err)
	return t
}

func (s *scene) onDate(text string) { s.at(s.date(text).Sub(s.start)) }

// spentUntil spends what is left of a window, and checks its end and its length.
func (s *scene) spentUntil(end string, length time.Duration, args ...limiter.Arg) {
	s.pass("k", 1000, append(args, limiter.AtLeast(1))...)
	status := s.deny("k", 1, args...).Status()
	require.Equal(s, s.date(end).UTC(), time.Now().Add(status.RetryAfter).UTC())
	require.Equal(s, status.RetryAfter, status.ResetAfter)
	require.Equal(s, length, status.Window)
	s.before(s.date(end).Sub(s.start))
	s.deny("k", 1, args...)
	s.onDate(end)
}

func (s *scene) anchor(zone, text string) limiter.Arg {
	loc, err := time.LoadLocation(zone)
	require.NoError(s, err)
	return limiter.Anchor(s.date(text).In(loc))
}

var calendars = scenarios{
	"months start on the first, and February has 29 days in a leap year": func(s *scene) {
		s.onCalendar("3/month")
		s.onDate("2000-01-20T12:00:00Z")
		s.spentUntil("2000-02-01T00:00:00Z", 31*day)
		s.spentUntil("2000-03-01T00:00:00Z", 29*day)
		require.Equal(s, 31*day, s.peek("k")[0].ResetAfter)
	},
	"each permit tells of the month in which it was decided": func(s *scene) {
		s.onCalendar("3/month")
		var permits []limiter.Permit
		for _, date := range []string{"2000-01-31T00:00:00Z", "2000-02-29T00:00:00Z", "2000-03-31T00:00:00Z"} {
			s.onDate(date)
			permits = append(permits, s.pass("k", 1), s.pass("k", 2), s.deny("k", 1), s.deny("k", 1), s.deny("k", 1))
		}
		for i, p := range permits {
			require.Equal(s, []time.Duration{31 * day, 29 * day, 31 * day}[i/5], p.Status().Window)
			require.Equal(s, day, p.Status().ResetAfter)
		}
	},
	"an anchor on the 31st is the last day of a shorter month": func(s *scene) {
		s.onCalendar("3/month")
		anchor := s.anchor("UTC", "1999-08-31T09:30:00Z")
		s.spentUntil("2000-01-31T09:30:00Z", 31*day, anchor)
		s.spentUntil("2000-02-29T09:30:00Z", 29*day, anchor)
		s.spentUntil("2000-03-31T09:30:00Z", 31*day, anchor)
	},
	"days have 23 and 25 hours where the clocks change": func(s *scene) {
		s.onCalendar("3/day in America/Los_Angeles")
		s.onDate("2000-04-02T00:00:00-08:00")
		s.spentUntil("2000-04-03T00:00:00-07:00", 23*hour)
		s.onDate("2000-10-29T05:00:00-08:00")
		s.spentUntil("2000-10-30T00:00:00-08:00", 25*hour)
	},
	"a denial under a plain day does not shorten a day of 25 hours": func(s *scene) {
		s.onCalendar("2/day in Europe/Berlin")
		s.onDate("2000-10-29T00:10:00+02:00")
		s.pass("k", 2)
		s.deny("k", 1, s.using("2/day fixed"))
		s.deny("k", 1, s.using("2/day fixed aligned"))
		s.onDate("2000-10-29T23:59:00+01:00")
		s.deny("k", 1)
	},
	"a window lasts through its last millisecond": func(s *scene) {
		s.onCalendar("unlimited")
		for i, policy := range []string{"2/day in UTC", "2/day fixed aligned as plain", "2/day in UTC as both; 9/s global"} {
			s.setCalendar(policy)
			end := time.Duration(i+1) * day
			s.pass("k", 1)
			s.at(end - 1500*time.Microsecond)
			require.Equal(s, 1500*time.Microsecond, s.deny("k", 2).Status().RetryAfter, policy)
			s.at(end - 999*time.Microsecond)
			s.pass("k", 1)
			s.at(end - time.Microsecond)
			require.Equal(s, time.Microsecond, s.deny("k", 1).Status().RetryAfter, policy)
			s.at(end)
			require.EqualValues(s, 2, s.peek("k")[0].Remaining)
		}
	},
	"an override keeps the rule's zone unless it names its own": func(s *scene) {
		s.onCalendar("2/month in Asia/Tokyo; 2/day in Asia/Tokyo")
		for text, want := range map[string][2]time.Duration{
			"5/month; 5/day fixed":                {31*day - 9*hour, 15 * hour},
			"5/month in UTC; 5/day in UTC":        {31 * day, day},
			"5/month in UTC; 5/day fixed aligned": {31 * day, day},
		} {
			key := text
			s.override(limiter.Key(key), text)
			for i, status := range s.pass(key, 1).Statuses() {
				require.Equal(s, want[i]-time.Since(s.start), status.ResetAfter, text)
			}
		}
	},
	"weeks start on Monday": func(s *scene) {
		s.onCalendar("3/week in Asia/Kolkata")
		s.spentUntil("2000-01-03T00:00:00+05:30", 7*day)
	},
	"an anchor in the hour that is skipped still starts a month": func(s *scene) {
		s.onCalendar("3/month")
		anchor := s.anchor("America/Los_Angeles", "1999-12-02T02:30:00-08:00")
		s.onDate("2000-03-20T00:00:00Z")
		s.spentUntil("2000-04-02T03:30:00-07:00", 31*day, anchor)
		s.spentUntil("2000-05-02T02:30:00-07:00", 30*day-hour, anchor)
	},
	"debt runs into the next months": func(s *scene) {
		s.onCalendar("100 tokens/month")
		s.settle(s.pass("k", 1, tokens(10)), 230)
		s.retryAfter(60*day, s.deny("k", 1, tokens(70)))
		s.onDate("2000-02-15T00:00:00Z")
		s.deny("k", 1, tokens(1))
		s.onDate("2000-03-15T00:00:00Z")
		s.left("k", 70)
	},
	"a changed anchor starts with the next window, and mints nothing": func(s *scene) {
		s.onCalendar("3/month")
		moved := s.anchor("UTC", "2000-01-10T00:00:00Z")
		s.pass("k", 3)
		s.onDate("2000-01-15T00:00:00Z")
		s.retryAfter(17*day, s.deny("k", 1, moved))
		s.onDate("2000-02-01T00:00:00Z")
		s.spentUntil("2000-02-10T00:00:00Z", 31*day, moved)
	},
	"a customer's anchor does not move a month that all customers share": func(s *scene) {
		s.onCalendar("3/month; 100/month global")
		statuses := s.pass("k", 1, s.anchor("UTC", "1999-12-10T00:00:00Z")).Statuses()
		require.Equal(s, 9*day, statuses[0].ResetAfter)
		require.Equal(s, 31*day, statuses[1].ResetAfter)
	},
	"a named day keeps its usage when it gains or loses a zone": func(s *scene) {
		s.onCalendar("10/day fixed as daily")
		berlin, err := limiter.ParsePolicy("10/day in Europe/Berlin as daily")
		require.NoError(s, err)
		s.pass("k", 6)
		s.deny("k", 5, limiter.Using(berlin))
		s.pass("other", 6, limiter.Using(berlin))
		s.deny("other", 5)
	},
	"a waiter is granted when the day turns": func(s *scene) {
		s.onCalendar("1/day in Europe/Berlin")
		s.onDate("2000-01-01T23:59:50+01:00")
		s.pass("k", 1)
		s.queue("k", 1).grantedAt(23 * hour)
	},
}
