package core

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

type argKind uint8

const (
	scopeArg argKind = iota + 1
	costArg
	usingArg
	alsoArg
	priorityArg
	leastArg
	refundableArg
	anchorArg
)

// Arg is one argument of a call. A call through an interface has to allocate its arguments,
// so this is kept to four words, and all else is in a head that many arguments share.
type Arg struct {
	head   *argHead // nil in the zero Arg, which says nothing
	text   string   // a scope's value, or a cost's unit
	number int64
}

// argHead says what an Arg gives. It never changes.
type argHead struct {
	kind   argKind
	scope  string
	policy Policy
	zone   *time.Location
}

// anyArg is Arg or the public type defined as it.
type anyArg interface {
	~struct {
		head   *argHead
		text   string
		number int64
	}
}

var (
	costHead       = argHead{kind: costArg}
	priorityHead   = argHead{kind: priorityArg}
	leastHead      = argHead{kind: leastArg}
	refundableHead = argHead{kind: refundableArg}
	// scopeHeads has those of the first scopes that the program names, which are usually all.
	scopeHeads [16]atomic.Pointer[argHead]
)

// Scope returns the argument that gives a scope's value.
func Scope(name, value string) Arg {
	for i := range scopeHeads {
		if scopeHeads[i].Load() == nil && len(name) <= MaxLabel {
			scopeHeads[i].CompareAndSwap(nil, &argHead{kind: scopeArg, scope: strings.Clone(name)})
		}
		if h := scopeHeads[i].Load(); h != nil && h.scope == name {
			return Arg{head: h, text: value}
		}
	}
	return Arg{head: &argHead{kind: scopeArg, scope: name}, text: value}
}

// Cost returns the argument that gives a cost in a unit.
func Cost(unit string, n int64) Arg { return Arg{head: &costHead, text: unit, number: n} }

// Using returns the argument that replaces the policy.
func Using(p Policy) Arg {
	if p.plan == nil {
		return Arg{head: &argHead{kind: usingArg, policy: p}}
	}
	return Arg{head: &p.plan.asUsing}
}

// Also returns the argument that adds to the policy.
func Also(p Policy) Arg {
	if p.plan == nil {
		return Arg{head: &argHead{kind: alsoArg, policy: p}}
	}
	return Arg{head: &p.plan.asAlso}
}

// Priority returns the argument that gives the call's priority.
func Priority(level int) Arg { return Arg{head: &priorityHead, number: int64(level)} }

// AtLeast returns the argument that allows a partial grant.
func AtLeast(least int64) Arg { return Arg{head: &leastHead, number: least} }

// Refundable returns the argument that lets a permit be refunded.
func Refundable() Arg { return Arg{head: &refundableHead} }

// Anchor returns the argument that says when months start. The zero time says nothing.
func Anchor(t time.Time) Arg {
	if t.IsZero() {
		return Arg{}
	}
	return Arg{head: &argHead{kind: anchorArg, zone: t.Location()}, number: t.UnixMilli()}
}

func (a Arg) kind() argKind {
	if a.head == nil {
		return 0
	}
	return a.head.kind
}

// name returns the name of a scope, the unit of a cost, or "".
func (a Arg) name() string {
	if a.kind() == scopeArg {
		return a.head.scope
	}
	return a.text
}

// Using returns the plan that a puts in place of the limiter's, or nil.
func (a Arg) Using() *Plan {
	if a.kind() != usingArg {
		return nil
	}
	return a.head.policy.plan
}

// ScopeValue returns the value that args give to a scope.
func ScopeValue[A anyArg](args []A, scope string) (string, bool) {
	a, ok := find(args, scopeArg, scope)
	return a.text, ok
}

// find returns the last argument of a kind and name.
func find[A anyArg](args []A, kind argKind, name string) (Arg, bool) {
	for i := len(args) - 1; i >= 0; i-- {
		if a := Arg(args[i]); a.kind() == kind && (a.name() == name || strings.EqualFold(a.name(), name)) {
			return a, true
		}
	}
	return Arg{}, false
}

func has[A anyArg](args []A, kind argKind, name string) bool {
	_, found := find(args, kind, name)
	return found
}

// given lists the names among args of a kind, in case one is misspelt.
func given[A anyArg](args []A, kind argKind) string {
	var names []string
	for _, a := range args {
		if Arg(a).kind() == kind {
			names = append(names, Arg(a).name())
		}
	}
	if names == nil {
		return ""
	}
	return fmt.Sprintf(", and the call has only %.80q", names)
}
