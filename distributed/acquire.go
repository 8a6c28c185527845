package distributed

import (
	"context"
	"errors"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

// TryAcquire implements [limiter.Limiter].
func (l *Limiter) TryAcquire(ctx context.Context, key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	p, err := l.acquire(ctx, key, n, args, false)
	l.observers.Decided(p, err)
	return p, err
}

// Acquire implements [limiter.Limiter].
func (l *Limiter) Acquire(ctx context.Context, key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	p, err := l.acquire(ctx, key, n, args, true)
	l.observers.Decided(p, err)
	return p, err
}

// call is the state of one TryAcquire or Acquire, beside its claims.
type call struct {
	policy  backend.Policy
	waiter  *waiter    // once it is one
	unsure  bool       // Redis may have charged it, so a share that admits it owes nothing
	unknown []*lane.Op // the last take's operations that may have run
}

func (l *Limiter) acquire(ctx context.Context, key string, n int64, args []limiter.Arg, wait bool) (limiter.Permit, error) {
	var room [1]core.Claim
	claims, pol, err := l.policy.Load().Resolve(ctx, room[:0], core.ToCharge, key, n, args)
	if err != nil {
		return limiter.Permit{}, err
	}
	l.fleet.touch()
	c := call{policy: pol}
	// Rates are cheapest to just try. A call for slots takes its place in line with
	// its first round trip.
	if wait && (pol.Slots || l.waiters.has(key)) {
		return l.wait(ctx, c, claims, n, args)
	}
	p, err := l.try(ctx, &c, claims)
	switch {
	case !wait || err == nil || !errors.Is(err, limiter.ErrLimited) && !lane.Busy(err):
		return p, err
	case backend.Hopeless(ctx, claims):
		return backend.TooLate(p)
	}
	return l.wait(ctx, c, claims, n, args)
}

// try decides a call that stands in no line, from memory where it can.
func (l *Limiter) try(ctx context.Context, c *call, claims core.Claims) (limiter.Permit, error) {
	if l.stocks != nil && len(claims) == 1 && claims[0].Rule.IsRate() && claims[0].Rule.Spec.Unit == "" {
		return l.stocks.spend(ctx, c, claims)
	}
	return l.tryExactly(ctx, c, claims)
}

func (l *Limiter) tryExactly(ctx context.Context, c *call, claims core.Claims) (limiter.Permit, error) {
	flood := l.floods.slot(claims[0].Key)
	if l.floods.recall(flood, claims, &l.clock) {
		return backend.Denial(claims, false), limiter.ErrLimited
	}
	asked, changes := l.clock.Now(), l.floods.changes.Load()
	p, err := l.decide(ctx, c, claims, asked)
	if err != nil && errors.Is(err, limiter.ErrLimited) && !p.Degraded() {
		flood.note(claims, asked, l.clock.Now(), changes)
	}
	return p, err
}

// decide asks Redis, or in an outage does what the options say. It answers
// claims. The time is now.
func (l *Limiter) decide(ctx context.Context, c *call, claims core.Claims, now int64) (limiter.Permit, error) {
	req := wire.Request{Verb: wire.Take, Age: age(c.policy, now)}
	if c.policy.Slots {
		l.needEpochs()
		req.Text = l.newID()
	}
	if w := c.waiter; w != nil {
		req.Labels, req.Number = w.standing(), w.ticket
	}
	reply, err := l.take(ctx, c, req, claims)
	if err != nil {
		return l.decideWithout(c, claims, err)
	}
	defer reply.Recycle()
	reply.Answer(claims, reply.Verdict == wire.OK)
	if c.waiter != nil {
		l.heard(c.waiter, &reply.Reply)
	}
	if reply.Verdict != wire.OK {
		return backend.Denial(claims, false), limiter.ErrLimited
	}
	return l.admit(c, claims, req.Text, now, false)
}

// age returns what a request says of when its policy was set.
func age(pol backend.Policy, now int64) int64 {
	if pol.Since == 0 {
		return 0
	}
	return max(now-pol.Since, 0) + 1
}

// take charges claims in Redis. After an error, call decideWithout.
func (l *Limiter) take(ctx context.Context, c *call, req wire.Request, claims core.Claims) (*lane.Op, error) {
	if l.spans(claims) {
		return l.takeAcross(ctx, c, req, claims)
	}
	if err := l.laneOf(claims[0].Key).Outage(); err != nil {
		return nil, err
	}
	op := l.newOp(req, claims)
	if err := l.do(ctx, op); err != nil {
		c.failed(op, err)
		return nil, err
	}
	return op, nil
}

// decideWithout answers a call for which asking Redis ended in err, and cleans up
// after whatever may have run there.
func (l *Limiter) decideWithout(c *call, claims core.Claims, err error) (limiter.Permit, error) {
	p, answer := l.decideHere(c, claims, err)
	for _, op := range c.unknown {
		l.abandon(op, err, answer == nil)
	}
	c.unknown = nil
	return p, answer
}

func (l *Limiter) decideHere(c *call, claims core.Claims, err error) (limiter.Permit, error) {
	if !errors.Is(err, limiter.ErrUnavailable) || !l.carriesOn() {
		return limiter.Permit{}, err
	}
	if c.waiter != nil {
		l.unheard(c.waiter)
	}
	if !l.fallback {
		answerFresh(claims)
	} else if err := l.shares.decide(c, claims, l.waiters.ahead(claims[0].Key, c.waiter), err); errors.Is(err, limiter.ErrLimited) {
		return backend.Denial(claims, true), err
	} else if err != nil {
		return limiter.Permit{}, err
	}
	return l.admit(c, claims, l.newIDFor(c), 0, true)
}
