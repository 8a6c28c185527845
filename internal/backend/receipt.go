// Package backend is what packages local and distributed have in common above
// the arithmetic: permits over several claims, events, the clock, and the
// errors of waiting.
package backend

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Receipt is a limiter.Grant that holds nothing. A back end embeds it in the
// grant of an admitted call.
type Receipt struct {
	Claims  core.Claims
	Outage  bool
	Using   bool // the call brought its own policy
	source  core.Source
	settled atomic.Uint32 // a bit per claim
}

// Denial returns the permit of a denied call. It keeps no reference to claims.
func Denial(claims core.Claims, degraded bool) limiter.Permit {
	if len(claims) == 1 {
		return limiter.Permit(claims[0].Permit(degraded))
	}
	r := &Receipt{Claims: append(core.Claims(nil), claims...), Outage: degraded}
	return r.Permit(r)
}

// Permit returns the permit for g, which embeds r.
func (r *Receipt) Permit(g limiter.Grant) limiter.Permit {
	return limiter.Permit(core.Granted(&r.source, g))
}

// Statuses returns the answers to claims in the policy's order.
func Statuses(claims core.Claims) []limiter.Status {
	if claims[0].Rule == core.KeyLine {
		claims = claims[1:]
	}
	statuses := make([]limiter.Status, len(claims))
	for i := range claims {
		statuses[claims[i].Rule.Index] = limiter.Status(claims[i].Status())
	}
	return statuses
}

// Statuses implements limiter.Grant.
func (r *Receipt) Statuses() []limiter.Status { return Statuses(r.Claims) }

// Degraded implements limiter.Grant.
func (r *Receipt) Degraded() bool { return r.Outage }

// Release implements limiter.Grant.
func (*Receipt) Release() {}

// Settle implements limiter.Grant.
func (*Receipt) Settle(context.Context, string, int64) error { return nil }

// Lost implements limiter.Grant.
func (*Receipt) Lost() <-chan struct{} { return nil }

// Correct settles unit once. It passes apply the claims to correct, each with
// the difference as its Cost, under its successor in the limiter's policy pol
// unless the call brought its own. If apply reports that it changed nothing, the unit can be settled again.
func (r *Receipt) Correct(ctx context.Context, unit string, actual int64, pol *Policy,
	apply func(core.Claims, Policy) (changed bool, err error),
) error {
	if pol == nil {
		return limiter.ErrClosed
	}
	if r.Using {
		pol = &Policy{}
	}
	if actual < 0 {
		return core.Invalid("the actual cost in %.80q is negative: %d", unit, actual)
	}
	var (
		corrections core.Claims
		bits        uint32
	)
	for i, c := range r.Claims {
		if !c.Rule.IsRate() || unit == "" || !strings.EqualFold(c.Rule.Spec.Unit, unit) {
			continue
		}
		bits |= 1 << i
		if !r.Using {
			c.Rule = pol.Successor(c.Rule)
		}
		if c.Cost = min(actual-c.Cost, (algo.MaxDebt+1)*c.Rule.Capacity); c.Cost != 0 {
			corrections = append(corrections, c)
		}
	}
	switch {
	case len(r.Claims) == 1 && r.Claims[0].Rule.Kind == algo.Unlimited:
		return nil
	case bits == 0:
		return core.NotCounted(unit)
	case ctx.Err() != nil:
		return ctx.Err()
	case r.settled.Or(bits)&bits != 0:
		return core.Invalid("%q is already settled", unit)
	case len(corrections) == 0:
		return nil
	}
	changed, err := apply(corrections, *pol)
	if !changed {
		r.settled.And(^bits)
	}
	return err
}
