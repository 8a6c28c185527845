package wire

import (
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Release gives up a lease, or a waiter's places, or both. It can be repeated.
type Release struct {
	Header
	Claims core.Claims
	Lease  string
	N      int64  // if it is more than the claims' cost, the lease's weight is somewhere between
	Waiter Waiter // with no ID, only its Shape counts
	Heir   Waiter // if it has an ID, it takes the waiter's places; it has the same ticket and queues
}

func (r *Release) script() scriptID {
	c := &r.Claims[0]
	if r.General || r.Waiter.ID != "" || len(r.Claims) > 1 || c.Rule.Kind != algo.Slots || c.Rule.CountsN() && r.N > c.Cost {
		return generalScript
	}
	return slotsScript
}

// Weight implements Request.
func (r *Release) Weight() int { return weigh(r.Claims) + 1 }

func (r *Release) encode(e *encoder) {
	ask := r.Waiter.Ask
	if r.Waiter.ID == "" {
		ask = askOf(r.Claims, 0, r.N)
	}
	b := e.op("release", e.call(r.Waiter.Shape, r.Claims, binding{queues: true}))
	b = appendInts(appendString(appendString(appendInts(b, e.ask(ask)), r.Lease), r.Waiter.ID), r.Waiter.Ticket)
	if r.Heir.ID != "" {
		b = appendInts(appendString(b, r.Heir.ID), e.ask(r.Heir.Ask))
	}
	e.end(b)
}

func (r *Release) decode(all *reader) { all.result(&r.Header) }

// PutBack says what a Renew does about a lease that Redis does not have.
type PutBack uint8

// The choices.
const (
	Never PutBack = iota
	IfItFits
	Always
)

// Renew extends a lease. It can be repeated.
type Renew struct {
	Header
	Claims  core.Claims // those that hold slots
	Lease   string
	PutBack PutBack

	Held bool
}

func (*Renew) script() scriptID { return generalScript }

// Weight implements Request.
func (r *Renew) Weight() int { return weigh(r.Claims) + 2 }

func (r *Renew) encode(e *encoder) {
	b := e.op("renew", e.call("", r.Claims, binding{}))
	b = append(appendInts(appendString(b, r.Lease), int64(r.PutBack)), '[')
	for i := range r.Claims {
		b = appendInts(b, r.Claims[i].Cost)
	}
	e.end(closeList(b))
}

func (r *Renew) decode(all *reader) { _, r.Held = all.result(&r.Header) }

// Pause extends the pause at a target's gate, or ends it if Length is negative. It can
// be repeated.
type Pause struct {
	Header
	Target core.Target
	Length int64

	Was int64 // what was left of the pause before
}

func (*Pause) script() scriptID { return generalScript }

// Weight implements Request.
func (*Pause) Weight() int { return 3 }

func (p *Pause) encode(e *encoder) {
	claims := core.Claims{{Rule: p.Target.Queue, Key: p.Target.Value}}
	e.end(appendInts(e.op("pause", e.call("", claims, binding{queues: true})), p.Length))
}

func (p *Pause) decode(all *reader) {
	if r, ok := all.result(&p.Header); ok {
		p.Was = r.int()
	}
}

// Reset forgets the usage under the rates among Claims, which share a queue. It can be repeated.
type Reset struct {
	Header
	Claims core.Claims

	Cleared int64 // how many had any
}

func (*Reset) script() scriptID { return generalScript }

// Weight implements Request.
func (r *Reset) Weight() int { return weigh(r.Claims) + 2 }

func (r *Reset) encode(e *encoder) {
	b := append(e.op("reset", e.call("", r.Claims, binding{queues: true})), '[')
	for _, c := range r.Claims {
		if stored(c.Rule) {
			b = appendInts(b, e.key(stringKeys, resetKind, c.Rule.ID, c.Key))
		}
	}
	e.end(closeList(b))
}

func (r *Reset) decode(all *reader) {
	if result, ok := all.result(&r.Header); ok {
		r.Cleared = result.int()
	}
}

// Watch reads the data marker of its tag.
type Watch struct {
	Header
	Write     bool // fail unless the server takes a write
	Evictions bool // ask for Evicted

	Evicted int64 // keys that the server has evicted since it started, or -1
}

func (*Watch) script() scriptID { return generalScript }

// Weight implements Request.
func (*Watch) Weight() int { return 2 }

func (w *Watch) encode(e *encoder) {
	verb := "watch"
	if w.Write {
		verb = "probe"
	}
	e.end(appendInts(e.op(verb, 0), bit(w.Evictions)))
}

func (w *Watch) decode(all *reader) {
	if r, ok := all.result(&w.Header); ok {
		w.Evicted = r.int()
	}
}
