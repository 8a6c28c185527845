package core

import (
	"fmt"
	"strings"

	"github.com/limiter/limiter/internal/algo"
)

// MaxKey is the most bytes in a key or a scope's value.
const MaxKey = 4096

type argKind uint8

const (
	scopeArg argKind = iota + 1
	costArg
	usingArg
)

// Arg is one argument of a call.
type Arg struct {
	kind        argKind
	name, value string
	cost        int64
	policy      Policy
}

// anyArg is Arg or the public type defined as it.
type anyArg interface {
	~struct {
		kind        argKind
		name, value string
		cost        int64
		policy      Policy
	}
}

// Scope returns the argument that gives a scope's value.
func Scope(name, value string) Arg { return Arg{kind: scopeArg, name: name, value: value} }

// Cost returns the argument that gives a cost in a unit.
func Cost(unit string, n int64) Arg { return Arg{kind: costArg, name: unit, cost: n} }

// Using returns the argument that replaces the policy.
func Using(p Policy) Arg { return Arg{kind: usingArg, policy: p} }

// Plain returns the plain rule of the policy that a brings, or nil.
func (a *Arg) Plain() *Rule {
	if a.policy.plan == nil {
		return nil
	}
	return a.policy.plan.Plain
}

// Purpose is what a call is resolved for.
type Purpose uint8

// The purposes.
const (
	ToCharge Purpose = iota
	ToPeek           // costs default to 1, and need not fit
	ToReset          // only the claims on the call's own key
)

// CheckKey refuses a key that is too long.
func CheckKey(key string) error {
	if len(key) > MaxKey {
		return Invalid("the key is %d bytes, over the maximum of %d", len(key), MaxKey)
	}
	return nil
}

// Resolve checks a call and appends its claims to dst. It also returns the
// plan given by Using, if any. The first claim is always on the call's own key,
// and claims that share a line are adjacent.
func Resolve[A anyArg](dst Claims, plan *Plan, why Purpose, key string, n int64, args []A) (Claims, *Plan, error) {
	if n < 1 {
		return nil, nil, Invalid("n is %d, and must be at least 1", n)
	}
	var using *Plan
	err := CheckKey(key)
	for i := 0; i < len(args) && err == nil; i++ {
		switch a := Arg(args[i]); {
		case a.kind == usingArg:
			if using, err = a.policy.Plan(); err != nil {
				err = fmt.Errorf("%w (in Using)", err)
			}
			plan = using
		case a.cost < 0:
			err = Invalid("the cost in %.80q is negative: %d", a.name, a.cost)
		case len(a.value) > MaxKey:
			err = Invalid("the value of scope %.80q is %d bytes, over the maximum of %d", a.name, len(a.value), MaxKey)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if cap(dst) < len(plan.claimed) {
		dst = make(Claims, 0, len(plan.claimed))
	}
	for _, r := range plan.claimed {
		c := Claim{Rule: r, Key: key, Cost: n}
		switch {
		case r.Own():
		case why == ToReset:
			continue
		case r.Spec.Global:
			c.Key = ""
		default:
			a, ok := find(args, scopeArg, r.Spec.Scope)
			if !ok {
				return nil, nil, Invalid("rule %q needs Scope(%q, ...)%s", r.Label, r.Spec.Scope, given(args, scopeArg))
			}
			c.Key = a.value
		}
		if r.Kind == algo.Unlimited {
			c.Cost = 0
		} else if r.Spec.Unit != "" {
			if a, ok := find(args, costArg, r.Spec.Unit); ok {
				c.Cost = a.cost
			} else if why == ToCharge {
				return nil, nil, Invalid("rule %q needs Cost(%q, ...)%s", r.Label, r.Spec.Unit, given(args, costArg))
			}
		}
		if why == ToCharge && err == nil && (c.Cost > r.Capacity || r.Capacity == 0) {
			err = fmt.Errorf("%w: cost %d, and rule %q holds at most %d", ErrExceedsCapacity, c.Cost, r.Label, r.Capacity)
		}
		c.Cost = min(c.Cost, r.Capacity)
		dst = append(dst, c)
	}
	return dst, using, err
}

// given lists the names among args of a kind, in case one is misspelt.
func given[A anyArg](args []A, kind argKind) string {
	var names []string
	for _, a := range args {
		if Arg(a).kind == kind {
			names = append(names, Arg(a).name)
		}
	}
	if names == nil {
		return ""
	}
	return fmt.Sprintf(", and the call has only %.80q", names)
}

func find[A anyArg](args []A, kind argKind, name string) (Arg, bool) {
	for i := len(args) - 1; i >= 0; i-- {
		if a := Arg(args[i]); a.kind == kind && (a.name == name || strings.EqualFold(a.name, name)) {
			return a, true
		}
	}
	return Arg{}, false
}
