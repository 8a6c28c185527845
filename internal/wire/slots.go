package wire

import (
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// HeirShape returns the shape in the label of a waiter that a release can give its
// slots to, or "" if a waiter for claims is not one.
func HeirShape(claims core.Claims) string {
	if !oneSemaphore(claims) {
		return ""
	}
	r := claims[0].Rule
	return "H" + strconv.FormatUint(xxhash.Sum64String(r.ID)+uint64(r.Capacity), 36)
}

func oneSemaphore(claims core.Claims) bool {
	return len(claims) == 1 && claims[0].Rule.Kind == algo.Slots && claims[0].Cost > 0
}

func sameSemaphore(a, b *core.Rule) bool { return a.ID == b.ID && a.Capacity == b.Capacity }

// suitsSlots reports whether quick_slots.lua can run o.
func (o *Op) suitsSlots() bool {
	return (o.Verb == Take || o.Verb == Release) && o.Text != "" && o.Number == 0 && !o.Flag && oneSemaphore(o.Claims) &&
		(o.Labels == nil || strings.Contains(o.Labels[0], " H"))
}

// slots encodes c for quick_slots.lua.
func (e *encoder) slots(c *Call, s *Sender) []any {
	releasesFirst(c.Ops)
	var runs [][]*Op
	for _, op := range c.Ops {
		claim := &op.Claims[0]
		p := placeOf(claim.Rule.Line, claim.Key)
		if e.index[p] == 0 {
			runs = append(runs, nil)
			e.index[p] = len(runs)
			e.add(op.Tag, claim.Rule.ID, p.key)
			e.add(op.Tag, p.id, p.key)
		}
		run := &runs[e.index[p]-1]
		if len(*run) > 0 && !sameSemaphore((*run)[0].Claims[0].Rule, claim.Rule) { // the script visits each gate once
			op.Verdict = Diverted
			continue
		}
		*run = append(*run, op)
	}
	e.argv, c.Ops = append(e.argv, len(runs)), c.Ops[:0]
	e.sender(s, !s.Cluster)
	for _, run := range runs {
		releases := 0
		for releases < len(run) && run[releases].Verb == Release {
			releases++
		}
		e.argv = append(e.argv, run[0].Claims[0].Rule.Capacity, HeirShape(run[0].Claims), releases, len(run)-releases)
		for _, op := range run {
			weight := op.Claims[0].Cost
			switch e.argv = append(e.argv, op.Text+" "+strconv.FormatInt(weight, 10)); {
			case op.Verb == Release:
			case op.Labels == nil:
				e.argv = append(e.argv, weight, "")
			default:
				e.argv = append(e.argv, weight, op.Labels[0])
			}
		}
		c.Ops = append(c.Ops, run...)
	}
	return e.command(c.script)
}
