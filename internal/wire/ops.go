package wire

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// ops encodes c for ops.lua.
func (e *encoder) ops(c *Call, s *Sender) []any {
	releasesFirst(c.Ops)
	roster := false
	for _, op := range c.Ops {
		roster = e.op(op) && !s.Cluster || roster || op.Verb == Beat
	}
	if !roster && len(e.ends) == 0 {
		e.add(c.Ops[0].Tag, pingID, "") // to be routed by
	}
	e.request()
	e.sender(s, roster)
	return e.command(c.script)
}

// releasesFirst has releases make room for the rest. Besides, a server that is out of
// memory runs a script that starts by removing something.
func releasesFirst(ops []*Op) {
	slices.SortStableFunc(ops, func(a, b *Op) int { return int(bit(b.Verb == Release) - bit(a.Verb == Release)) })
}

// sender adds the arguments of replica.lua, and the keys of the roster and the witness
// if they are wanted.
func (e *encoder) sender(s *Sender, roster bool) {
	home := 0
	if roster {
		home = e.add(e.keys.Home(), rosterID, "")
		e.add(e.keys.Home(), witnessID, "")
	}
	e.argv = append(e.argv, s.Replica, s.Keys.Channel(""), s.Lease,
		s.Trusted(), strconv.FormatUint(rand.Uint64()>>16, 16), home, bit(s.Cluster))
}

// op appends one operation, and reports whether it may need the epoch.
func (e *encoder) op(op *Op) (epoch bool) {
	b := appendString(appendString(append(e.work, '['), string(op.Verb)), op.Text)
	b = appendInts(b, op.Number, bit(op.Flag))
	for i := range op.Claims {
		c := &op.Claims[i]
		var key, gate int64
		if stored(c) && (op.Verb != Release && op.Verb != Renew || !c.Rule.IsRate()) {
			key = e.key(c.Rule, c.Key)
		}
		if op.Claims.Opens(i) && op.Verb != Renew && op.Verb != Restore {
			gate = e.key(c.Rule.Line, c.Key)
		}
		label := ""
		if op.Labels != nil {
			label = op.Labels[i]
		}
		b = appendString(appendInts(b, key, e.rule(c.Rule, op.Age), c.Cost, c.Mark, gate), label)
		epoch = epoch || c.Rule.Kind == algo.Slots
	}
	e.work = append(closeList(b), ',')
	return epoch || op.Verb == Ping
}

func appendString(b []byte, s string) []byte {
	for i := range len(s) {
		if s[i] < ' ' || s[i] == '"' || s[i] == '\\' {
			quoted, _ := json.Marshal(s) // cannot fail for a string
			return append(append(b, quoted...), ',')
		}
	}
	return append(append(append(b, '"'), s...), '"', ',')
}

func (c *Call) finishOps(r *reader) {
	now := r.int()
	c.Epoch, c.News = r.string(), r.string()
	for _, op := range c.Ops {
		result := reader{values: r.list()}
		op.Now = now
		op.finish(&result)
		if result.err != nil {
			op.Err = result.err
		}
	}
}

func (o *Op) finish(r *reader) {
	if o.Verdict = Verdict(r.int()); o.Verdict < 0 {
		key := r.string()
		o.Err = fmt.Errorf("limiter: cannot use the Redis key %.200q: %s", key, r.string())
		return
	}
	switch o.Verb {
	case Beat:
		o.Rejoined, o.Roster = r.int() == 1, map[string]int64{}
		for roster := (reader{values: r.list()}); len(roster.values) > 0; {
			member := roster.string()
			o.Roster[member] = roster.int()
		}
	case Take, Probe, Peek:
		o.Queued, o.Paused, o.Ticket = uint32(r.int()), r.int(), r.int()
		o.expect(r.int())
		o.Rejoined = r.int() == 1
		if claim, label, ok := strings.Cut(r.string(), " "); ok {
			n, _ := strconv.Atoi(claim)
			o.Ours = Head{n - 1, label}
		}
		o.Usage = slices.Grow(o.usage[:0], len(o.Claims))
		for i := range o.Claims {
			o.Usage = append(o.Usage, o.readUsage(r, &o.Claims[i]))
		}
	default:
	}
}

func (o *Op) readUsage(r *reader, c *core.Claim) Usage {
	if !stored(c) {
		return Usage{Now: o.Now}
	}
	s, due := r.state(c.Rule)
	if !s.Fits(&c.Rule.Rule, c.Cost) {
		o.expect(due)
	}
	return Usage{s, o.Now}
}

// expect notes a time, if it is one, at which something in the way expires.
func (o *Op) expect(at int64) {
	if at > 0 {
		o.Expect(max(at-o.Now, 0) + 1)
	}
}

// Expect lowers Due to due, unless that is 0.
func (r *Reply) Expect(due int64) {
	if due > 0 && (r.Due == 0 || due < r.Due) {
		r.Due = due
	}
}
