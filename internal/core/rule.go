package core

import (
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"net/url"
	"strings"
	"time"

	"github.com/limiter/limiter/internal/algo"
)

// The bounds within which the arithmetic is exact.
const (
	MaxLimit  = 1_000_000_000_000
	MinPeriod = time.Millisecond
	MaxPeriod = 366 * day
	maxLabel  = 256
	day       = 24 * time.Hour
)

// Seed is for every in-memory hash of keys and rules.
var Seed = maphash.MakeSeed()

// Spec is a rule as its author wrote it.
type Spec struct {
	Kind              algo.Kind
	Limit, Burst      int64
	Window            time.Duration
	Aligned, Global   bool
	Name, Scope, Unit string
}

// Rule is a valid Spec and all that follows from it. It never changes.
type Rule struct {
	algo.Rule
	Spec  Spec
	ID    string // equal for rules that share usage; free of ':', '{' and glob characters
	Hash  uint64 // of ID
	Label string // the name, or else the text
	Index int    // its place in the policy, or -1 for a line
	Line  *Rule  // stands for the queue of the rule's scope

	source, degraded Source
}

// KeyLine stands for the queue and the pause of a call's own key.
var KeyLine = newLine("")

func newLine(scope string) *Rule {
	r := &Rule{Rule: algo.Rule{Capacity: math.MaxInt64}, ID: "q" + scope, Index: -1}
	r.Hash, r.Line = maphash.String(Seed, r.ID), r
	return r
}

// Own reports whether r counts by the call's own key.
func (r *Rule) Own() bool { return r.Line == KeyLine }

func (s Spec) check() error {
	rate := s.Kind != algo.Slots && s.Kind != algo.Unlimited
	switch {
	case s.Limit < 0 || s.Limit > MaxLimit:
		return fmt.Errorf("limit %d is not between 0 and 10^12", s.Limit)
	case rate && (s.Window < MinPeriod || s.Window > MaxPeriod):
		return fmt.Errorf("period %v is not between 1ms and 366 days", s.Window)
	case s.Burst != s.Limit && (s.Burst < 1 || s.Burst > MaxLimit):
		return fmt.Errorf("burst %d is not between 1 and 10^12", s.Burst)
	case max(len(s.Name), len(s.Scope), len(s.Unit)) > maxLabel:
		return errors.New("a name, scope or unit is over 256 bytes")
	}
	return nil
}

// NewRule compiles a valid spec.
func NewRule(s Spec, index int) *Rule {
	// Redis tells time in microseconds and expires counters in milliseconds.
	tick := time.Microsecond
	if s.Kind == algo.Fixed {
		tick = time.Millisecond
	}
	s.Window = (s.Window + tick - 1).Truncate(tick)

	r := &Rule{Spec: s, Index: index, Label: s.Name, Line: KeyLine}
	r.Rule = algo.Rule{Kind: s.Kind, Aligned: s.Aligned, Capacity: s.Burst, Period: s.Window.Microseconds()}
	switch {
	case s.Kind == algo.Unlimited:
		r.Capacity, r.Spec.Limit = math.MaxInt64, math.MaxInt64
	case s.Limit == 0:
		r.Capacity = 0
	case s.Kind == algo.Bucket:
		r.SetRate(s.Limit, r.Period)
	}
	if s.Name == "" {
		r.Label = s.String()
	}

	scope := ""
	if s.Global || s.Scope != "" {
		scope = "@" + escape(s.Scope)
		r.Line = newLine(scope)
	}
	r.ID = "ubfsc"[s.Kind : s.Kind+1]
	if s.Name != "" {
		r.ID += "=" + escape(s.Name)
	} else if r.IsRate() {
		count, unit := splitPeriod(s.Window)
		r.ID += fmt.Sprint(count, unit)
	}
	if s.Unit != "" {
		r.ID += "/" + escape(s.Unit)
	}
	r.ID += scope
	r.Hash = maphash.String(Seed, r.ID)
	r.source, r.degraded = Source{Rule: r}, Source{Rule: r, Degraded: true}
	return r
}

func escape(label string) string { return url.QueryEscape(strings.ToLower(label)) }
