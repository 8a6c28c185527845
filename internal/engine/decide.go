// Package engine decides calls and orders waiters, in Go. Package local runs it on whole
// limits, and package distributed's fallback on one replica's share of them. The Lua in
// package scripts does the same inside Redis.
package engine

import (
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Terms is what bears on a decision beside the usage.
type Terms struct {
	Ahead  []core.Ahead // for each claim, or nil if nobody waits
	Paused int64        // for how much longer
	Peek   bool         // charge nothing, even if there is room
}

// Clear reports whether t lets a call have all the room that there is.
func (t Terms) Clear() bool {
	for i := range t.Ahead {
		if t.Ahead[i].Queued || t.Ahead[i].Reserved > 0 {
			return false
		}
	}
	return t.Paused == 0 && !t.Peek
}

// Decide charges the meters of all of a call's claims or of none, answers each claim,
// and reports whether it charged them. Claims that count n get as much of it as fits.
func Decide(n int64, claims core.Claims, meters []algo.Meter, t Terms) bool {
	fits := t.Paused == 0 && !t.Peek
	for i := range claims {
		c, room := &claims[i], meters[i].Room()
		if t.Ahead != nil {
			room -= t.Ahead[i].Reserved
			fits = fits && !t.Ahead[i].Queued
		}
		fits = fits && c.Cost <= room
		if c.Rule.CountsN() {
			n = min(n, room)
		}
	}
	for i := range claims {
		switch c, m := &claims[i], &meters[i]; {
		case fits:
			if c.Rule.CountsN() {
				c.Cost = n
			}
			m.Charge(c.Cost)
			c.Admit(m)
		case t.Ahead != nil:
			c.Refuse(m, t.Ahead[i])
		default:
			c.Refuse(m, core.Ahead{})
		}
	}
	if !fits {
		claims.Explain(t.Paused)
	}
	return fits
}

// nothing is the usage under a rule that has none. Nobody changes it.
var nothing algo.State

// Unused returns a meter of a key that has no usage, which must not be charged unless
// the rule is unlimited.
func Unused(r *core.Rule, now int64) algo.Meter {
	if r.Kind == algo.Unlimited {
		return algo.Meter{State: &nothing, Rule: &r.Rule, Now: now}
	}
	return algo.Meter{State: &algo.State{At: now}, Rule: &r.Rule, Now: now}
}
