package local

import (
	"context"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
)

// grant stands behind an admitted call that can be settled or refunded, or that holds slots
// beside other rules.
type grant struct {
	backend.Receipt
	limiter *Limiter
	slots   []held
}

// permit returns the permit for claims that were charged. It keeps neither slice.
func (l *Limiter) permit(call *core.Call, claims core.Claims, slots []held) limiter.Permit {
	if !backend.NeedsReceipt(call, claims) {
		if len(slots) == 0 {
			return backend.Admission(call, claims, false)
		}
		if len(claims) == 1 {
			return limiter.Permit(slots[0].source.Permit(call.N, claims[0].Room, slots[0].generation))
		}
	}
	g := newGrant(len(claims))
	g.limiter, g.Claims, g.slots = l, append(g.Claims, claims...), append(g.slots, slots...)
	return g.Admit(g, call, false)
}

// newGrant makes room for the claims of the usual policies in the grant's own allocation.
func newGrant(claims int) *grant {
	switch {
	case claims == 1:
		both := new(grantWith[[1]core.Claim])
		both.Claims = both.room[:0]
		return &both.grant
	case claims <= 3:
		both := new(grantWith[[3]core.Claim])
		both.Claims = both.room[:0]
		return &both.grant
	}
	return new(grant)
}

type grantWith[Room any] struct {
	grant
	room Room
}

func (g *grant) Release() {
	for _, h := range g.slots {
		h.cell.Value.mu.Lock()
	}
	freed := false
	for _, h := range g.slots {
		_, freed = h.freeLocked(h.generation)
		h.cell.Value.mu.Unlock()
	}
	if freed {
		g.limiter.freed(g.Claims)
	}
}

func (g *grant) Settle(_ context.Context, unit string, actual int64) error {
	return g.SettleBy(g.limiter.correct, g.limiter.rules.Policy(), unit, actual)
}

func (g *grant) Refund(_ context.Context, n int64) error {
	return g.RefundBy(g.limiter.correct, g.limiter.rules.Policy(), n)
}
