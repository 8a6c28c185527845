package core

import "github.com/limiter/limiter/internal/algo"

// Permit is four words, so that it travels in registers. For a decision under
// one rule they are the whole answer, and nothing is allocated.
type Permit struct {
	source  *Source
	room    int64
	verdict int64 // the weight admitted, negated; or twice the wait, plus one if paused
	reset   int64 // for a Slot, its generation
}

// Source is what stands behind a Permit: a Rule, with a Slot if one is held,
// or else a Grant. It never changes once a Permit points to it.
type Source struct {
	Rule     *Rule
	Degraded bool  // with a Rule: it decided without Redis
	end      int64 // with a Rule that has a calendar: of the window in which it decided
	Slot     Slot
	Grant    interface{ Release() } // a limiter.Grant
}

// Slot is a reusable handle on held capacity. Only the current generation
// frees it.
type Slot interface{ Free(generation int64) }

// Admitted returns the permit of a call of weight n admitted under r alone.
func (r *Rule) Admitted(n, room, reset int64) Permit { return Permit{&r.source, room, -n, reset} }

// Refused returns the permit of a call denied under r alone.
func (r *Rule) Refused(room, retry, reset int64) Permit {
	return Permit{&r.source, room, 2 * retry, reset}
}

// Permit returns the permit of a call whose only claim is c, and that holds nothing.
// It was denied if granted is 0.
func (c *Claim) Permit(granted int64, degraded bool) Permit {
	p := c.Rule.Admitted(granted, c.Room, c.Reset)
	if granted == 0 {
		p = c.Rule.Refused(c.Room, c.Retry, c.Reset)
	}
	if c.Paused {
		p.verdict++
	}
	if degraded {
		p.source = &c.Rule.degraded
	}
	return p.InWindow(c.Mark.At)
}

// InWindow returns p with the end of the window in which it was decided, if its rule has a
// calendar. Its status needs that to tell the window's length.
func (p Permit) InWindow(end int64) Permit {
	if p.source.Rule.Calendar != nil {
		p.source = p.source.inWindow(end)
	}
	return p
}

// inWindow returns a copy of s with an end. The calls of one window share that copy.
func (s *Source) inWindow(end int64) *Source {
	shared := s.Rule.latest
	if shared == nil {
		return &Source{Rule: s.Rule, Degraded: s.Degraded, end: end}
	}
	last := shared.Load()
	if last == nil || last.Rule != s.Rule || last.Degraded != s.Degraded || max(end-last.end, last.end-end) > algo.EndJitter {
		last = &Source{Rule: s.Rule, Degraded: s.Degraded, end: end}
		shared.Store(last)
	}
	return last
}

// Permit returns the permit for n slots that s stands behind.
func (s *Source) Permit(n, room, generation int64) Permit { return Permit{s, room, -n, generation} }

// Source returns what stands behind p, or nil for the zero Permit.
func (p Permit) Source() *Source { return p.source }

// Granted returns the weight that p admitted under its Source's Rule.
func (p Permit) Granted() int64 { return max(-p.verdict, 0) }

// Room returns what p's call left of its Source's Rule.
func (p Permit) Room() int64 { return p.room }

// Release frees what p holds.
func (p Permit) Release() {
	if p.source != nil && p.source.Slot != nil {
		p.source.Slot.Free(p.reset)
	}
}

// Granted makes s, which is new, stand for g, and returns its permit.
func Granted(s *Source, g interface{ Release() }) Permit {
	if g == nil {
		return Permit{}
	}
	s.Grant, s.Slot = g, (*grantSlot)(s)
	return Permit{source: s}
}

// grantSlot lets Release, which is small enough to inline, treat a Grant as a Slot.
type grantSlot Source

func (s *grantSlot) Free(int64) { s.Grant.Release() }

// Status returns the answer that p carries for its Source's Rule.
func (p Permit) Status() Status {
	c := Claim{Rule: p.source.Rule}
	c.Room, c.Mark.At = p.room, p.source.end
	if p.verdict >= 0 {
		c.Denied, c.Retry, c.Paused = true, p.verdict/2, p.verdict%2 == 1
	}
	if p.source.Slot == nil {
		c.Reset = c.Rule.ResetOf(p.reset)
	}
	return c.Status(p.source.Degraded)
}
