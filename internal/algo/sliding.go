package algo

import "slices"

// slicesPerPeriod bounds a log: charges that expire within the same such
// fraction of the period share an entry, which expires with the latest.
const slicesPerPeriod = 60

// Entry is usage that a sliding window frees at Expiry. A log is in order of
// Expiry.
type Entry struct{ Expiry, Count int64 }

// Entries returns the log of a sliding window.
func (s *State) Entries() []Entry {
	if s.More == nil {
		return nil
	}
	return s.More.Log
}

func sameSlice(r *Rule, a, b int64) bool {
	width := r.Period / slicesPerPeriod
	return a/width == b/width
}

func (s *State) advanceSliding(r *Rule, now int64) {
	if lag := s.At - now; lag > max(r.Period, smallSetback) {
		s.shift(-lag)
		s.At = now
	}
	s.expire(now)
	if now > s.At || s.Used == 0 {
		s.At = now
	}
}

func (s *State) shift(by int64) {
	log := s.Entries()
	for i := range log {
		log[i].Expiry += by
	}
}

func (s *State) expire(now int64) {
	log, n := s.Entries(), 0
	for ; n < len(log) && log[n].Expiry <= now; n++ {
		s.Used -= log[n].Count
	}
	if n > 0 {
		s.More.Log = slices.Delete(log, 0, n)
	}
}

func (s *State) record(r *Rule, expiry, n int64) {
	s.Used += n
	if s.More == nil { // one allocation, and one cache line, while the log has one entry
		first := new(struct {
			More
			room [1]Entry
		})
		s.More, first.Log = &first.More, first.room[:0]
	}
	log := s.More.Log
	i := len(log)
	for ; i > 0; i-- {
		e := &log[i-1]
		if sameSlice(r, e.Expiry, expiry) {
			e.Expiry, e.Count = max(e.Expiry, expiry), e.Count+n
			return
		}
		if e.Expiry < expiry {
			break
		}
	}
	s.More.Log = slices.Insert(log, i, Entry{expiry, n})
}

func (s *State) unrecord(r *Rule, expiry, n int64) {
	log := s.Entries()
	for i := len(log) - 1; i >= 0; i-- {
		if e := &log[i]; sameSlice(r, e.Expiry, expiry) {
			n = min(n, e.Count)
			s.Used -= n
			if e.Count -= n; e.Count == 0 {
				s.More.Log = slices.Delete(log, i, i+1)
			}
			return
		}
	}
}

// overdrawSliding makes each capacity's worth of debt last a period longer
// than the one before.
func (s *State) overdrawSliding(r *Rule, n int64) {
	for n > 0 {
		periods := s.Used/r.Capacity + 1
		part := min(n, periods*r.Capacity-s.Used)
		s.record(r, s.At+periods*r.Period, part)
		n -= part
	}
}

// waitSliding returns how long until the window has let need more through.
func (s *State) waitSliding(r *Rule, need, now int64) int64 {
	periods := max(need-1, 0) / r.Capacity
	wait, _ := mulAddDiv(periods, r.Period, 0, 1)
	if target := (periods+1)*r.Capacity - need; s.Used > target {
		wait += s.untilSliding(target, now)
	}
	return wait
}

func (s *State) untilSliding(target, now int64) int64 {
	log := s.More.Log
	i, kept := len(log)-1, int64(0)
	// Come from the nearer end: a denial looks for the oldest entries, and a
	// status for the newest.
	if target > s.Used/2 {
		for i, kept = 0, s.Used-log[0].Count; kept > target; kept -= log[i].Count {
			i++
		}
		return log[i].Expiry - now
	}
	for ; kept+log[i].Count <= target; i-- {
		kept += log[i].Count
	}
	return log[i].Expiry - now
}
