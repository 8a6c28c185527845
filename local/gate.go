package local

import (
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

// gate is the queue of a key or of a scope's value, and a key's pause. Calls
// that find no gate in their way never take the limiter's lock.
type gate struct {
	_ [40]byte // keeps what changes off the cache line that every call reads to find it
	line
	pins   int   // waiters that may come to stand here
	paused int64 // until when, or 0
}

type gateCell = table.Cell[gate]

func (l *Limiter) gated(r *core.Rule, key string) bool {
	return !l.gates.Empty() && l.gates.Find(r, key) != nil
}

func (l *Limiter) anyGated(claims core.Claims) bool {
	for i := range claims {
		if claims.Opens(i) && l.gated(claims[i].Rule.Line, claims[i].Key) {
			return true
		}
	}
	return false
}

func (l *Limiter) sweepGate(c *gateCell, now int64) {
	l.mu.Lock()
	if c.Value.pins == 0 && c.Value.paused <= now {
		c.Drop()
	}
	l.unlock()
}

// access is what the gates say of a call. The zero value lets it through.
type access struct {
	paused int64  // for how much longer
	queued uint32 // a bit for each claim that opens a line with someone ahead
	gone   bool   // the caller has given up
}

// accessLocked consults the gates of claims for w, or for a newcomer if w is nil.
func (l *Limiter) accessLocked(claims core.Claims, w *waiter) (a access) {
	for i := range claims {
		if !claims.Opens(i) {
			continue
		}
		var c *gateCell
		if w != nil {
			c = w.gates[i]
		} else if c = l.gates.Find(claims[i].Rule.Line, claims[i].Key); c == nil {
			continue
		}
		g := &c.Value
		if g.head != nil && (w == nil || g.head.ticket < w.ticket) {
			a.queued |= 1 << i
		}
		if g.paused != 0 {
			if a.paused = max(g.paused-l.clock.Now(), 0); a.paused == 0 {
				g.paused = 0
			}
		}
	}
	return a
}

func (a access) answer(claims core.Claims) { claims.Gate(a.paused, a.queued) }

// A waiter is in up to two lines at once, with a pair of links for each.
type lineKind uint8

const (
	ownKey lineKind = iota
	widerRule
)

// line is a list of waiters in order of arrival. It is threaded through the
// waiters so that waiting allocates nothing.
type line struct {
	head, tail *waiter
	length     int
	kind       lineKind
}

type links struct{ prev, next *waiter }

func (q *line) insert(w *waiter) {
	prev, next := q.tail, (*waiter)(nil)
	for prev != nil && prev.ticket > w.ticket {
		prev, next = prev.links[q.kind].prev, prev
	}
	q.join(prev, w)
	q.join(w, next)
	q.length++
}

func (q *line) remove(w *waiter) {
	q.join(w.links[q.kind].prev, w.links[q.kind].next)
	w.links[q.kind] = links{}
	q.length--
}

// join makes b follow a. A nil stands for either end.
func (q *line) join(a, b *waiter) {
	if a == nil {
		q.head = b
	} else {
		a.links[q.kind].next = b
	}
	if b == nil {
		q.tail = a
	} else {
		b.links[q.kind].prev = a
	}
}
