package core

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter/internal/algo"
)

// The bounds within which the arithmetic is exact.
const (
	MaxLimit  = 1_000_000_000_000
	MinPeriod = time.Millisecond
	MaxPeriod = 366 * day
	MaxLabel  = 256
	day       = 24 * time.Hour
	week      = 7 * day
)

// Seed is for every in-memory hash of keys and rules.
var Seed = maphash.MakeSeed()

// Spec is a rule as its author wrote it.
type Spec struct {
	Kind                           algo.Kind
	Limit, Burst                   int64
	Window                         time.Duration // 0 if Monthly
	Aligned, Monthly, Global, Fair bool
	Zone                           *time.Location
	Name, Scope, Unit              string
}

// Rule is a valid Spec and all that follows from it. It never changes.
type Rule struct {
	algo.Rule
	Spec Spec

	// ID is the rule's identity. It is free of ':', '{' and glob characters.
	ID string
	// UsageID is equal for rules that share usage. It is ID, except that a named
	// window counts apart for each period.
	UsageID string
	Hash    uint64 // of UsageID

	Escaped string // its text, safe in a URL and so in JSON
	Label   string // the name, or else the text
	Index   int    // its place in the policy, or -1 if it stands for a queue
	Queue   *Rule  // stands for the queue of the rule's scope
	Whole   *Rule  // the rule that this is a share of, or else itself
	// Twin is a copy of a policy's Plain rule, and otherwise the rule itself. A key that
	// was last touched by the copy does not take a shortcut that is meant for the rule.
	Twin *Rule

	source, degraded Source
	latest           *atomic.Pointer[Source] // for InWindow; nil unless many calls have its calendar
}

// KeyQueue stands for the queue and the pause of a call's own key.
var KeyQueue = newQueue("")

// GlobalQueue stands for the queue of the global rules.
var GlobalQueue = newQueue("@")

// ScopeQueue returns the rule that stands for the queues of a scope's values.
func ScopeQueue(scope string) *Rule { return newQueue("@" + escape(scope)) }

func newQueue(scope string) *Rule {
	r := &Rule{Rule: algo.Rule{Capacity: math.MaxInt64}, ID: "q" + scope, UsageID: "q" + scope, Index: -1}
	r.Hash, r.Queue, r.Whole, r.Twin = maphash.String(Seed, r.ID), r, r, r
	return r
}

// Own reports whether r counts by the call's own key.
func (r *Rule) Own() bool { return r.Queue == KeyQueue }

// Equal reports whether r and other decide alike on the same usage.
func (r *Rule) Equal(other *Rule) bool {
	a, b := r.Rule, other.Rule
	if a.Calendar != nil && b.Calendar != nil && *a.Calendar == *b.Calendar {
		a.Calendar = b.Calendar
	}
	return a == b && r.UsageID == other.UsageID
}

// CountsN reports whether r charges the call's weight, and not a cost in a unit.
func (r *Rule) CountsN() bool { return r.Spec.Unit == "" && r.Kind != algo.Unlimited }

func (s Spec) check() error {
	timed := s.Kind != algo.Slots && s.Kind != algo.Unlimited && !s.Monthly
	switch {
	case s.Limit < 0 || s.Limit > MaxLimit:
		return fmt.Errorf("limit %d is not between 0 and 10^12", s.Limit)
	case timed && (s.Window < MinPeriod || s.Window > MaxPeriod):
		return fmt.Errorf("period %v is not between 1ms and 366 days", s.Window)
	case s.Burst != s.Limit && (s.Burst < 1 || s.Burst > MaxLimit):
		return fmt.Errorf("burst %d is not between 1 and 10^12", s.Burst)
	case max(len(s.Name), len(s.Scope), len(s.Unit)) > MaxLabel:
		return errors.New("a name, scope or unit is over 256 bytes")
	case s.Fair && !s.Global && s.Scope == "":
		return errors.New(`only a rule that keys share can be fair: make it "global" or "by" a scope first`)
	case s.Zone != nil && !s.TakesZone():
		return errors.New("only a month, or a fixed day or week, can be in a time zone")
	}
	return nil
}

// TakesZone reports whether s is a window that can follow the calendar.
func (s Spec) TakesZone() bool {
	return s.Kind == algo.Fixed && (s.Monthly || s.Window == day || s.Window == week)
}

func (s Spec) calendar() *algo.Calendar {
	switch {
	case s.Monthly && s.Zone == nil:
		return &algo.Calendar{Span: algo.Month, Zone: time.UTC, Day: 1}
	case s.Monthly:
		return &algo.Calendar{Span: algo.Month, Zone: s.Zone, Day: 1}
	case s.Zone == nil:
		return nil
	case s.Window == week:
		return &algo.Calendar{Span: algo.Week, Zone: s.Zone}
	}
	return &algo.Calendar{Span: algo.Day, Zone: s.Zone}
}

// NewRule compiles a valid spec.
func NewRule(s Spec, index int) *Rule {
	// Redis tells time in microseconds and expires counters in milliseconds.
	tick := time.Microsecond
	if s.Kind == algo.Fixed {
		tick = time.Millisecond
	}
	s.Window = (s.Window + tick - 1).Truncate(tick)
	calendar := s.calendar()
	s.Aligned = s.Aligned || calendar != nil

	r := Rule{Spec: s, Index: index, Queue: KeyQueue}
	r.Rule = algo.Rule{Kind: s.Kind, Aligned: s.Aligned, Capacity: s.Burst, Period: s.Window.Microseconds(), Calendar: calendar}
	switch {
	case s.Kind == algo.Unlimited:
		r.Capacity, r.Spec.Limit = math.MaxInt64, math.MaxInt64
	case s.Limit == 0:
		r.Capacity = 0
	case s.Kind == algo.Bucket:
		r.SetRate(s.Limit, r.Period)
	case calendar != nil:
		r.Period, r.latest = calendar.Longest(), new(atomic.Pointer[Source])
	}
	text := s.String()
	r.Label, r.Escaped = cmp.Or(s.Name, text), url.QueryEscape(text)
	if s.Global {
		r.Queue = GlobalQueue
	} else if s.Scope != "" {
		r.Queue = ScopeQueue(s.Scope)
	}
	r.ID, r.UsageID = s.ids()
	r.Hash = maphash.String(Seed, r.UsageID)
	return r.alloc()
}

// ids returns a rule's ID and UsageID. Redis keys contain both.
func (s Spec) ids() (id, usageID string) {
	kind, period, rest := "ubfsc"[s.Kind:s.Kind+1], "", ""
	if s.Monthly {
		period = "1mo"
	} else if s.Window != 0 {
		count, unit := splitPeriod(s.Window)
		period = fmt.Sprint(count, unit)
	}
	if s.Unit != "" {
		rest = "/" + escape(s.Unit)
	}
	if s.Global || s.Scope != "" {
		rest += "@" + escape(s.Scope)
	}
	switch name := "=" + escape(s.Name); {
	case s.Name == "":
		return kind + period + rest, kind + period + rest
	case s.Kind == algo.Fixed || s.Kind == algo.Sliding:
		return kind + name + rest, kind + name + "," + period + rest
	default:
		return kind + name + rest, kind + name + rest
	}
}

// alloc returns a copy of r whose pointers to itself are right.
func (r Rule) alloc() *Rule {
	r.Whole, r.Twin, r.source, r.degraded = &r, &r, Source{Rule: &r}, Source{Rule: &r, Degraded: true}
	return &r
}

// anchored returns a monthly r whose windows start on t's day and time of day.
func (r *Rule) anchored(t time.Time) *Rule {
	moved := r.alloc()
	moved.latest = nil
	hour, minute, second := t.Clock()
	clock := time.Duration(hour*3600+minute*60+second)*time.Second + time.Duration(t.Nanosecond()).Truncate(time.Millisecond)
	moved.Calendar = &algo.Calendar{Span: algo.Month, Zone: t.Location(), Day: t.Day(), Clock: clock}
	return moved
}

// Share is one replica's place in a fleet that divides each limit.
type Share struct{ Size, Rank int64 }

// Of returns this replica's part of n. The fleet's parts add up to n.
func (s Share) Of(n int64) int64 { return (n + s.Size - 1 - s.Rank) / s.Size }

// Share returns the part of r that falls to one replica.
func (r *Rule) Share(s Share) *Rule {
	if r.Kind == algo.Unlimited {
		return r
	}
	part := r.alloc()
	part.Whole, part.Capacity, part.Spec.Limit = r, s.Of(r.Capacity), s.Of(r.Spec.Limit)
	if r.Kind == algo.Bucket && r.Capacity > 0 {
		// The rate is split among those that have any of the burst.
		part.SetRate(r.Num, r.Den*min(s.Size, r.Capacity))
	}
	return part
}

func escape(label string) string { return url.QueryEscape(strings.ToLower(label)) }
