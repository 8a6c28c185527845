package core

// Permit is four words, so that it travels in registers. For a decision under
// one rule they are the whole answer, and nothing is allocated.
type Permit struct {
	source    *Source
	remaining int64
	retry     int64 // 0 if admitted, else the wait plus one
	reset     int64 // for a Slot, its generation
}

// Source is what stands behind a Permit: a Rule, with a Slot if one is held,
// or else a Grant. It never changes once a Permit points to it.
type Source struct {
	Rule     *Rule
	Degraded bool // with a Rule: it decided without Redis
	Slot     Slot
	Grant    interface{ Release() } // a limiter.Grant
}

// Slot is a reusable handle on held capacity. Only the current generation
// frees it.
type Slot interface{ Free(generation int64) }

// Admitted returns the permit of a call admitted under r alone.
func (r *Rule) Admitted(remaining, reset int64) Permit {
	return Permit{&r.source, remaining, 0, reset}
}

// Refused returns the permit of a call denied under r alone.
func (r *Rule) Refused(remaining, retry, reset int64) Permit {
	return Permit{&r.source, remaining, retry + 1, reset}
}

// Permit returns the permit of a call whose only claim is c, and holds nothing.
func (c *Claim) Permit(degraded bool) Permit {
	p := c.Rule.Admitted(c.Remaining, c.Reset)
	if c.Denied() {
		p = c.Rule.Refused(c.Remaining, c.Retry(), c.Reset)
	}
	if degraded {
		p.source = &c.Rule.degraded
	}
	return p
}

// Permit returns a permit that s stands behind.
func (s *Source) Permit(remaining, generation int64) Permit {
	return Permit{s, remaining, 0, generation}
}

// Source returns what stands behind p, or nil for the zero Permit.
func (p Permit) Source() *Source { return p.source }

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

// Claim returns the answer that p carries for its Source's Rule.
func (p Permit) Claim() Claim {
	c := Claim{Rule: p.source.Rule, Remaining: p.remaining, Wait: max(p.retry-1, 0), Short: p.retry > 0}
	if p.source.Slot == nil {
		c.Reset = c.Rule.ResetOf(p.reset)
	}
	return c
}
