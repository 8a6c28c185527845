package distributed

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/wire"
)

// grant stands behind an admitted call that has more to it than one status.
type grant struct {
	backend.Receipt
	limiter *Limiter
	lease   *lease // if it holds slots
	release sync.Once
}

// admit returns the permit for answered claims. If they hold slots, id names the
// lease, and Redis was asked for it at the time given.
func (l *Limiter) admit(c *call, claims core.Claims, id string, asked int64, degraded bool) (limiter.Permit, error) {
	if len(claims) == 1 && id == "" && claims[0].Rule.Spec.Unit == "" {
		return limiter.Permit(claims[0].Permit(degraded)), nil
	}
	g := &grant{limiter: l}
	g.Claims, g.Outage, g.Using = append(g.Claims, claims...), degraded, c.policy.Using
	if id != "" {
		g.lease = &lease{id: id, claims: g.Claims, lost: make(chan struct{}), confirmed: asked, sent: !degraded}
		if c.waiter != nil {
			g.lease.labels = c.waiter.labels
		}
		if !degraded {
			l.shares.hold(claims, 1)
		}
		l.observers.Held(claims, 1)
		if !l.keep(g.lease) {
			g.Release()
			return limiter.Permit{}, limiter.ErrClosed
		}
	}
	return g.Permit(g), nil
}

// answerFresh answers claims as a key would that nobody has used.
func answerFresh(claims core.Claims) {
	for i := range claims {
		claims[i].Answer(&algo.State{}, 0, true)
	}
}

func (g *grant) Lost() <-chan struct{} {
	if g.lease == nil {
		return nil
	}
	return g.lease.lost
}

func (g *grant) Release() {
	if g.lease == nil {
		return
	}
	g.release.Do(func() {
		l := g.limiter
		l.shares.hold(g.Claims, -1)
		if !l.giveUp(g.lease) {
			l.waiters.wakeHeads() // Redis cannot tell them
		}
		l.observers.Held(g.Claims, -1)
	})
}

func (g *grant) Settle(ctx context.Context, unit string, actual int64) error {
	l := g.limiter
	return g.Correct(ctx, unit, actual, l.policy.Load(), func(claims core.Claims, pol backend.Policy) (changed bool, err error) {
		defer l.floods.changes.Add(1)
		if g.Outage && claims[0].Cost < 0 { // Redis may never have been charged
			l.shares.adjust(claims, true)
			return true, nil
		}
		parts := l.split(wire.Request{Verb: wire.Settle, Age: age(pol, l.clock.Now())}, claims)
		for i, failure := range l.doEach(ctx, parts) {
			unknown := parts[i].Unknown(failure)
			if l.carriesOn() && errors.Is(failure, limiter.ErrUnavailable) {
				l.shares.settle(parts[i].Claims, !unknown)
				failure = nil
			}
			changed, err = changed || failure == nil || unknown, cmp.Or(err, failure)
		}
		return changed, err
	})
}
