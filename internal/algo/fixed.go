package algo

// EndJitter is how far two readings of one window's end can differ. Redis tells it as
// a time to live, and a replica that writes back usage can move it by a round trip.
const EndJitter = 1_000_000

// WindowEnd returns the end of a fixed window that opens at now.
func (r *Rule) WindowEnd(now int64) int64 {
	switch {
	case r.Calendar != nil:
		_, end := r.Calendar.Window(now)
		return end
	case r.Aligned:
		return now - now%r.Period + r.Period
	}
	return now + r.Period
}

// later returns the end of the nth window after the one that ends at end.
func (r *Rule) later(end, n int64) int64 {
	if r.Calendar != nil {
		return r.Calendar.Later(end, n)
	}
	length, _ := mulAddDiv(n, r.Period, 0, 1)
	return end + length
}

func (s *State) advanceFixed(was, r *Rule, now int64) {
	// Debt fills the windows that follow, back to back.
	for s.Used > 0 && now >= s.At {
		s.Used, s.Part = s.Part, max(s.Part-was.Capacity, 0)
		if s.Used > 0 {
			s.At = r.later(s.At, 1)
		}
	}
	if s.Part > 0 {
		s.Used -= max(s.Part-MaxDebt*r.Capacity, 0)
		s.Part = min(s.Part, MaxDebt*r.Capacity, max(s.Used-r.Capacity, 0))
	}
	if left := s.At - now - smallSetback; left > r.Period && left > r.longestWindow() {
		s.At = r.WindowEnd(now)
	}
}

// longestWindow is the most that can be left of a window unless the clock has gone back. A day
// or a week shares its count with the same in a time zone, where daylight saving can lengthen it.
func (r *Rule) longestWindow() int64 {
	const hour, day = 3600e6, 86400e6
	if r.Period == day || r.Period == 7*day {
		return r.Period + 2*hour
	}
	return r.Period
}

func (s *State) waitFixed(r *Rule, ahead, cost, now int64) int64 {
	end := s.At
	if s.Used == 0 {
		end = r.WindowEnd(now)
	}
	unserved := max(ahead-max(r.Capacity-s.Used, 0), 0)
	if windows := (s.Part + unserved + cost - 1) / r.Capacity; windows > 0 {
		end = r.later(end, windows)
	}
	return end - now
}

func (s *State) refundFixed(r *Rule, n, end int64) {
	if s.At > end+min(r.Period/2, EndJitter) {
		return
	}
	s.Used, s.Part = max(s.Used-n, 0), max(s.Part-n, 0)
}
