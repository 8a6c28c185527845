package distributed

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

// firstPoll is where a waiter's polls start while there is no subscription. They
// double from there.
const firstPoll = 4 * time.Millisecond

// waiter is a call in Acquire. Its place is in Redis, under a label. It looks
// when Redis names it, when its own timer says there is room, or, if it is this
// replica's first on its key, at every poll.
type waiter struct {
	id, key string
	wake    chan struct{}
	place   *list.Element // guarded by the lock of waiters
	ticket  int64         // written under that lock

	claims  core.Claims
	labels  []string  // for each claim that opens a line
	wider   int       // the claim in whose line it stands besides its own, or 0
	listed  bool      // Redis may have its label
	relay   bool      // Redis cannot be counted on to wake the next waiter
	due     int64     // as in the last reply
	queued  uint32    // likewise
	behind  wire.Head // likewise
	pending []*lane.Op
	heir    heir
}

func (l *Limiter) wait(ctx context.Context, c call, claims core.Claims, n int64, args []limiter.Arg) (limiter.Permit, error) {
	w := &waiter{id: l.newID(), key: claims[0].Key, wake: make(chan struct{}, 1), claims: slices.Clone(claims)}
	l.loops.add(1)
	defer l.loops.add(-1)
	if !l.waiters.enter(w, l.maxWaiters) {
		p, err := l.tryExactly(ctx, &c, w.claims)
		if errors.Is(err, limiter.ErrLimited) {
			err = backend.ErrCrowded
		}
		return p, err
	}
	w.heir.shape = wire.HeirShape(w.claims)
	c.waiter, w.labels = w, l.label(w)
	p, err := l.waitTurn(ctx, &c, n, args)
	l.leave(ctx, w, err == nil && !p.Degraded())
	return p, err
}

func (l *Limiter) waitTurn(ctx context.Context, c *call, n int64, args []limiter.Arg) (limiter.Permit, error) {
	w, poll, queued := c.waiter, firstPoll, false
	var alarm <-chan time.Time
	for {
		p, err := l.look(ctx, c, n, args)
		switch {
		case err != nil && ctx.Err() != nil && queued:
			return backend.GaveUp(ctx, w.claims, p.Degraded())
		case lane.Busy(err):
			continue
		case !errors.Is(err, limiter.ErrLimited):
			return p, err
		case backend.Hopeless(ctx, w.claims):
			return backend.TooLate(p)
		case !queued:
			queued = true
			l.listen()
			l.startUpkeep()
			defer l.observers.Queued()()
		}
		first, wait := w.claims.Blocker()
		if !p.Degraded() && l.stand(ctx, w, w.widerLine(first)) {
			continue
		}

		next := time.Duration(-1)
		sooner := func(d time.Duration) {
			if next < 0 || d < next {
				next = d
			}
		}
		if wait > 0 && !w.claims[first].Queued {
			sooner(core.Micros(wait))
		}
		if !l.waiters.ahead(w.key, w) {
			if w.due > 0 {
				sooner(core.Micros(w.due - 1))
			}
			if !l.waiters.subscribed.Load() && poll < l.pollInterval() {
				sooner(poll)
				poll *= 2
			}
		}
		if alarm = nil; next >= 0 {
			alarm = time.After(next)
		}
		select {
		case <-w.wake:
		case <-alarm:
		case <-ctx.Done():
			return backend.GaveUp(ctx, w.claims, p.Degraded())
		case <-l.life.Done():
			return limiter.Permit{}, limiter.ErrClosed
		}
	}
}

// look asks for w's grant under the current policy.
func (l *Limiter) look(ctx context.Context, c *call, n int64, args []limiter.Arg) (limiter.Permit, error) {
	w := c.waiter
	if pol := l.policy.Load(); pol == nil || !c.policy.Using && pol.Plan != c.policy.Plan {
		claims, resolved, err := pol.Resolve(ctx, nil, core.ToCharge, w.key, n, args)
		if err != nil {
			return limiter.Permit{}, err
		}
		l.stand(ctx, w, 0)
		old, oldClaims := w.leaving(), w.claims
		c.policy, w.claims, w.heir.shape = resolved, claims, ""
		if w.labels = l.label(w); w.listed && w.labels[0] != old.Labels[0] {
			// The old label keeps the place until the new one has it.
			defer l.release(ctx, old, oldClaims)
		}
	}
	select { // this look answers any earlier wake-up
	case <-w.wake:
	default:
	}
	now := l.clock.Now()
	if confirmed, ok := l.inherit(w, now); ok {
		return l.admit(c, w.claims, w.id, confirmed, false)
	}
	w.heir.asking(now, l.epochs.losses.Load())
	return l.decide(ctx, c, w.claims, now)
}
