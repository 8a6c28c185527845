package remote

import (
	"cmp"
	"context"
	"slices"

	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

// across is a call whose claims are in several slots of a cluster, so that each of its
// queues needs a script of its own. It charges only once all have shown room, and so has
// to undo a charge only after a race.
type across struct {
	*Remote
	class  store.Class
	call   *core.Call
	terms  wire.Terms
	claims core.Claims
	res    Result
}

// all does the same at every queue, side by side. If any fails it undoes the others.
func (a *across) all(ctx context.Context, terms *wire.Terms) ([]*flight, error) {
	var flights []*flight
	since := a.link.Clock().Now()
	for first, end := range a.claims.Queues() {
		flights = append(flights, a.start(a.class, terms, a.claims[first:end], false))
	}
	var (
		failure  error
		answered []*flight
	)
	for _, f := range flights {
		if err := a.finish(ctx, f, since, a.call, &a.res); err != nil {
			failure = cmp.Or(failure, err)
		} else {
			answered = append(answered, f)
		}
	}
	if failure != nil {
		a.undo(ctx, answered...)
	}
	return flights, failure
}

// look answers the claims without charging, and reports whether all have room. It returns
// the most that the call can be granted.
func (a *across) look(ctx context.Context) (most int64, fits bool, err error) {
	terms := a.terms
	terms.Waiter, terms.Poll = wire.Waiter{}, false
	if terms.Action != wire.Look {
		terms.Action = wire.Check
	}
	flights, err := a.all(ctx, &terms)
	if err != nil {
		return 0, false, err
	}
	a.conclude(ctx, a.call, a.claims, &a.res, flights...)
	most = a.terms.N
	for _, f := range flights {
		for i, c := range f.Claims {
			if c.Rule.CountsN() {
				most = min(most, c.Rule.Capacity-f.Usage[i].Used-f.Ahead[i].Reserved)
			}
		}
	}
	_, blocked := a.claims.Stop()
	return most, !blocked, nil
}

// charge charges every queue's claims, and undoes that unless all had room. The claims of
// a queue that is undone keep the answers that they had.
func (a *across) charge(ctx context.Context) error {
	a.res.Asked = a.link.Clock().Now()
	flights, err := a.all(ctx, &a.terms)
	if err != nil {
		return err
	}
	before := slices.Clone(a.claims)
	a.conclude(ctx, a.call, a.claims, &a.res, flights...)
	if a.res.Passed || a.res.Overruled {
		return nil
	}
	a.undo(ctx, flights...)
	at := 0
	for _, f := range flights {
		if f.Passed {
			copy(a.claims[at:][:len(f.Claims)], before[at:])
		}
		at += len(f.Claims)
	}
	a.claims.Explain(a.res.Paused)
	return nil
}

// try decides a call that does not wait.
func (a *across) try(ctx context.Context) error {
	since := a.res.Asked
	most, fits, err := a.look(ctx)
	if !fits || a.terms.Action == wire.Look {
		return err
	}
	if a.class == store.Try {
		var cancel context.CancelFunc
		ctx, cancel = a.link.Within(ctx, since)
		defer cancel()
	}
	a.terms.N = most
	a.claims.Grant(most)
	err = a.charge(ctx)
	if !a.res.Passed {
		a.claims.Grant(a.call.Least)
	}
	return err
}

// attempt takes a waiter through its queues one by one, starting at claim from, and charges
// it if it gets through them all. It takes the steps that waiting.lua takes in one script.
func (a *across) attempt(ctx context.Context, from int) error {
	a.terms.Newcomer = a.terms.Waiter.Ticket == 0
	if a.terms.Newcomer { // so that a denial has an answer under every rule
		if _, _, err := a.look(ctx); err != nil {
			return err
		}
	} else {
		for i := range a.claims { // the time has run on at the queues that this attempt does not reach
			a.claims[i].Earliest = 0
		}
	}
	if a.call.Least < a.call.N { // it needs the room under every rule
		from = 0
	}
	for missing := false; ; from = 0 {
		for i := range a.claims {
			a.claims[i].Blocked = false
		}
		most := a.terms.N
		for first := from; first < len(a.claims); first = a.claims.QueueEnd(first) {
			part := a.claims[first:a.claims.QueueEnd(first)]
			if err := a.reserve(ctx, part); err != nil {
				return err
			}
			missing = missing || a.res.Missing
			if !a.res.Passed {
				a.res.Missing = missing
				a.stopAt(ctx, first)
				return nil
			}
			for _, c := range part {
				if c.Rule.CountsN() {
					most = min(most, c.Room)
				}
			}
		}
		a.terms.Exactly, a.terms.Newcomer, a.terms.Poll = max(most, a.call.Least), false, false
		err := a.charge(ctx)
		a.res.Ticket = a.terms.Waiter.Ticket
		if err != nil || a.res.Passed || a.res.Overruled {
			return err
		}
		a.terms.Exactly, a.terms.Reached = 0, len(a.claims) // another call has come between
		a.claims.Grant(a.call.Least)
	}
}

// reserve has the waiter pass one queue, or stop there.
func (a *across) reserve(ctx context.Context, part core.Claims) error {
	terms := a.terms
	terms.Action = wire.Reserve
	f := a.start(a.class, &terms, part, true)
	err := a.finish(ctx, f, a.link.Clock().Now(), a.call, &a.res)
	if err == nil {
		a.res.Outcome, a.res.Now = f.Outcome, f.Now
		a.terms.Waiter.Ticket = cmp.Or(a.terms.Waiter.Ticket, f.Ticket)
		f.Answer(part)
		f.recycle()
	}
	a.res.Ticket = a.terms.Waiter.Ticket
	return err
}

// stopAt gives up the places that a waiter does not keep when it stops at claim stop.
func (a *across) stopAt(ctx context.Context, stop int) {
	a.claims.Explain(a.res.Paused)
	if a.res.Paused > 0 {
		a.claims[0].Blocked = stop == 0
	}
	keeps := a.claims.KeepsPlaces(stop, a.terms.SentBack || 0 < stop && stop < a.terms.Reached)
	var spare []Held
	for first, end := range a.claims.Queues() {
		if first > stop && first <= a.terms.Reached || 0 < first && first < stop && !keeps {
			spare = append(spare, Held{Claims: a.claims[first:end], Waiter: a.terms.Waiter})
		}
	}
	a.Release(ctx, spare...)
}
