package wire

import (
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// ChangeKind says what a Change does.
type ChangeKind uint8

// The kinds of change.
const (
	Correct ChangeKind = iota // an earlier charge, by N
	Restore                   // add Entries, which were admitted without Redis
	Raise                     // the usage to the sum of Entries, after a loss of data. N is a fixed window's debt.
	Extend                    // the pause of Key, until N
)

// Change alters what Redis has for one rule and key, after the fact. Redis makes it once,
// however often it is sent. Times are on the server's clock.
type Change struct {
	Kind   ChangeKind
	Serial int64
	VoidAt uint32 // if not 0, the number of losses of data after which it must not be made
	Rule   *core.Rule
	Key    string
	Age    int64 // as in Terms

	N int64
	algo.Charged
	Entries []algo.Entry // from the newest

	Usage Usage // the reply
}

func (c *Change) encode(e *encoder) {
	claims := core.Claims{{Rule: c.Rule, Key: c.Key}}
	call := e.call("", claims, binding{age: c.Age, queues: c.Kind == Correct || c.Kind == Extend, ledgers: c.Kind == Correct})
	switch c.Kind {
	case Extend:
		e.end(appendInts(e.op("pause", call), max(c.N-e.env.Now, 0)))
	case Correct:
		e.receipts = true
		e.end(appendInts(e.op("correct", call), c.Serial, e.key(stringKeys, resetKind, c.Rule.ID, c.Key), c.Made, c.N, c.Left, c.At, c.Used, c.Part, c.Refunded, c.Num, c.Den))
	case Restore, Raise:
		e.receipts = e.receipts || c.Kind == Restore
		b := append(appendInts(e.op("restore", call), c.Serial*bit(c.Kind == Restore), c.N), '[')
		for _, entry := range c.Entries {
			b = appendInts(b, entry.Expiry, entry.Count)
		}
		e.end(closeList(b))
	}
}

func (c *Change) decode(all *reader, h *Header) {
	if r, ok := all.result(h); ok && c.Kind != Extend {
		c.Usage, _ = r.usage(c.Rule, h.Now)
	}
}

func weighChanges(changes []Change) (weight int) {
	for i := range changes {
		weight += 2 + len(changes[i].Key)/384 + len(changes[i].Entries)/8
	}
	return weight
}

// Adjust makes changes in order. They have one tag.
type Adjust struct {
	Header
	Changes []Change
}

func (*Adjust) script() scriptID { return generalScript }

// Weight implements Request.
func (a *Adjust) Weight() int { return weighChanges(a.Changes) }

func (a *Adjust) encode(e *encoder) {
	for i := range a.Changes {
		a.Changes[i].encode(e)
	}
}

func (a *Adjust) decode(all *reader) {
	for i := range a.Changes {
		a.Changes[i].decode(all, &a.Header)
	}
}
