package algo

// Meter is a State that has been brought to the time of one decision.
type Meter struct {
	*State
	Rule *Rule // the call's, except that a bucket may still have the rate it had before
	Now  int64

	change *change // while a bucket is between two rates
}

// change is a bucket between two rates. Its meter works on a copy of the stored state.
type change struct {
	trial  State
	stored *State
	asked  *Rule
}

// Open brings s, last touched under was, to now for a call under r. If r replaced was
// at a known time, that is since; otherwise since is 0.
//
// A bucket whose two rules differ in rate refills at the faster one, and takes on r's
// only with a charge. So a lower limit is no debt, and a denied call under another
// policy erases nothing. A change at a known time applies from that time instead,
// unless it leaves the bucket over its capacity.
func Open(s *State, was, r *Rule, now, since int64) Meter {
	return OpenToCorrect(s, was, r, now, since, nil)
}

// OpenToCorrect is Open for the correction of an earlier charge, if one is given. Then r may be
// out of date, as under an override that came later. So the bucket takes on a faster rate only
// if it still has the rate of the charge, and r is known to have replaced that.
func OpenToCorrect(s *State, was, r *Rule, now, since int64, charged *Charged) Meter {
	if r.Kind != Bucket || was.Num == r.Num && was.Den == r.Den || s.reset(was, now) <= 0 {
		if was != r && r.Kind == Bucket {
			s.refill(was, now)
		}
		s.advance(was, r, now)
		return Meter{State: s, Rule: r, Now: now}
	}
	c := &change{trial: *s, stored: s, asked: r}
	trial, slower := &c.trial, r.slowerThan(was)
	trial.forgiveSetback(r, now)
	known := trial.At <= since
	if known {
		trial.refill(was, min(since, now))
	}
	speedsUp := !slower && (charged == nil || known && was.Num == charged.Num && was.Den == charged.Den)
	slowsDown := slower && known && trial.Used <= r.Capacity
	if !speedsUp && !slowsDown {
		trial.refill(was, now)
		return Meter{State: trial, Rule: r.AtRateOf(was), Now: now, change: c}
	}
	trial.rescale(was, r)
	trial.refill(r, now)
	if slower {
		*s = *trial
		return Meter{State: s, Rule: r, Now: now}
	}
	return Meter{State: trial, Rule: r, Now: now, change: c}
}

// Adopted reports whether the stored state is now under the rule that it was opened for.
func (m *Meter) Adopted() bool { return m.change == nil }

// Room is the capacity less the usage. It is negative in debt.
func (m *Meter) Room() int64 { return m.Rule.Capacity - m.Used }

// Wait returns how long until there is room for cost, if calls that cost ahead in all
// are admitted first. Slots cannot know, and give 0.
func (m *Meter) Wait(ahead, cost int64) int64 {
	return m.wait(m.Rule, min(ahead, Forever), cost, m.Now)
}

// Reset returns how long until nothing is used, or else until a calendar's window ends.
func (m *Meter) Reset() int64 {
	if m.Rule.Calendar != nil && m.Used == 0 {
		return m.Rule.WindowEnd(m.Now) - m.Now
	}
	return m.reset(m.Rule, m.Now)
}

// Charge adds n, which fits.
func (m *Meter) Charge(n int64) {
	if m.change != nil {
		m.rescale(m.Rule, m.change.asked)
		m.Rule = m.change.asked
		m.store()
	}
	m.charge(m.Rule, n, m.Now)
}

// store writes a bucket that is between two rates back, under the one it has.
func (m *Meter) store() {
	c := m.change
	if c == nil {
		return
	}
	*c.stored = c.trial
	if m.Rule == c.asked {
		m.State, m.change = c.stored, nil
	}
}

// Mark identifies a charge, so that it can be refunded later.
type Mark struct {
	Made int64 // when
	At   int64 // Bucket: the time. Fixed: the window's end. Sliding: the charge's expiry.

	// A bucket as the charge left it, and the total of its Ledger by then.
	Used, Part, Refunded int64
}

// Mark has mark identify the latest charge. Filling it in place is faster than returning one.
func (m *Meter) Mark(mark *Mark) {
	*mark = Mark{}
	mark.Made, mark.At = m.Now, m.At
	switch {
	case m.Rule.Kind == Bucket:
		mark.Used, mark.Part = m.Used, m.Part
		if l := m.ledger(m.Now); l != nil {
			mark.Refunded = l.Total
		}
	case m.Rule.Kind == Sliding:
		mark.At += m.Rule.Period
	case m.Rule.Calendar != nil && m.Used == 0:
		mark.At = m.Rule.WindowEnd(m.Now)
	}
}

// Charged is an earlier charge, as far as a refund needs to know it.
type Charged struct {
	Mark
	Left     int64 // what earlier refunds have left of it
	Num, Den int64 // a bucket's rate at the time
}

// Correct changes an earlier charge by n. More is charged whether or not it fits, and
// what does not is debt. A refund is of what the rule has not yet regained.
func (m *Meter) Correct(n int64, c Charged) {
	switch {
	case n >= 0:
		m.overdraw(m.Rule, n, m.Now)
	case m.forgot(c.Mark):
	case m.Rule.Kind == Bucket:
		m.refundBucket(m.Rule, -n, c, m.Now)
	case m.Rule.Kind == Fixed:
		m.refundFixed(m.Rule, -n, c.At)
	case m.Rule.Kind == Sliding:
		m.unrecord(m.Rule, c.At, -n)
	}
	m.store()
}

// Newest returns the last n of the usage, from the newest, with when each part ends.
func (m *Meter) Newest(n int64) (parts []Entry) {
	log := m.Entries()
	if m.Rule.Kind != Sliding {
		log = []Entry{{Expiry: m.At, Count: m.Used}}
	}
	for i := len(log) - 1; i >= 0 && n > 0 && m.Used > 0; i-- {
		parts = append(parts, Entry{log[i].Expiry, min(n, log[i].Count)})
		n -= log[i].Count
	}
	return parts
}
