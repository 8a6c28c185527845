package wire

import (
	"strconv"

	"github.com/limiter/limiter/internal/algo"
)

// group is operations that ask the same of the same key. They travel as one.
// Places count from 1, so that 0 is none.
type group struct {
	first, last uint16 // indexes of operations, which the call's members link
	size        uint16
	key         uint16
	sibling     uint16 // the place of another group on this key
}

// alike reports whether two operations ask the same of their keys.
func alike(a, b *Op) bool {
	x, y := &a.Claims[0], &b.Claims[0]
	return x.Cost == y.Cost && (x.Rule == y.Rule || x.Rule.Rule == y.Rule.Rule)
}

// quick encodes c for quick_bucket.lua or quick_fixed.lua.
func (e *encoder) quick(c *Call) []any {
	groups := make([]group, 0, len(c.Ops))
	c.members = make([]uint16, len(c.Ops))
	for i, op := range c.Ops {
		p := placeOf(op.Claims[0].Rule, op.Claims[0].Key)
		latest := uint16(e.index[p])
		at := latest
		for at != 0 && !alike(c.Ops[groups[at-1].first], op) {
			at = groups[at-1].sibling
		}
		if at != 0 {
			g := &groups[at-1]
			c.members[g.last], g.last, g.size = uint16(i), uint16(i), g.size+1
			continue
		}
		g := group{first: uint16(i), last: uint16(i), size: 1, sibling: latest}
		if latest == 0 {
			g.key = uint16(e.add(op.Tag, p.id, p.key))
		} else {
			g.key = groups[latest-1].key
		}
		groups = append(groups, g)
		e.index[p] = len(groups)
	}
	start := 0
	for i, g := range groups {
		op := c.Ops[g.first]
		claim := &op.Claims[0]
		if g.sibling == 0 {
			e.add(op.Tag, claim.Rule.Line.ID, claim.Key)
		}
		if rest := groups[i+1:]; len(rest) > 0 && rest[0].key == g.key+1 && rest[0].size == g.size && alike(c.Ops[rest[0].first], op) {
			continue
		}
		r := claim.Rule
		a, b := r.Num, r.Den
		if r.Kind == algo.Fixed {
			a, b = r.Period, bit(r.Aligned)
		}
		e.argv = append(e.argv, int(groups[start].key), int(g.key), int(g.size), claim.Cost, r.Capacity,
			strconv.FormatInt(a, 16), strconv.FormatInt(b, 16))
		start = i + 1
	}
	c.groups = groups
	return e.command(c.script)
}

func (c *Call) finishQuick(r *reader) {
	now := r.int()
	for _, g := range c.groups {
		var usage algo.State
		claim, admitted, diverted := &c.Ops[g.first].Claims[0], int64(g.size), r.skip("")
		if !diverted {
			if r.negative() {
				admitted += r.int()
			}
			usage, _ = r.state(claim.Rule)
		}
		at := g.first
		for range g.size {
			op := c.Ops[at]
			op.Now, op.usage[0], op.Usage = now, Usage{usage, now}, op.usage[:]
			if admitted--; diverted {
				op.Verdict = Diverted
			} else if admitted >= 0 {
				op.Verdict = OK
				op.usage[0].Uncharge(admitted * claim.Cost)
			}
			at = c.members[at]
		}
	}
}
