package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/limiter/limiter/internal/algo"
)

const (
	// MaxKey is the most bytes in a key or a scope's value.
	MaxKey = 4096
	// MaxPriority is the highest priority. The lowest is its negative.
	MaxPriority = 10
)

// Purpose is what a call is resolved for.
type Purpose uint8

// The purposes.
const (
	ToCharge Purpose = iota
	ToPeek           // costs default to 1, and need not fit
	ToReset          // only the claims on the call's own key
)

// Call is what a call asks, apart from its claims.
type Call struct {
	Plan        *Plan
	Base        *Plan  // the limiter's policy at the time
	N, Least    int64  // the weight asked for, and the least that will do
	Since       int64  // when SetPolicy installed Plan, or 0
	PausedUntil int64  // by the limiter's clock, or 0
	Version     uint32 // of the overrides and pauses that it was resolved under
	Priority    int8
	Custom      bool // Plan is not just the limiter's policy
	Overridden  bool
	Refundable  bool
	Costed      bool // it gave a Cost
	Anchored    bool
}

// Same reports whether two resolutions of one call ask the same.
func (c Call) Same(other Call) bool {
	return c.PausedUntil == other.PausedUntil && (c.Plan == other.Plan || c.Plan.text == other.Plan.text)
}

// CheckKey refuses a key that is too long.
func CheckKey(key string) error {
	if len(key) > MaxKey {
		return Invalid("the key is %d bytes, over the maximum of %d", len(key), MaxKey)
	}
	return nil
}

func checkScope(name, value string) error {
	if len(value) > MaxKey {
		return Invalid("the value of scope %.80q is %d bytes, over the maximum of %d", name, len(value), MaxKey)
	}
	return nil
}

// ReadCall checks a call to a limiter whose policy is plan, and fills in c.
func ReadCall[A anyArg](c *Call, plan *Plan, key string, n int64, args []A) error {
	if n < 1 {
		return Invalid("n is %d, and must be at least 1", n)
	}
	*c = Call{Plan: plan, Base: plan, N: n, Least: n}
	err, also := CheckKey(key), false
	for i := 0; i < len(args) && err == nil; i++ {
		a := Arg(args[i])
		also = also || a.kind() == alsoArg
		err = c.read(a)
	}
	for i := 0; also && i < len(args) && err == nil; i++ {
		if a := Arg(args[i]); a.kind() == alsoArg {
			c.Plan, err = a.head.policy.plan.also(c.Plan)
		}
	}
	return err
}

func (c *Call) read(a Arg) error {
	switch a.kind() {
	case scopeArg:
		return checkScope(a.head.scope, a.text)
	case costArg:
		c.Costed = true
		if a.number < 0 {
			return Invalid("the cost in %.80q is negative: %d", a.text, a.number)
		}
	case usingArg, alsoArg:
		plan, err := a.head.policy.Plan()
		if err != nil {
			return fmt.Errorf("%w (in %s)", err, map[argKind]string{usingArg: "Using", alsoArg: "Also"}[a.kind()])
		}
		if a.kind() == usingArg {
			c.Plan = plan
		}
		c.Custom = true
	case priorityArg:
		if a.number < -MaxPriority || a.number > MaxPriority {
			return Invalid("priority %d is not between %d and %d", a.number, -MaxPriority, MaxPriority)
		}
		c.Priority = int8(a.number)
	case leastArg:
		if a.number < 1 || a.number > c.N {
			return Invalid("AtLeast(%d) is not between 1 and n, which is %d", a.number, c.N)
		}
		c.Least, c.Refundable = a.number, true
	case refundableArg:
		c.Refundable = true
	case anchorArg:
		c.Anchored = true
	}
	return nil
}

// Resolve returns the claims of a call that ReadCall has checked, in the room of dst, which
// is empty. The first is always on the call's own key, and those that share a queue are
// adjacent. A claim that counts n costs the least that the call will take.
func Resolve[A anyArg](dst Claims, c *Call, why Purpose, key string, args []A) (Claims, error) {
	if cap(dst) < len(c.Plan.claimed) {
		dst = make(Claims, 0, len(c.Plan.claimed))
	}
	var (
		tooLarge      error
		narrowerMonth bool // some monthly rule so far is not global
	)
	for _, r := range c.Plan.claimed {
		counted, cost := key, c.Least
		switch {
		case r.Own():
		case why == ToReset:
			continue
		case r.Spec.Global:
			counted = ""
		default:
			var ok bool
			if counted, ok = ScopeValue(args, r.Spec.Scope); !ok {
				return nil, Invalid("rule %q needs Scope(%q, ...)%s", r.Label, r.Spec.Scope, given(args, scopeArg))
			}
		}
		if r.Kind == algo.Unlimited {
			cost = 0
		} else if r.Spec.Unit != "" {
			if a, ok := find(args, costArg, r.Spec.Unit); ok {
				cost = a.number
			} else if why == ToCharge {
				return nil, Invalid("rule %q needs Cost(%q, ...)%s", r.Label, r.Spec.Unit, given(args, costArg))
			}
		}
		// One customer's anchor must not move a month that all customers share.
		if c.Anchored && r.Spec.Monthly && (!r.Spec.Global || !narrowerMonth) {
			narrowerMonth = !r.Spec.Global
			a, _ := find(args, anchorArg, "")
			r = r.anchored(time.UnixMilli(a.number).In(a.head.zone))
		}
		if why == ToCharge && (cost > r.Capacity || r.Capacity == 0) {
			tooLarge = cmp.Or(tooLarge, fmt.Errorf("%w: cost %d, and rule %q holds at most %d", ErrExceedsCapacity, cost, r.Label, r.Capacity))
		}
		// A claim is large, and filling it in place is much faster than appending a copy.
		dst = dst[:len(dst)+1]
		claim := &dst[len(dst)-1]
		claim.Answer = Answer{}
		claim.Rule, claim.Key, claim.Cost = r, counted, min(cost, r.Capacity)
	}
	return dst, tooLarge
}
