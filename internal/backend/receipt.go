// Package backend is what packages local and distributed have in common above
// the arithmetic: resolving calls, permits over several claims, events, the
// clock, and the errors of waiting.
package backend

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Receipt is a limiter.Grant that holds nothing. A back end embeds it in the grant of
// an admitted call, and gives that a Settle and a Refund.
type Receipt struct {
	Claims core.Claims
	source core.Source

	granted                                int64
	outage, custom, overridden, refundable bool

	mu       sync.Mutex
	settled  []string // units
	refunded int64
}

// NeedsReceipt reports whether a call can be settled or refunded, so that its permit has to
// keep its claims.
func NeedsReceipt(call *core.Call, claims core.Claims) bool {
	return call.Refundable || call.Costed && (call.Overridden || len(claims) > 1 || claims[0].Rule.Spec.Unit != "")
}

// Admit fills in r, whose Claims are set, and returns the permit for g, which embeds r.
func (r *Receipt) Admit(g limiter.Grant, call *core.Call, degraded bool) limiter.Permit {
	r.granted, r.outage = r.Claims.Granted(call.N), degraded
	r.custom, r.overridden, r.refundable = call.Custom, call.Overridden, call.Refundable
	return limiter.Permit(core.Granted(&r.source, g))
}

// Denial returns the permit of a denied call. It keeps no reference to claims.
func Denial(claims core.Claims, degraded bool) limiter.Permit {
	if c := &claims[0]; len(claims) == 1 && c.Cause == nil {
		return limiter.Permit(c.Permit(0, degraded))
	}
	r := &Receipt{Claims: append(core.Claims(nil), claims...), outage: degraded}
	return limiter.Permit(core.Granted(&r.source, r))
}

// Statuses returns the answers to claims in the policy's order.
func Statuses(claims core.Claims, degraded bool) []limiter.Status {
	if claims[0].Rule == core.KeyQueue {
		claims = claims[1:]
	}
	statuses := make([]limiter.Status, len(claims))
	for i := range claims {
		statuses[claims[i].Rule.Index] = limiter.Status(claims[i].Status(degraded))
	}
	return statuses
}

// Statuses implements limiter.Grant. The cause of a denial comes last, if it is another
// call's rule, and then no rule of this call has to stand in for it.
func (r *Receipt) Statuses() []limiter.Status {
	statuses, cause := Statuses(r.Claims, r.outage), r.Claims[0].Cause
	if cause == nil {
		return statuses
	}
	for _, c := range r.Claims {
		if c.StandsIn && c.Rule != core.KeyQueue {
			statuses[c.Rule.Index].Denied = false
		}
	}
	return append(statuses, limiter.Status(cause.Status(r.outage)))
}

// RuleAt returns the rule behind one of the statuses, or nil for that of another call.
func (r *Receipt) RuleAt(index int) *core.Rule {
	for i := range r.Claims {
		if r.Claims[i].Rule.Index == index {
			return r.Claims[i].Rule
		}
	}
	return nil
}

// Degraded implements limiter.Grant.
func (r *Receipt) Degraded() bool { return r.outage }

// Granted is for limiter.Permit.
func (r *Receipt) Granted() int64 { return r.granted }

// Release implements limiter.Grant.
func (*Receipt) Release() {}

// Settle implements limiter.Grant.
func (*Receipt) Settle(context.Context, string, int64) error { return nil }

// Lost implements limiter.Grant.
func (*Receipt) Lost() <-chan struct{} { return nil }

// Correction changes an earlier charge under one rate by N.
type Correction struct {
	Rule *core.Rule
	Key  string
	N    int64
	algo.Charged
	Since int64 // as in core.Call
}

// Undo returns the correction that takes back n of c's charge, of which left still stands.
func Undo(c *core.Claim, n, left int64) Correction {
	return Correction{Rule: c.Rule.Whole, Key: c.Key, N: -n, Mark: c.Mark, Left: left, Num: c.Rule.Num, Den: c.Rule.Den}
}

// Apply makes corrections, all or none.
type Apply func([]Correction) error

// SettleBy settles unit, once, for a limiter whose policy is now pol.
func (r *Receipt) SettleBy(apply Apply, pol *Policy, unit string, actual int64) error {
	counts := func(c core.Claim) bool {
		return c.Rule.IsRate() && unit != "" && strings.EqualFold(c.Rule.Spec.Unit, unit)
	}
	switch {
	case pol == nil:
		return limiter.ErrClosed
	case actual < 0:
		return core.Invalid("the actual cost in %.80q is negative: %d", unit, actual)
	case slices.ContainsFunc(r.Claims, counts):
	case r.overridden || len(r.Claims) == 1 && r.Claims[0].Rule.Kind == algo.Unlimited:
		return nil
	default:
		return core.NotCounted(unit)
	}
	same := func(other string) bool { return strings.EqualFold(other, unit) }
	r.mu.Lock()
	if slices.ContainsFunc(r.settled, same) {
		r.mu.Unlock()
		return core.Invalid("%q is already settled", unit)
	}
	r.settled = append(r.settled, unit)
	r.mu.Unlock()

	var corrections []Correction
	for i, c := range r.Claims {
		if counts(c) && actual != c.Cost {
			corrections = append(corrections, Undo(&r.Claims[i], c.Cost-min(actual, algo.Forever), c.Cost))
		}
	}
	return r.correct(apply, pol, corrections, func() { r.settled = slices.DeleteFunc(r.settled, same) })
}

// RefundBy gives back n of the call's weight, for a limiter whose policy is now pol.
func (r *Receipt) RefundBy(apply Apply, pol *Policy, n int64) error {
	switch {
	case pol == nil:
		return limiter.ErrClosed
	case !r.refundable:
		return core.ErrNotRefundable
	}
	r.mu.Lock()
	left := r.granted - r.refunded
	if n < 0 || n > left {
		r.mu.Unlock()
		return core.Invalid("a refund of %d is not between 0 and the %d that is left of the permit", n, left)
	}
	r.refunded += n
	r.mu.Unlock()

	var corrections []Correction
	for i, c := range r.Claims {
		if c.Rule.IsRate() && c.Rule.CountsN() && n > 0 {
			corrections = append(corrections, Undo(&r.Claims[i], n, left))
		}
	}
	return r.correct(apply, pol, corrections, func() { r.refunded -= n })
}

// correct applies corrections under the rules that have replaced theirs in the limiter's
// policy. If that fails it calls forget under the lock, so that they can be made again.
func (r *Receipt) correct(apply Apply, pol *Policy, corrections []Correction, forget func()) error {
	if len(corrections) == 0 {
		return nil
	}
	for i := range corrections {
		c := &corrections[i]
		if !r.custom {
			c.Rule, c.Since = pol.Successor(c.Rule), pol.Since
		}
		c.N = min(c.N, (algo.MaxDebt+1)*c.Rule.Capacity)
	}
	err := apply(corrections)
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		forget()
	}
	return err
}
