package remote

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/fallback"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

const (
	// keysAtOnce is how many keys' changes are under way at a time.
	keysAtOnce = 8192
	retryPause = 100 * time.Millisecond
	// A server that refuses, or one that is away, is not tried more often than this. When
	// it is back the courier is kicked.
	slowRetry = time.Second
)

// courier delivers in the background what did not get through at once. Its two loops, for
// releases and for changes, do not wait for each other, and run only while they have work.
type courier struct {
	life    context.Context
	end     context.CancelFunc
	running backend.Group

	releaser, changer loop

	mu       sync.Mutex
	releases []lateRelease
}

type lateRelease struct {
	Held
	until int64 // when it has cleared by itself
}

// loop repeats some work for as long as there is any.
type loop struct {
	kick chan struct{}

	mu              sync.Mutex
	running, wanted bool
}

func (c *courier) init() {
	c.life, c.end = context.WithCancel(context.Background())
	c.releaser.kick, c.changer.kick = make(chan struct{}, 1), make(chan struct{}, 1)
}

// run has l call round until that returns a negative pause.
func (c *courier) run(l *loop, round func(context.Context) (pause time.Duration)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wanted = true
	if l.running || c.life.Err() != nil {
		return
	}
	l.running = true
	c.running.Go(func() {
		for again := true; again; {
			l.mu.Lock()
			l.wanted = false
			l.mu.Unlock()
			pause := round(c.life)
			alive := backend.Sleep(c.life, pause, l.kick)
			l.mu.Lock()
			again = alive && (pause >= 0 || l.wanted)
			l.running = again
			l.mu.Unlock()
		}
	})
}

// Kick has what is owed sent in the background. It does not block.
func (r *Remote) Kick() { r.run(&r.changer, r.sendChanges) }

// Recovered has everything that is waiting for Redis tried at once.
func (r *Remote) Recovered() {
	backend.Signal(r.releaser.kick)
	backend.Signal(r.changer.kick)
}

// Delivered waits until Redis has all the usage and corrections that it is owed, or until
// r is closed. It returns ctx's error if that ends first.
func (r *Remote) Delivered(ctx context.Context) error {
	for r.Owing() && r.life.Err() == nil {
		if !backend.Sleep(ctx, retryPause/4, nil) {
			return ctx.Err()
		}
	}
	return nil
}

// Owing reports whether there are changes of usage that Redis has not confirmed.
func (r *Remote) Owing() bool {
	// What the fallback owes moves to owed, so it is asked first.
	return r.fallback != nil && r.fallback.Owing() || !r.owed.Empty()
}

// Close delivers what it can while ctx lasts, and ends the background work.
func (r *Remote) Close(ctx context.Context) {
	r.end()
	r.SendReleases(ctx)
	for more := true; more; {
		more = r.sendChanges(ctx) == 0 && ctx.Err() == nil
	}
}

// Wait waits, while ctx lasts, until the goroutines of a closed Remote have ended.
func (r *Remote) Wait(ctx context.Context) { _ = r.running.Wait(ctx) }

func refused(err error) bool {
	return err != nil && !errors.Is(err, core.ErrUnavailable) && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
}

// Held is something of this replica's in Redis: a lease, a waiter's places, or both.
type Held struct {
	Claims  core.Claims
	Lease   string
	N       int64 // as in wire.Release
	Waiter  wire.Waiter
	Heir    wire.Waiter // as in wire.Release
	General bool        // it has had to wait, so others may be waiting too
}

// Release gives things up. What Redis has not confirmed when it returns is tried again in
// the background.
func (r *Remote) Release(ctx context.Context, all ...Held) {
	for _, h := range r.release(ctx, store.Urgent, all) {
		r.ReleaseLater(all[h])
	}
}

// release returns the indexes of those that failed.
func (r *Remote) release(ctx context.Context, class store.Class, all []Held) (failed []int) {
	var (
		requests []wire.Request
		owners   []int
	)
	for i, h := range all {
		for requests = r.AppendReleases(requests, h); len(owners) < len(requests); {
			owners = append(owners, i)
		}
	}
	for i, err := range r.link.Do(ctx, class, requests...) {
		if err != nil {
			failed = append(failed, owners[i])
		}
	}
	return slices.Compact(failed)
}

// AppendReleases appends the requests that give something up.
func (r *Remote) AppendReleases(requests []wire.Request, h Held) []wire.Request {
	if h.Waiter.Shape == "" && h.Lease != "" {
		h.Waiter.Shape = wire.ShapeOf(h.Claims)
	}
	for i, part := range r.link.Split(h.Claims) {
		// A waiter that has not learnt its ticket has got no further than its key's queue.
		if h.Waiter.ID != "" && (i == 0 || h.Waiter.Ticket != 0) || h.Lease != "" && slices.ContainsFunc(part, core.Claim.HoldsSlots) {
			request := &wire.Release{Header: r.link.Header(part[0].Key), Claims: part, Lease: h.Lease, N: h.N, Waiter: h.Waiter, Heir: h.Heir}
			request.General = h.General
			requests = append(requests, request)
		}
	}
	return requests
}

// ReleaseLater has something given up in the background.
func (r *Remote) ReleaseLater(h Held) {
	h.Claims = slices.Clone(h.Claims)
	r.mu.Lock()
	r.releases = append(r.releases, lateRelease{h, r.link.Clock().Now() + 2*r.link.Sender.Lease})
	r.mu.Unlock()
	if r.link.Outage(h.Claims[0].Key, false) == nil {
		backend.Signal(r.releaser.kick)
	}
	r.run(&r.releaser, r.SendReleases)
}

// SendReleases tries the releases that have failed. It returns the time until they should
// be tried again, which is negative if there are none left.
func (r *Remote) SendReleases(ctx context.Context) (pause time.Duration) {
	r.mu.Lock()
	now, left := r.link.Clock().Now(), []lateRelease(nil)
	late := slices.DeleteFunc(r.releases, func(l lateRelease) bool { return l.until <= now })
	r.releases = nil
	r.mu.Unlock()

	pause = slowRetry
	if r.link.Reachable() {
		all := make([]Held, len(late))
		for i := range late {
			all[i] = late[i].Held
		}
		for _, i := range r.release(ctx, store.Renewal, all) {
			left = append(left, late[i])
		}
		late, pause = left, retryPause
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.releases = append(r.releases, late...); len(r.releases) == 0 {
		return -1
	}
	return pause
}

// sendChanges sends some of what is owed. It returns the time until the next round, which
// is negative if nothing is left.
func (r *Remote) sendChanges(ctx context.Context) (pause time.Duration) {
	if !r.Owing() {
		return -1
	}
	if !r.link.Reachable() {
		return slowRetry
	}
	ready := func(key string) bool { return r.link.Outage(key, false) == nil }
	if r.fallback != nil {
		r.fallback.Due(keysAtOnce, ready)
	}
	due := r.owed.Due(keysAtOnce, ready)
	switch {
	case len(due) == 0 && r.link.AnyOutage(false) != nil:
		return slowRetry
	case !r.flush(ctx, store.Background, due):
		return retryPause
	}
	return 0
}

// flush sends what is owed under claims, and reports whether all of that has got through.
func (r *Remote) flush(ctx context.Context, class store.Class, claims core.Claims) bool {
	var adjustments []*adjustment
	for _, c := range claims {
		if a := r.adjustment(c); len(a.Changes) > 0 {
			adjustments = append(adjustments, a)
		}
	}
	return errors.Join(r.adjust(ctx, class, adjustments)...) == nil
}

type adjustment struct {
	wire.Adjust
	stamp fallback.Stamp
}

// adjustment returns the request for what is owed under a claim's rule and key, and then more.
func (r *Remote) adjustment(c core.Claim, more ...wire.Change) *adjustment {
	a := &adjustment{Header: r.link.Header(c.Key)}
	if r.fallback != nil {
		a.stamp, a.Changes = r.fallback.Prepare(core.Claims{c})
		a.Checked, a.Losses = true, a.stamp.Losses
	} else if len(more) == 0 {
		a.Changes = r.owed.Append(nil, c.Rule, c.Key)
	}
	a.Changes = append(a.Changes, more...)
	return a
}

var errLost = errors.Join(core.ErrUnavailable, errors.New("data was lost meanwhile"))

// adjust sends adjustments side by side, and returns the error of each.
func (r *Remote) adjust(ctx context.Context, class store.Class, adjustments []*adjustment) []error {
	pending, errs := make([]store.Pending, len(adjustments)), make([]error, len(adjustments))
	for i, a := range adjustments {
		pending[i] = r.link.Submit(class, &a.Adjust)
	}
	for i, a := range adjustments {
		switch errs[i] = pending[i].Wait(ctx); {
		case errors.Is(errs[i], wire.ErrBroken): // and will stay so
			r.owed.Done(a.Changes)
		case errs[i] != nil:
		case a.Declined:
			errs[i] = errLost
		case r.fallback == nil:
			r.owed.Done(a.Changes)
		case !r.fallback.Confirmed(a.stamp, a.Changes):
			errs[i] = errLost
		}
	}
	return errs
}
