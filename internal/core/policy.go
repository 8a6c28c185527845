package core

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/limiter/limiter/internal/algo"
)

// MaxRules is the most rules in a policy. Overrides can add to them.
const MaxRules = 16

// Policy is a compiled policy, or the reason why there is none.
type Policy struct {
	plan *Plan
	err  error
}

// Plan is a valid policy. It never changes.
type Plan struct {
	Rules []*Rule // in the author's order
	Plain *Rule   // the only rule, if it counts n by the call's key
	Rates bool    // whether any rule is a rate
	Slots bool    // whether any rule limits concurrency
	Hash  uint64  // of its text

	text string
	// claimed is the order of a call's claims, which is also the order of locking and of
	// entering queues: by scope, from the call's key to the global one, then by ID.
	// It starts with KeyQueue if no rule counts by the call's key.
	claimed []*Rule
	merges  atomic.Pointer[[]merge]

	asUsing, asAlso argHead
}

// Fail returns the policy that is invalid because of err.
func Fail(err error) Policy { return Policy{err: err} }

// Plan returns the compiled policy, or an ErrInvalid.
func (p Policy) Plan() (*Plan, error) {
	if p.plan == nil && p.err == nil {
		return nil, Invalid("the policy has no rules")
	}
	return p.plan, p.err
}

// Policy returns the policy that p was compiled from.
func (p *Plan) Policy() Policy { return Policy{plan: p} }

// Compile checks specs and makes a policy of them.
func Compile(specs ...Spec) Policy { return compile(specs, MaxRules) }

func compile(specs []Spec, most int) Policy {
	if len(specs) == 0 {
		return Policy{}
	}
	limited := slices.DeleteFunc(slices.Clone(specs), func(s Spec) bool { return s.Kind == algo.Unlimited })
	if len(limited) == 0 {
		limited = []Spec{{Name: specs[0].Name}}
	}
	if len(limited) > most {
		return Fail(Invalid("the policy has %d rules, over the maximum of %d", len(limited), most))
	}
	p, texts := &Plan{}, make([]string, len(limited))
	p.asUsing, p.asAlso = argHead{kind: usingArg, policy: p.Policy()}, argHead{kind: alsoArg, policy: p.Policy()}
	for i, s := range limited {
		if err := s.check(); err != nil {
			return Fail(Invalid("rule %.80q: %w", s.String(), err))
		}
		r := NewRule(s, i)
		for _, other := range p.Rules {
			if other.ID == r.ID {
				return Fail(Invalid("rules %q and %q would share one count: drop one, or give them different names",
					other.Spec.String(), s.String()))
			}
			if other.Queue.ID == r.Queue.ID {
				r.Queue = other.Queue
			}
		}
		p.Rules, texts[i] = append(p.Rules, r), r.Spec.String()
		p.Rates = p.Rates || r.IsRate()
		p.Slots = p.Slots || r.Kind == algo.Slots
	}
	p.text = strings.Join(texts, "; ")
	p.Hash = maphash.String(Seed, p.text)
	p.claimed = slices.SortedFunc(slices.Values(p.Rules), func(a, b *Rule) int {
		return cmp.Or(cmp.Compare(width(a), width(b)), cmp.Compare(a.Queue.ID, b.Queue.ID), cmp.Compare(a.ID, b.ID))
	})
	if first := p.claimed[0]; !first.Own() {
		p.claimed = slices.Insert(p.claimed, 0, KeyQueue)
	} else if len(p.Rules) == 1 && first.Spec.Unit == "" {
		p.Plain, first.Twin = first, first.alloc()
	}
	return Policy{plan: p}
}

func width(r *Rule) int {
	switch {
	case r.Own():
		return 0
	case r.Spec.Global:
		return 2
	}
	return 1
}

// Specs returns a copy of the rules as written.
func (p *Plan) Specs() []Spec {
	specs := make([]Spec, len(p.Rules))
	for i, r := range p.Rules {
		specs[i] = r.Spec
	}
	return specs
}

// Copy returns an equal plan with rules of its own, which no key has been touched by.
func (p *Plan) Copy() *Plan { return Compile(p.Specs()...).plan }

// Successor returns the rule of p that shares r's usage, or else r.
func (p *Plan) Successor(r *Rule) *Rule {
	for _, next := range p.Rules {
		if next.UsageID != r.UsageID || next.Capacity == 0 {
			continue
		}
		if r.Spec.Monthly { // which may have the call's own anchor
			next = next.alloc()
			next.Calendar = r.Calendar
		}
		return next
	}
	return r
}

// String returns the text that Parse reads back as p.
func (p *Plan) String() string { return p.text }
