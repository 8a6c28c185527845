package wire

import (
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Verb names a function of ops.lua, which says what Text, Number and Flag mean
// to it.
type Verb string

// The verbs.
const (
	Take    Verb = "take"
	Probe   Verb = "probe"
	Peek    Verb = "peek"
	Release Verb = "release"
	Renew   Verb = "renew"
	Settle  Verb = "settle"
	Restore Verb = "restore"
	Pause   Verb = "pause"
	Reset   Verb = "reset"
	Beat    Verb = "beat"
	Ping    Verb = "ping"
)

// Verdict is the outcome of an operation.
type Verdict int8

// The verdicts.
const (
	Denied Verdict = iota
	OK
	Withheld // there is room, but the store has lost data and holders may be missing
	Diverted // the case is not an ordinary one: ask again with General
)

// Request is what an operation asks.
type Request struct {
	Verb    Verb
	Claims  core.Claims
	Labels  []string // for each claim, or nil
	Text    string
	Number  int64
	Age     int64 // one more than the microseconds since SetPolicy, or 0
	Flag    bool
	General bool // send it to ops.lua
	Tag     Tag
}

// Reply is the answer to an operation.
type Reply struct {
	Err      error
	Verdict  Verdict
	Rejoined bool   // a waiter, or the replica that beats, was missing
	Queued   uint32 // a bit for each claim that opens a line with someone ahead
	Now      int64
	Paused   int64
	Ticket   int64
	Due      int64 // in how long a dead holder or waiter may be out of the way, plus one; or 0
	Ours     Head  // a waiter in the way that the sender put there
	Usage    []Usage
	Roster   map[string]int64 // until when each member counts as alive
}

// Head is the first waiter in the line of a claim.
type Head struct {
	Claim int
	Label string
}

// Usage is a claim's state, at a time on the clock of the server that has it.
type Usage struct {
	algo.State
	Now int64
}

// Op is one operation of a batch.
type Op struct {
	Request
	Reply
	usage [1]Usage
}

// Ask sets the request, with o's own copy of claims, as o can outlive its caller.
func (o *Op) Ask(req Request, claims core.Claims) {
	req.Claims = o.Claims[:0]
	o.Request = req
	o.Claims = append(o.Claims, claims...)
}

// script returns the quickest script that can run o.
func (o *Op) script() scriptID {
	if !o.General && o.suitsSlots() {
		return slotsScript
	}
	if o.Verb != Take || o.General || o.Labels != nil || o.Number != 0 {
		return opsScript
	}
	for i := range o.Claims {
		if c := &o.Claims[i]; !c.Rule.IsRate() && (c.Rule != core.KeyLine || len(o.Claims) == 1) {
			return opsScript
		}
	}
	switch c := &o.Claims[0]; {
	case len(o.Claims) > 1 || c.Cost == 0:
	case c.Rule.Kind == algo.Bucket:
		return bucketScript
	case c.Rule.Kind == algo.Fixed:
		return fixedScript
	}
	return jointScript
}

// MaxWeight is the weight that keeps a script to half a millisecond on an idle server,
// which leaves a busy one with millions of keys room to take four times as long.
const MaxWeight = 128

// Weight is roughly the time that o takes in Redis, in plain decisions.
func (o *Op) Weight() int {
	weight, script := 0, o.script()
	if script == opsScript {
		if weight++; o.Labels != nil {
			weight += 2
		}
	}
	for i := range o.Claims {
		weight += len(o.Claims[i].Key) / 384
		switch r := o.Claims[i].Rule; {
		case r.Spec.Global && script == jointScript: // one key for the whole batch
		case r.Kind == algo.Sliding:
			weight += 2
		case r.Kind == algo.Slots:
			weight += 3
		default:
			weight++
		}
	}
	return weight
}

// Repeats reports whether o would travel as one with other, and so weigh nothing.
func (o *Op) Repeats(other *Op) bool {
	script := o.script()
	return (script == bucketScript || script == fixedScript) && script == other.script() &&
		o.Claims[0].Rule == other.Claims[0].Rule && o.Claims[0].Key == other.Claims[0].Key && alike(o, other)
}

// Answer fills in claims from the reply.
func (r *Reply) Answer(claims core.Claims, charged bool) {
	for i := range claims {
		c := &claims[i]
		c.Answer(&r.Usage[i].State, r.Usage[i].Now, charged)
		if r.Verdict == Withheld && c.Rule.Kind == algo.Slots {
			c.Short, c.Remaining = true, 0
		}
	}
	claims.Gate(r.Paused, r.Queued)
}

// stored reports whether a claim has a key in Redis.
func stored(c *core.Claim) bool { return c.Rule.Kind != algo.Unlimited && c.Rule.Capacity > 0 }
