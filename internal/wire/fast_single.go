package wire

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/limiter/limiter/internal/algo"
)

// group is takes that ask the same of the same key. They travel as one.
// Places count from 1, so that 0 is none.
type group struct {
	first, last uint16 // indexes of requests, which the call's members link
	size        uint16
	key         uint16
	sibling     uint16 // the place of another group on this key
}

// alike reports whether two takes ask the same of their keys.
func alike(a, b *Take) bool {
	x, y := &a.Claims[0], &b.Claims[0]
	return x.Cost == y.Cost && (x.Rule == y.Rule || x.Rule.Rule == y.Rule.Rule)
}

func (c *Call) take(i uint16) *Take { return c.Requests[i].(*Take) }

// named is 1 for a take whose window has a name, and so has more keys.
func named(r Request) int {
	rule := r.(*Take).Claims[0].Rule
	return int(bit(rule.UsageID != rule.ID))
}

// fastSingle encodes c for fast_bucket.lua or fast_fixed.lua.
func (e *encoder) fastSingle(c *Call) {
	e.argv = append(e.argv, "")
	if c.script == fixedScript && slices.ContainsFunc(c.Requests, func(r Request) bool { return named(r) == 1 }) {
		slices.SortStableFunc(c.Requests, func(a, b Request) int { return named(a) - named(b) })
	}
	e.group(c)
	for _, g := range c.groups {
		if t := c.take(g.first); g.sibling == 0 {
			e.add(t.Tag, t.Claims[0].Rule.Queue.ID, t.Claims[0].Key)
		}
	}
	if c.script == fixedScript {
		for _, g := range c.groups {
			if t := c.take(g.first); g.sibling == 0 && named(t) == 1 {
				e.add(t.Tag, t.Claims[0].Rule.UsageID, t.Claims[0].Key)
				e.addTo(setKeys, t.Tag, ownerKind, t.Claims[0].Rule.ID, t.Claims[0].Key)
			}
		}
		e.argv = append(e.argv, len(e.groups[setKeys].ends))
	}
	e.checkMarker(c.From)

	start := 0
	for i, g := range c.groups {
		t := c.take(g.first)
		if rest := c.groups[i+1:]; len(rest) > 0 && rest[0].key == g.key+1 && rest[0].size == g.size && alike(c.take(rest[0].first), t) {
			continue
		}
		r := t.Claims[0].Rule
		e.argv = append(e.argv, int(c.groups[start].key), int(g.key), int(g.size), t.Claims[0].Cost, r.Capacity)
		switch {
		case r.Calendar != nil:
			// A day or a week in a time zone shares its count with the same window outside one.
			period := cmp.Or(r.Spec.Window.Microseconds(), r.Period)
			from, to := r.Calendar.Window(e.env.Now)
			e.argv = append(e.argv, period, strconv.FormatInt(from, 10)+" "+strconv.FormatInt(to, 10))
		case r.Kind == algo.Fixed:
			e.argv = append(e.argv, r.Period, bit(r.Aligned))
		default:
			e.argv = append(e.argv, e.rateOf(&r.Rule))
		}
		start = i + 1
	}
}

// rateOf returns a bucket's rate as Redis stores it. Most calls have the same as the last.
func (e *encoder) rateOf(r *algo.Rule) any {
	if e.num != r.Num || e.den != r.Den {
		e.num, e.den, e.rate = r.Num, r.Den, strconv.FormatInt(r.Num, 16)+" "+strconv.FormatInt(r.Den, 16)
	}
	return e.rate
}

// group sorts c's takes into groups, and adds the key of each usage.
func (e *encoder) group(c *Call) {
	groups := make([]group, 0, len(c.Requests))
	c.members = make([]uint16, len(c.Requests))
	for i := range uint16(len(c.Requests)) {
		t := c.take(i)
		claim := &t.Claims[0]
		p := place{id: claim.Rule.UsageID, key: claim.Key}
		latest := uint16(e.index[p])
		at := latest
		for at != 0 && !alike(c.take(groups[at-1].first), t) {
			at = groups[at-1].sibling
		}
		if at != 0 {
			g := &groups[at-1]
			c.members[g.last], g.last, g.size = i, i, g.size+1
			continue
		}
		g := group{first: i, last: i, size: 1, sibling: latest}
		if latest == 0 {
			g.key, e.braces = uint16(e.add(t.Tag, claim.Rule.ID, claim.Key)), e.braces || hasBraces(claim.Key)
		} else {
			g.key = groups[latest-1].key
		}
		groups = append(groups, g)
		e.index[p] = len(groups)
	}
	c.groups = groups
}

func (c *Call) finishSingle(r *reader) {
	for _, g := range c.groups {
		var state algo.State
		claim, admitted, declined := &c.take(g.first).Claims[0], int64(g.size), r.skip("")
		if !declined {
			admitted += r.negative()
			state, _ = r.state(claim.Rule)
		}
		at := g.first
		for range g.size {
			t := c.take(at)
			admitted--
			t.Declined, t.Passed = declined, !declined && admitted >= 0
			t.usage[0], t.Usage = Usage{State: state, Now: c.Now, Later: max(admitted, 0) * claim.Cost}, t.usage[:]
			at = c.members[at]
		}
	}
}
