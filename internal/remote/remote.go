// Package remote asks Redis about one call, whole: through declines and retries, across the
// slots of a cluster, and beside what the fallback has admitted. It cleans up after a call
// whose outcome is unknown, and sees to it that releases and corrections get through.
package remote

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/fallback"
	"github.com/limiter/limiter/internal/owed"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

// Remote is one replica's way to its usage in Redis.
type Remote struct {
	link     *store.Link
	owed     *owed.Changes
	fallback *fallback.Fallback // nil without one
	crowded  recent             // keys that have had a queue or a pause
	short    recent             // keys that have had room for only part of a call
	courier
}

// New returns a Remote on a link.
func New(link *store.Link, changes *owed.Changes, f *fallback.Fallback) *Remote {
	r := &Remote{link: link, owed: changes, fallback: f}
	r.init()
	return r
}

// Result is what came of asking Redis. The claims have the answers.
type Result struct {
	wire.Outcome
	Asked, Now int64 // the time here when the deciding request was made, and the server's when it ran
	// Overruled says that Redis admitted the call and the share did not, so it has been
	// undone. The claims then have the share's answers.
	Overruled bool
	// Unknown is the requests that may have run, or may yet, although there is an error.
	Unknown []store.Pending
}

// flight is a take on its way.
type flight struct {
	wire.Take
	pending store.Pending
	stamp   fallback.Stamp
	class   store.Class
	raced   bool
}

// With many callers, the garbage collector would otherwise spend more time than the calls.
var spareFlights = sync.Pool{New: func() any { return new(flight) }}

// recycle ends the use of a flight that was answered.
func (f *flight) recycle() {
	f.pending, f.Usage, f.From = store.Pending{}, nil, nil
	spareFlights.Put(f)
}

func (r *Remote) start(class store.Class, terms *wire.Terms, claims core.Claims, general bool) *flight {
	f := spareFlights.Get().(*flight)
	f.Reuse(r.link.Header(claims[0].Key), terms, claims)
	f.class, f.General, f.raced = class, general, false
	r.submit(f)
	return f
}

func (r *Remote) submit(f *flight) {
	if r.fallback != nil {
		f.stamp, f.First = r.fallback.Prepare(f.Claims)
		f.Checked, f.Losses = true, f.stamp.Losses
	}
	f.pending = r.link.Submit(f.class, &f.Take)
}

// errSpans is for a call whose claims have turned out not to fit in one script.
var errSpans = errors.New("the server shards its keys")

// finish waits for a flight that was first sent at since, and sends it again while it has not run.
func (r *Remote) finish(ctx context.Context, f *flight, since int64, call *core.Call, res *Result) error {
	err := f.pending.Wait(ctx)
	if store.Busy(err) || err == nil && f.Declined {
		within := ctx
		if f.class == store.Wait { // its timeout does not run while it stands in a backlog
			since = r.link.Clock().Now()
		} else {
			var cancel context.CancelFunc
			within, cancel = r.link.Within(ctx, since)
			defer cancel()
		}
		for store.Busy(err) || err == nil && f.Declined {
			if r.link.Spans(f.Claims) {
				return errSpans
			}
			if err := r.link.Again(ctx, since, err); err != nil {
				return err
			}
			f.General = f.General || f.Declined
			f.Outcome = wire.Outcome{}
			r.submit(f)
			err = f.pending.Wait(within)
		}
	}
	switch {
	case err != nil && f.pending.Unknown(err):
		res.Unknown = append(res.Unknown, f.pending)
		r.abandon(f)
	case err == nil && r.fallback != nil:
		if len(f.First) > 0 {
			r.fallback.Confirmed(f.stamp, f.First)
		}
		f.raced = r.fallback.Observe(f.stamp, &f.Take, call.PausedUntil == 0)
	}
	return err
}

// Take decides a call, or makes an attempt for a waiter, and answers its claims. From is
// the claim at whose queue a waiter has stopped, if it has been woken there, or else 0.
func (r *Remote) Take(ctx context.Context, class store.Class, call *core.Call, terms *wire.Terms, claims core.Claims, from int) (res Result, err error) {
	claims[0].Cause = nil
	if call.Least < call.N && class == store.Try && terms.Action == wire.Charge && !call.Plan.Slots {
		res, err = r.takePart(ctx, call, terms, claims)
	} else {
		res, err = r.take(ctx, class, call, terms, claims, from)
	}
	if len(res.Others) > 0 && err == nil && !res.Passed && res.Paused == 0 && terms.Action != wire.Look {
		r.blame(ctx, *call, terms.Waiter.Ticket == 0, claims, &res)
	}
	return res, err
}

func (r *Remote) take(ctx context.Context, class store.Class, call *core.Call, terms *wire.Terms, claims core.Claims, from int) (res Result, err error) {
	res.Asked = terms.Asked
	if !r.link.Spans(claims) {
		f := r.start(class, terms, claims, r.crowded.has(claims, res.Asked))
		err = r.finish(ctx, f, res.Asked, call, &res)
		if err == nil {
			r.conclude(ctx, call, claims, &res, f)
			f.recycle()
		}
		if err != errSpans { //nolint:errorlint // never wrapped
			return res, err
		}
	}
	own, theirTerms, theirCall := slices.Clone(claims), *terms, *call // or else every caller's would escape to the heap
	a := across{Remote: r, class: class, call: &theirCall, terms: theirTerms, claims: own, res: Result{Asked: res.Asked}}
	if terms.Waiter.ID == "" {
		err = a.try(ctx)
	} else {
		err = a.attempt(ctx, from)
	}
	copy(claims, own)
	return a.res, err
}

// conclude answers claims from the flights that cover them, in order. If those have charged,
// it has the fallback agree, or else undoes them.
func (r *Remote) conclude(ctx context.Context, call *core.Call, claims core.Claims, res *Result, flights ...*flight) {
	raced, lost, at := false, false, 0
	res.Outcome, res.Now = flights[0].Outcome, flights[0].Now
	for _, f := range flights {
		f.Answer(claims[at:][:len(f.Claims)])
		at, raced = at+len(f.Claims), raced || f.raced
		lost = lost || f.raced && r.link.Losses(f.Claims[0].Key) != f.stamp.Losses
		if f != flights[0] {
			res.Merge(&f.Outcome)
		}
	}
	if !res.Passed {
		claims.Explain(res.Paused)
		r.crowded.addBlocked(claims, res.Asked)
		return
	}
	if r.fallback == nil || flights[0].Action != wire.Charge || !raced && (!call.Plan.Slots || r.fallback.Hold(claims)) {
		return
	}
	onShare := slices.Clone(claims)
	if r.fallback.Confirm(lost, call, onShare) == nil {
		return
	}
	ctx, cancel := r.link.Within(ctx, res.Asked)
	defer cancel()
	r.undo(ctx, flights...)
	res.Passed, res.Overruled = false, true
	copy(claims, onShare)
	if _, blocked := claims.Stop(); !blocked { // its cost is over the share
		claims[len(claims)-1].Blocked, claims[len(claims)-1].Denied = true, true
	}
}

// Crowded reports whether a queue or a pause has lately been in the way of such claims.
func (r *Remote) Crowded(claims core.Claims, now int64) bool { return r.crowded.has(claims, now) }
