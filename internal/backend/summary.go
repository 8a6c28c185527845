package backend

import (
	"context"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/core"
)

// Admission returns the permit of an admitted call that holds no slots and needs no Receipt.
// It keeps no reference to claims.
func Admission(call *core.Call, claims core.Claims, degraded bool) limiter.Permit {
	if len(claims) == 1 {
		return limiter.Permit(claims[0].Permit(call.N, degraded))
	}
	if claims[0].Rule == core.KeyQueue {
		claims = claims[1:]
	}
	s := &summary{granted: call.N, degraded: degraded}
	if len(claims) <= len(s.room) {
		s.lines = s.room[:len(claims)]
	} else {
		s.lines = make([]line, len(claims))
	}
	for i := range claims {
		c := &claims[i]
		s.lines[c.Rule.Index] = line{c.Rule, c.Room, c.Reset, c.Mark.At}
	}
	return limiter.Permit(core.Granted(&s.source, s))
}

// summary is a limiter.Grant that has only statuses to tell. It is a third the size of a Receipt.
type summary struct {
	source   core.Source
	granted  int64
	degraded bool
	lines    []line // in the policy's order
	room     [3]line
}

// line is as much of an admitted claim as its status needs.
type line struct {
	rule            *core.Rule
	room, reset, at int64
}

func (s *summary) Statuses() []limiter.Status {
	statuses := make([]limiter.Status, len(s.lines))
	for i, l := range s.lines {
		c := core.Claim{Rule: l.rule}
		c.Room, c.Reset, c.Mark.At = l.room, l.reset, l.at
		statuses[i] = limiter.Status(c.Status(s.degraded))
	}
	return statuses
}

func (s *summary) RuleAt(index int) *core.Rule { return s.lines[index].rule }
func (s *summary) Degraded() bool              { return s.degraded }
func (s *summary) Granted() int64              { return s.granted }
func (*summary) Release()                      {}
func (*summary) Lost() <-chan struct{}         { return nil }

func (*summary) Settle(_ context.Context, unit string, _ int64) error { return core.NotCounted(unit) }
