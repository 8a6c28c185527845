package distributed

import (
	"context"
	"slices"
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lease"
	"github.com/limiter/limiter/internal/remote"
)

// grant stands behind an admitted call that holds slots, or can be settled or refunded.
type grant struct {
	backend.Receipt
	limiter *Limiter
	asked   int64
	lease   *lease.Lease // if it holds slots
	waited  bool
	release sync.Once
}

// permits implements waiting.Permits.
type permits struct{ *Limiter }

func (l permits) Admit(call *core.Call, claims core.Claims, id string, asked int64, waited bool) (limiter.Permit, error) {
	l.denials.Charged(claims[0].Key)
	if id == "" && !backend.NeedsReceipt(call, claims) {
		return backend.Admission(call, claims, false), nil
	}
	g := &grant{limiter: l.Limiter, asked: asked, waited: waited}
	g.Claims = slices.Clone(claims)
	if id != "" && !g.hold(&lease.Lease{ID: id, Claims: g.Claims}, asked) {
		return limiter.Permit{}, limiter.ErrClosed
	}
	return g.Admit(g, call, false), nil
}

func (l permits) AdmitWithoutRedis(call *core.Call, claims core.Claims, asked int64) (limiter.Permit, error) {
	if l.failOpen && !l.decideAfresh(call, claims, false) {
		return backend.Denial(claims, true), claims.Err()
	}
	if !call.Plan.Slots && !backend.NeedsReceipt(call, claims) {
		return backend.Admission(call, claims, true), nil
	}
	g := &grant{limiter: l.Limiter, asked: asked}
	g.Claims = slices.Clone(claims)
	if call.Plan.Slots {
		whole := slices.Clone(claims)
		whole.MakeWhole()
		if !g.hold(&lease.Lease{ID: l.newID(), Claims: whole}, 0) {
			return limiter.Permit{}, limiter.ErrClosed
		}
	}
	return g.Admit(g, call, true), nil
}

func (l permits) Hold(claims core.Claims) bool { return !l.sharing || l.fallback.Hold(claims) }

func (l permits) TakeBack(ctx context.Context, claims core.Claims, id string) {
	own := slices.Clone(claims) // or else every caller's would escape to the heap
	l.free(own)
	l.remote.GiveBack(ctx, own, id)
}

// free gives the slots among claims back to the share.
func (l *Limiter) free(claims core.Claims) {
	if l.sharing {
		l.fallback.Free(claims)
		l.queues.WakeFor(claims)
	}
}

// hold has a lease renewed. It gives the slots up if the limiter takes no more calls.
func (g *grant) hold(held *lease.Lease, confirmed int64) bool {
	l := g.limiter
	g.lease = held
	l.holders.Add(1)
	l.observers.Held(held.Claims, 1)
	if l.leases.Keep(held, confirmed) && l.rules.Err() == nil {
		return true
	}
	g.Release()
	return false
}

func (g *grant) Lost() <-chan struct{} {
	if g.lease == nil {
		return nil
	}
	return g.lease.Lost
}

func (g *grant) Release() {
	if g.lease == nil {
		return
	}
	g.release.Do(func() {
		l, claims := g.limiter, g.lease.Claims
		sent := l.leases.Drop(g.lease)
		l.free(claims)
		if sent {
			l.remote.Release(context.Background(), remote.Held{Claims: claims, Lease: g.lease.ID, General: g.waited})
		}
		l.holders.Add(-1)
		l.observers.Held(claims, -1)
	})
}

func (g *grant) Settle(ctx context.Context, unit string, actual int64) error {
	return g.SettleBy(g.correcting(ctx), g.limiter.rules.Policy(), unit, actual)
}

func (g *grant) Refund(ctx context.Context, n int64) error {
	return g.RefundBy(g.correcting(ctx), g.limiter.rules.Policy(), n)
}

// correcting returns the function that corrects g's charges. If ctx ends while that waits
// for Redis, the rest happens in the background. One that has ended already is ignored.
func (g *grant) correcting(ctx context.Context) backend.Apply {
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	return func(corrections []backend.Correction) (err error) {
		l := g.limiter
		switch {
		case !g.Degraded():
			err = l.remote.Correct(ctx, corrections)
		case l.sharing:
			l.fallback.CorrectOwn(corrections, g.asked)
			claims := slices.Clone(g.Claims)
			claims.MakeWhole()
			l.remote.Flush(ctx, claims)
		default: // Redis was never charged, so there is nothing to refund
			err = l.remote.Correct(ctx, slices.DeleteFunc(corrections, func(c backend.Correction) bool { return c.N < 0 }))
		}
		l.denials.Invalidate()
		if l.sharing {
			l.queues.WakeFor(g.Claims)
		}
		return err
	}
}
