package distributed

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/cache"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/heartbeat"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

// floodSample is how many denials from memory stand behind each that is counted for Top.
const floodSample = 64

// TryAcquire implements [limiter.Limiter].
func (l *Limiter) TryAcquire(ctx context.Context, key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	if len(args) == 0 && l.prepaid == nil {
		if p, ok := l.denials.RecallPlain(&l.rules, key, n, l.clock); ok && ctx.Err() == nil {
			l.report(p, limiter.ErrLimited, key, nil, true)
			return p, limiter.ErrLimited
		}
	}
	return l.acquire(ctx, key, n, args, store.Try)
}

// Acquire implements [limiter.Limiter].
func (l *Limiter) Acquire(ctx context.Context, key string, n int64, args ...limiter.Arg) (limiter.Permit, error) {
	return l.acquire(ctx, key, n, args, store.Wait)
}

// request is the state of one TryAcquire or Acquire, beside its claims.
type request struct {
	core.Call
	class    store.Class
	began    int64 // is set once it has to start again
	recalled bool  // it was denied from memory
	failure  error // of Redis, which the call must not wait for a second time
}

// errOutdated has a call start again, under controls that have just arrived.
var errOutdated = errors.New("the rules have changed")

func (l *Limiter) acquire(ctx context.Context, key string, n int64, args []limiter.Arg, class store.Class) (limiter.Permit, error) {
	r := request{class: class}
	p, err := l.decide(ctx, &r, key, n, args)
	for err == errOutdated { //nolint:errorlint // never wrapped
		p, err = l.decideAgain(ctx, &r, key, n, args)
	}
	l.report(p, err, key, args, r.recalled)
	return p, err
}

// report tells the observers how a call ended, and counts a denial for Top.
func (l *Limiter) report(p limiter.Permit, err error, key string, args []limiter.Arg, recalled bool) {
	if err != nil && (!recalled || rand.Uint32()%floodSample == 0) {
		l.countDenial(p.Status(), key, args, recalled)
	}
	if l.observers != nil {
		l.observers.Decided(p, err)
	}
}

func (l *Limiter) decide(ctx context.Context, r *request, key string, n int64, args []limiter.Arg) (limiter.Permit, error) {
	var room [3]core.Claim
	claims, err := l.rules.Resolve(&r.Call, room[:0], core.ToCharge, key, n, args)
	switch {
	case err != nil:
		return limiter.Permit{}, l.refuse(ctx, r, err)
	case r.began == 0 && ctx.Err() != nil:
		return limiter.Permit{}, ctx.Err()
	case r.class == store.Try:
		return l.try(ctx, r, claims, args)
	}
	return l.wait(ctx, r, claims, args)
}

// decideAgain keeps a call that does not wait within one timeout in all.
func (l *Limiter) decideAgain(ctx context.Context, r *request, key string, n int64, args []limiter.Arg) (limiter.Permit, error) {
	if r.class == store.Try {
		var cancel context.CancelFunc
		ctx, cancel = l.link.Within(ctx, r.began)
		defer cancel()
	}
	return l.decide(ctx, r, key, n, args)
}

// refuse returns the error of a call that could not be resolved. A cost that is too large
// may fit under an override that has yet to arrive.
func (l *Limiter) refuse(ctx context.Context, r *request, err error) error {
	r.began = cmp.Or(r.began, l.clock.Now())
	if errors.Is(err, limiter.ErrExceedsCapacity) && l.catchUp(ctx) == nil && !l.rules.Current(&r.Call) {
		return errOutdated
	}
	return err
}

// catchUp waits for the controls to be brought up to date, if they may not be.
func (l *Limiter) catchUp(ctx context.Context) error {
	var beat *heartbeat.Beat
	if l.link.Outage("", false) == nil {
		beat = l.heart.Touch(l.clock.Now())
	}
	return beat.Wait(ctx)
}

func (l *Limiter) countDenial(s limiter.Status, key string, args []limiter.Arg, sampled bool) {
	if !s.Denied {
		return
	}
	who, n := wire.Denied{Rule: s.Rule, Key: key, Paused: s.Paused, Hidden: l.hideKeys}, uint32(1)
	if s.Paused {
		who.Rule = ""
		if scope, value := l.rules.Controls.PausedScope(args); scope != "" {
			who.Scope, who.Key = scope, value
		}
	} else if value, ok := core.ScopeValue(args, s.Scope); ok {
		who.Scope, who.Key = s.Scope, value
	}
	if l.hideKeys {
		who.Key = ""
	}
	if sampled {
		n = floodSample
	}
	l.heart.Denied(who, n)
}

// wait decides a call to Acquire. Rates are cheapest to just try. A call for slots, or one
// that is likely to wait, takes its place in the queues with its first round trip.
func (l *Limiter) wait(ctx context.Context, r *request, claims core.Claims, args []limiter.Arg) (limiter.Permit, error) {
	if !r.Plan.Slots && !l.room.Has(claims) && !l.remote.Crowded(claims, l.clock.Now()) {
		p, err := l.try(ctx, r, claims, args)
		switch {
		case err == nil || !errors.Is(err, limiter.ErrLimited) && !store.Busy(err):
			return p, err
		case backend.Hopeless(ctx, claims):
			return backend.TooLate(p)
		}
		r.recalled = false
		claims.MakeWhole()
	} else if err := l.catchUp(ctx); ctx.Err() != nil {
		return limiter.Permit{}, ctx.Err()
	} else if errors.Is(err, limiter.ErrUnavailable) && !store.Passing(err) && l.link.Layout() == wire.Single {
		r.failure = err
	}
	if r.Custom && !r.Overridden {
		l.heart.Uses(r.Plan)
	}
	l.listening.Do(func() { l.link.Listen(l.link.Sender.Replica, l.room.Hear) })
	p, err := l.room.Wait(ctx, &r.Call, claims, args, r.failure)
	if errors.Is(err, backend.ErrCrowded) && !p.Status().Denied {
		if p, err = l.try(ctx, r, claims, args); errors.Is(err, limiter.ErrLimited) {
			err = backend.ErrCrowded
		}
	}
	return p, err
}

// try decides a call that stands in no queue, from memory where it can.
func (l *Limiter) try(ctx context.Context, r *request, claims core.Claims, args []limiter.Arg) (limiter.Permit, error) {
	var account *cache.Account
	if l.prepaid != nil && cache.Suits(&r.Call, claims) && !l.room.Has(claims) {
		p, found, spent := l.prepaid.Spend(&claims[0])
		if spent {
			return p, nil
		}
		account = found
	}
	if r.recalled = l.denials.Recall(&r.Call, claims, l.clock); r.recalled {
		return backend.Denial(claims, false), claims.Err()
	}
	if r.failure = l.withoutRedis(claims); r.failure != nil {
		return l.decideHere(&r.Call, claims, r.failure)
	}
	if r.Custom && !r.Overridden {
		l.heart.Uses(r.Plan)
	}
	now := l.clock.Now()
	beat := l.heart.Touch(now)
	if beat == nil && !l.rules.Current(&r.Call) { // a beat has ended since the call was resolved
		r.began = cmp.Or(r.began, now)
		return limiter.Permit{}, errOutdated
	}
	if account == nil || beat != nil {
		return l.ask(ctx, r, claims, args, now, beat)
	}
	if p, done, err := l.payAhead(ctx, r, claims, account); done {
		return p, err
	}
	p, err := l.ask(ctx, r, claims, args, l.clock.Now(), nil)
	if r.failure == nil {
		l.prepaid.Saw(account, claims[0].Room)
	}
	return p, err
}

// payAhead buys tokens for a hot key, if it is time to. It is done unless the call is to be
// asked about by itself.
func (l *Limiter) payAhead(ctx context.Context, r *request, claims core.Claims, account *cache.Account) (_ limiter.Permit, done bool, _ error) {
	size := l.prepaid.Order(account, r.N)
	if size == 0 {
		return limiter.Permit{}, false, nil
	}
	var terms wire.Terms
	call, batch := r.Call, core.Claims{{Rule: claims[0].Rule, Key: claims[0].Key, Cost: size}}
	call.N, call.Least, call.Refundable = size, size, true
	terms.Fill(&call, l.clock.Now())
	res, err := l.remote.Take(ctx, r.class, &call, &terms, batch, 0)
	if err == nil && res.Passed {
		l.denials.Charged(batch[0].Key)
		return l.prepaid.Deliver(account, &r.Call, &batch[0], res.Asked), true, nil
	}
	l.prepaid.Deliver(account, &r.Call, nil, 0)
	if r.failure = err; err == nil {
		return limiter.Permit{}, false, nil
	}
	p, err := l.decideHere(&r.Call, claims, err)
	return p, true, err
}

// ask has Redis decide a call. If a beat is given, the controls here may be out of date. So
// that the call need not take two round trips, it goes ahead, and is undone if they were.
func (l *Limiter) ask(ctx context.Context, r *request, claims core.Claims, args []limiter.Arg, now int64, beat *heartbeat.Beat) (limiter.Permit, error) {
	var terms wire.Terms
	terms.Fill(&r.Call, now)
	if r.Plan.Slots {
		terms.Lease = l.newID()
	}
	changes := l.denials.Changes()
	res, err := l.remote.Take(ctx, r.class, &r.Call, &terms, claims, 0)
	if r.failure = err; err != nil {
		return l.decideHere(&r.Call, claims, err)
	}
	if beat != nil && l.outdated(ctx, &r.Call, core.ToCharge, claims[0].Key, args, now, beat) {
		r.began = cmp.Or(r.began, now)
		if res.Passed {
			ctx, cancel := l.link.Within(ctx, r.began)
			defer cancel()
			permits{l}.TakeBack(ctx, claims, terms.Lease)
		}
		return limiter.Permit{}, errOutdated
	}
	if res.Passed {
		return permits{l}.Admit(&r.Call, claims, terms.Lease, res.Asked, false)
	}
	if !res.Overruled && res.Withheld == 0 {
		l.denials.Note(&r.Call, claims, res.Asked, l.clock.Now(), changes)
	}
	return backend.Denial(claims, res.Overruled), l.remote.Explain(claims.Err(), claims[0].Key, res.Withheld)
}

// outdated waits for any beat, within the timeout of a call that began at since, and reports
// whether the call now comes under other rules.
func (l *Limiter) outdated(ctx context.Context, call *core.Call, why core.Purpose, key string, args []limiter.Arg, since int64, beat *heartbeat.Beat) bool {
	if beat != nil {
		ctx, cancel := l.link.Within(ctx, since)
		defer cancel()
		_ = beat.Wait(ctx) // or else Redis's answer stands
	}
	if l.rules.Current(call) {
		return false
	}
	var again core.Call
	_, err := l.rules.Resolve(&again, nil, why, key, call.N, args)
	return err != nil || !again.Same(*call)
}
