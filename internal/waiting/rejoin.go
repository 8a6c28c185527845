package waiting

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/wire"
)

// Refresh brings the waiters of a target under the current rules. Those that the change
// asks something else of get new entries, in their order.
func (r *Room) Refresh(t core.Target) {
	if r.count.Load() == 0 {
		return
	}
	if r.Share != nil {
		r.Share.Refresh(t)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var affected []*waiter
	for _, g := range r.groups {
		if t.Queue != core.KeyQueue || g.claims[0].Key == t.Value {
			affected = append(affected, g.waiters...)
		}
	}
	r.rejoinLocked(slices.DeleteFunc(affected, func(w *waiter) bool {
		if !backend.Targets(t, w.key, w.args) {
			return true
		}
		if w.state != inRedis || !w.listed || w.attempting || r.Rules.Err() != nil {
			backend.Signal(w.wake) // it sees to that itself
			return true
		}
		stoodIn := queueOf(&w.asked[w.reached])
		changed, err := r.resolveLocked(w)
		w.reached = max(slices.IndexFunc(w.asked, func(c core.Claim) bool { return queueOf(&c) == stoodIn }), 0)
		if err != nil {
			r.retireLocked(w)
			r.renameLocked(w)
			w.refused = true
		}
		w.replacing = changed || err != nil
		return !w.replacing
	}))
}

// Lost has the waiters whose places Redis may have lost take them again, in their order.
func (r *Room) Lost() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var absent []*waiter
	for _, g := range r.groups {
		losses := r.lossesOf(g)
		if losses == g.losses {
			continue
		}
		g.losses = losses
		for _, w := range g.waiters {
			switch {
			case w.state == onShare:
				w.unsure = true
			case w.state == inRedis && w.listed && !w.attempting:
				absent = append(absent, w)
			default:
				w.wakeLocked()
			}
		}
	}
	r.rejoinLocked(absent)
}

func (r *Room) lossesOf(g *group) (sum uint32) {
	for first := range g.claims.Queues() {
		sum += r.Link.Losses(g.claims[first].Key)
	}
	return sum
}

// rejoinLocked has waiters put in Redis's queues, in order, at the places of their tickets.
func (r *Room) rejoinLocked(waiters []*waiter) {
	if len(waiters) == 0 {
		return
	}
	for _, w := range waiters {
		r.setStateLocked(w, rejoining)
		w.due, w.unsure = false, true
		backend.Signal(w.wake)
	}
	if r.rejoiners == nil {
		r.calls.Go(r.rejoinAll)
	}
	r.rejoiners = append(r.rejoiners, waiters...)
}

func (r *Room) rejoinAll() {
	// They go one round trip after another, which grow for as long as that costs little time.
	for size, quickest := 16, r.Link.Timeout(); ; {
		start := time.Now()
		r.mu.Lock()
		slices.SortFunc(r.rejoiners, compare)
		some := slices.Clone(r.rejoiners[:min(size, len(r.rejoiners))])
		r.rejoiners = r.rejoiners[len(some):]
		if len(some) == 0 {
			r.rejoiners = nil
		}
		r.mu.Unlock()
		if len(some) == 0 {
			return
		}
		if !r.rejoin(some) {
			r.abandonRejoin(some)
		}
		took := time.Since(start)
		quickest = min(quickest, took)
		if took-quickest < (r.Link.Timeout()-quickest)/8 {
			size = min(2*size, 1024)
		}
	}
}

// rejoiner is what has been sent for a waiter.
type rejoiner struct {
	asked core.Claims
	at    int // its take, among the requests
}

// rejoin reports whether Redis has answered for all the waiters that still wait. Their old
// entries go in the same scripts as the new ones come, so that nobody gets between. Where the
// queues are the same, a new entry inherits the places and turns of the old one.
func (r *Room) rejoin(waiters []*waiter) bool {
	var requests []wire.Request
	takes, old := map[*waiter]rejoiner{}, []leftover(nil)
	r.mu.Lock()
	now := r.Link.Clock().Now()
	waiters = slices.DeleteFunc(slices.Clone(waiters), func(w *waiter) bool { return w.state != rejoining || w.won })
	for _, w := range waiters {
		for _, l := range r.takeLeftoversLocked(w) {
			old = append(old, l)
			if w.replacing && !w.refused && l.Waiter.Ticket == w.entry.Ticket && l.Claims.SameQueues(w.asked) {
				l.Heir = w.entry
			}
			requests = r.Remote.AppendReleases(requests, l.Held)
		}
		if !w.refused {
			t := &wire.Take{Header: r.Link.Header(w.key), Claims: r.Link.Split(w.asked)[0]}
			t.Fill(&w.call, now)
			t.Action, t.Waiter, t.Patience, t.Lease = wire.Reserve, w.entry, algo.Forever, w.entry.ID
			takes[w], requests, w.listed = rejoiner{w.asked, len(requests)}, append(requests, t), true
		}
	}
	r.mu.Unlock()
	errs := r.Link.DoInOrder(context.Background(), requests...)
	if !slices.ContainsFunc(errs, func(err error) bool { return err != nil }) {
		old = slices.DeleteFunc(old, func(l leftover) bool { return len(l.unknown) == 0 })
	}

	r.mu.Lock()
	for _, w := range waiters {
		sent, entered := takes[w]
		if !entered {
			r.rejoinedLocked(w, true)
			continue
		}
		switch t, err := requests[sent.at].(*wire.Take), errs[sent.at]; {
		case w.won: // while this was under way
			old = append(old, leftover{Claims: sent.asked, Waiter: t.Waiter})
		case w.state == gone || w.entry.ID != t.Waiter.ID: // it may have left before it came
			old = append(old, leftover{Claims: sent.asked, Waiter: t.Waiter, Lease: t.Lease})
		case errors.Is(err, limiter.ErrUnavailable):
		case w.replacing && w.reached >= len(t.Claims): // on Cluster, where its attempt sees to its places in wider queues
			r.rejoinedLocked(w, true)
		case err != nil || t.Passed:
			w.reached = 0
			r.rejoinedLocked(w, true)
		default:
			claims := slices.Clone(t.Claims)
			t.Answer(claims)
			claims.Explain(t.Outcome.Paused)
			w.reached, _ = claims.Stop()
			r.rejoinedLocked(w, claims.Alarm() > 0 || !claims[w.reached].Queued || backend.Hopeless(w.ctx, claims))
		}
	}
	r.mu.Unlock()
	for _, l := range old {
		r.Remote.ReleaseAfter(l.Held, l.unknown)
	}
	return !slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, limiter.ErrUnavailable) })
}

func (r *Room) rejoinedLocked(w *waiter, due bool) {
	if w.state == rejoining {
		r.setStateLocked(w, inRedis)
		w.due, w.refused, w.unsure = w.due || due, false, false
		backend.Signal(w.wake)
	}
}

// abandonRejoin deals with waiters that Redis has not taken back.
func (r *Room) abandonRejoin(waiters []*waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiters = slices.DeleteFunc(append(waiters, r.rejoiners...), func(w *waiter) bool { return w.state != rejoining })
	r.rejoiners = r.rejoiners[:0]
	if r.Share != nil {
		groups := map[*group]struct{}{}
		for _, w := range waiters {
			if _, seen := groups[w.group]; !seen {
				maps.Copy(groups, r.neighboursLocked(w))
			}
		}
		var movers []*waiter
		for g := range groups {
			movers = append(movers, g.waiters...)
		}
		r.moveToShareLocked(movers)
		r.returnSoonLocked()
		return
	}
	for _, w := range waiters {
		r.setStateLocked(w, inRedis)
		w.wakeLocked()
	}
}
