package wire

import (
	"cmp"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// shared is a key of the joint script, which several calls may claim.
type shared struct {
	claim    *core.Claim // the first
	rule     int64
	cost     int64 // of all the calls
	usage    algo.State
	diverted bool
}

// joint encodes c for joint.lua.
func (e *encoder) joint(c *Call) []any {
	calls, sent := e.spare[:0], c.Ops[:0]
	calls = append(calls, '[')
	c.members = make([]uint16, 0, len(c.Ops)*len(c.Ops[0].Claims))
	c.shared = make([]shared, 0, cap(c.members))
	for _, op := range c.Ops {
		start, first := len(calls), len(c.members)
		calls = appendInts(calls, int64(len(op.Claims)))
		for i := range op.Claims {
			claim := &op.Claims[i]
			key, rule := e.key(claim.Rule, claim.Key), e.rule(claim.Rule, op.Age)
			if int(key) > len(c.shared) {
				c.shared = append(c.shared, shared{claim: claim, rule: rule})
			} else if c.shared[key-1].rule != rule { // the script has each key under one rule
				op.Verdict = Diverted
			}
			calls, c.members = appendInts(calls, key, claim.Cost), append(c.members, uint16(key-1))
		}
		if op.Verdict == Diverted {
			calls, c.members = calls[:start], c.members[:first]
			continue
		}
		sent = append(sent, op)
		for i, key := range c.members[first:] {
			c.shared[key].cost += op.Claims[i].Cost
		}
	}
	for _, s := range c.shared {
		e.work = appendInts(e.work, s.rule, e.key(s.claim.Rule.Line, s.claim.Key), s.cost)
	}
	e.request()
	e.spare, e.argv, c.Ops = calls, append(e.argv, string(closeList(calls))), sent
	return e.command(c.script)
}

func (c *Call) finishJoint(r *reader) {
	now, verdicts := r.int(), reader{values: r.list()}
	for i := range c.shared {
		s := &c.shared[i]
		if s.diverted = r.skip(""); !s.diverted && !r.skip(int64(-1)) {
			s.usage, _ = r.state(s.claim.Rule)
		}
	}
	all := len(verdicts.values) == 0
	for _, op := range c.Ops {
		if op.Now, op.Verdict = now, OK; !all {
			op.Verdict = Verdict(verdicts.int())
		}
	}
	// A denial sees the usage as the script left it, and an admission that less
	// what later calls took.
	usage, later := make([]Usage, len(c.members)), make([]int64, len(c.shared))
	for i, end := len(c.Ops)-1, len(usage); i >= 0; i-- {
		op := c.Ops[i]
		start := end - len(op.Claims)
		op.Usage = usage[start:end:end]
		for j, key := range c.members[start:end] {
			if op.Usage[j] = (Usage{c.shared[key].usage, now}); c.shared[key].diverted {
				op.Verdict = Diverted
			} else if op.Verdict == OK {
				op.Usage[j].Uncharge(later[key])
				later[key] += op.Claims[j].Cost
			}
		}
		end = start
	}
	r.err = cmp.Or(r.err, verdicts.err)
}
