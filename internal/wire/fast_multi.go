package wire

import (
	"cmp"
	"slices"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// shared is a claim of the fast multi script, which several calls may have.
type shared struct {
	claim    *core.Claim // the first
	number   int64       // its place among the claims that are sent, from 1
	rule     int64
	cost     int64 // of all the calls
	ledger   bool
	usage    Usage
	declined bool
}

func (s *shared) compare(other *shared) int {
	return cmp.Or(cmp.Compare(s.rule, other.rule), cmp.Compare(s.cost, other.cost))
}

// fastMulti encodes c for fast_multi.lua.
func (e *encoder) fastMulti(c *Call) {
	e.share(c)
	claims := e.calls[:0]
	claims = append(claims, '[')
	for _, at := range c.order {
		s := &c.shared[at]
		if claims = appendInts(claims, s.rule); stored(s.claim.Rule) {
			claims = e.appendKeys(claims, s.claim.Rule, s.claim.Key, s.ledger)
		} else {
			claims = appendInts(claims, 0, 0, 0)
		}
		claims = appendInts(claims, e.key(queueKeys, "", s.claim.Rule.Queue.ID, s.claim.Key), s.cost)
	}
	e.calls = closeList(claims)
	e.json = e.appendRules(appendInts(append(e.json[:0], '['), int64(len(e.groups[stringKeys].ends))), 0)
	e.json = append(append(e.json, e.calls...), ']')

	calls, members := e.spare[:0], c.members
	calls = append(calls, '[')
	for _, r := range c.Requests {
		t := r.(*Take)
		calls = appendInts(calls, int64(len(t.Claims)))
		for i := range t.Claims {
			calls = appendInts(calls, c.shared[members[i]].number, t.Claims[i].Cost)
		}
		members = members[len(t.Claims):]
	}
	e.spare = closeList(calls)
	e.argv = append(e.argv, "", string(e.json), string(e.spare))
	e.bucketRuns(c)
	e.checkMarker(c.From)
}

// share finds the claims that c's takes have in common, and puts those that ask the same
// next to each other. It declines a take that has a key under another rule than the first
// did, since the script has each key under one.
func (e *encoder) share(c *Call) {
	sent := c.Requests[:0]
	c.members = make([]uint16, 0, len(c.Requests)*len(c.take(0).Claims))
	c.shared = make([]shared, 0, cap(c.members))
	for _, r := range c.Requests {
		t, first := r.(*Take), len(c.members)
		for i := range t.Claims {
			claim := &t.Claims[i]
			p, rule := place{"claim", claim.Rule.UsageID, claim.Key}, e.rule(claim.Rule, t.Age)
			at := e.index[p]
			if at == 0 {
				c.shared = append(c.shared, shared{claim: claim, rule: rule})
				at, e.index[p] = len(c.shared), len(c.shared)
			} else if c.shared[at-1].rule != rule {
				t.Declined = true
			}
			c.members = append(c.members, uint16(at-1))
		}
		if t.Declined {
			c.members = c.members[:first]
			continue
		}
		sent = append(sent, r)
		for i, at := range c.members[first:] {
			s := &c.shared[at]
			s.cost, s.ledger = s.cost+t.Claims[i].Cost, s.ledger || t.Refunds && s.claim.Rule.Kind == algo.Bucket
		}
	}
	c.Requests, c.order = sent, make([]uint16, len(c.shared))
	for i := range c.order {
		c.order[i] = uint16(i)
	}
	slices.SortFunc(c.order, func(a, b uint16) int { return c.shared[a].compare(&c.shared[b]) })
	for i, at := range c.order {
		c.shared[at].number = int64(i + 1)
	}
}

// bucketRuns adds the arguments of multi_buckets.lua, if fast_bucket.lua could decide all of c's claims.
// Each has one key then, whose index is the claim's number.
func (e *encoder) bucketRuns(c *Call) {
	for i := range c.shared {
		if s := &c.shared[i]; s.claim.Rule.Kind != algo.Bucket || s.ledger || s.cost == 0 {
			return
		}
	}
	e.argv = append(e.argv, len(c.shared))
	first := 1
	for i, at := range c.order {
		if s := &c.shared[at]; i+1 == len(c.order) || s.compare(&c.shared[c.order[i+1]]) != 0 {
			e.argv = append(e.argv, first, i+1, 1, s.cost, s.claim.Rule.Capacity, e.rateOf(&s.claim.Rule.Rule))
			first = i + 2
		}
	}
}

func (c *Call) finishMulti(r *reader) {
	verdicts := reader{values: r.list()}
	for _, at := range c.order {
		s := &c.shared[at]
		s.usage.Now = c.Now
		if s.declined = r.skip(""); !s.declined && r.negative() == 0 {
			s.usage.State, _ = r.stateAndRate(s.claim.Rule, &s.usage)
			if s.ledger {
				s.usage.Refunded = ledgerTotal(r.string(), c.Now)
			}
		}
	}
	all := len(verdicts.values) == 0
	for _, request := range c.Requests {
		request.(*Take).Passed = all || verdicts.int() == 1
	}
	// A denial sees the usage as the script left it, and an admission that less
	// what later calls took.
	usage := make([]Usage, len(c.members))
	for i, end := len(c.Requests)-1, len(usage); i >= 0; i-- {
		t := c.take(uint16(i))
		start := end - len(t.Claims)
		t.Usage = usage[start:end:end]
		for j, at := range c.members[start:end] {
			s := &c.shared[at]
			t.Usage[j], t.Declined = s.usage, t.Declined || s.declined
			if t.Passed {
				s.usage.Later += t.Claims[j].Cost
			}
		}
		end = start
	}
	r.err = cmp.Or(r.err, verdicts.err)
}
