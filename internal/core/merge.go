package core

import (
	"fmt"
	"math"
	"slices"

	"github.com/limiter/limiter/internal/algo"
)

// keptMerges is how many of its merges with other plans a plan remembers.
const keptMerges = 32

// merge is what came of applying a plan to a base, by Also or as an override.
type merge struct {
	base   *Plan
	usable uint32 // a bit for each rule of an override that the call could pass
	result Policy
}

// merged returns the result of applying p to base. It compiles that only once.
func (p *Plan) merged(base *Plan, usable uint32, build func() Policy) Policy {
	var known []merge
	if list := p.merges.Load(); list != nil {
		known = *list
	}
	for i := range known {
		if m := &known[i]; m.base == base && m.usable == usable {
			return m.result
		}
	}
	result := build()
	p.merges.Store(new(append([]merge{{base, usable, result}}, known[:min(len(known), keptMerges-1)]...)))
	return result
}

// also returns base with the rules of p added.
func (p *Plan) also(base *Plan) (*Plan, error) {
	plan, err := p.merged(base, 0, func() Policy { return Compile(append(base.Specs(), p.Specs()...)...) }).Plan()
	if err != nil {
		return nil, fmt.Errorf("%w (in Also)", err)
	}
	return plan, nil
}

// Override is rules that an operator has put over those of a target.
type Override struct {
	*Plan
	Target Target
}

// NewOverride checks p as an override for t, and gives its rules t's scope.
func NewOverride(t Target, p Policy) (*Override, error) {
	plan, err := p.Plan()
	if err != nil {
		return nil, err
	}
	specs := plan.Specs()
	for i, r := range plan.Rules {
		switch {
		case t.Queue == GlobalQueue || r.Queue.ID == t.Queue.ID:
		case r.Own():
			specs[i].Scope = t.Scope
		default:
			return nil, Invalid("rule %q does not count by %v: leave out its scope, or override that scope", r.Spec.String(), t)
		}
	}
	plan, err = Compile(specs...).Plan()
	return &Override{plan, t}, err
}

// Lifts reports whether o is "unlimited", which takes away all the rules of its target.
func (o *Override) Lifts() bool { return o.Rules[0].Kind == algo.Unlimited }

// Replaces reports whether o takes the place of r.
func (o *Override) Replaces(r *Rule) bool {
	if o.Lifts() {
		return o.Target.Covers(r)
	}
	return slices.ContainsFunc(o.Rules, func(own *Rule) bool { return own.ID == r.ID })
}

// Apply returns the plan of a call under o. It skips a rule whose cost or scope the
// call lacks.
func Apply[A anyArg](o *Override, base *Plan, why Purpose, args []A) *Plan {
	var usable uint32
	for i, r := range o.Rules {
		scoped := r.Spec.Scope == "" || why == ToReset || has(args, scopeArg, r.Spec.Scope)
		costed := r.Spec.Unit == "" || why != ToCharge || has(args, costArg, r.Spec.Unit)
		if scoped && costed {
			usable |= 1 << i
		}
	}
	return o.merged(base, usable, func() Policy { return o.over(base, usable) }).plan
}

func (o *Override) over(base *Plan, usable uint32) Policy {
	specs := base.Specs()
	for i, r := range base.Rules {
		if o.Lifts() && o.Replaces(r) {
			specs[i] = Spec{}
		}
	}
	for i, own := range o.Rules {
		at := slices.IndexFunc(base.Rules, func(r *Rule) bool { return r.ID == own.ID })
		switch spec := own.Spec; {
		case usable&(1<<i) == 0:
		case at < 0:
			specs = append(specs, spec)
		default: // a new number is no reason to stop taking turns, or to move the reset
			was := base.Rules[at].Spec
			if onUTC := spec.Aligned && !spec.Monthly; spec.Zone == nil && spec.TakesZone() && !onUTC {
				spec.Zone = was.Zone
			}
			spec.Fair, spec.Aligned = spec.Fair || was.Fair, spec.Aligned || was.Aligned
			specs[at] = spec
		}
	}
	return compile(specs, math.MaxInt)
}
