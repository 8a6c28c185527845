package distributed

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

// choresAtOnce keeps background work from crowding callers out of a lane.
const choresAtOnce = 128

// upkeep is the background work: renewals, polls, releases that failed, and usage
// from an outage. Its goroutine runs only while there is any.
type upkeep struct {
	kick    chan struct{}
	running atomic.Bool
	wanted  atomic.Bool // work has come since the round began

	mu       sync.Mutex
	releases []unreleased
}

type unreleased struct {
	request wire.Request
	claims  core.Claims
	until   int64 // when it has cleared by itself
}

// pollInterval is how often a line's first waiter looks without being woken.
func (l *Limiter) pollInterval() time.Duration { return min(time.Second, l.lease/3) }

func (l *Limiter) startUpkeep() {
	u := &l.upkeep
	if !u.wanted.Load() {
		u.wanted.Store(true)
	}
	if u.running.Load() || u.running.Swap(true) {
		return
	}
	l.loops.Go(func() {
		tick, polled := min(time.Second, l.lease/6), time.Now()
		for sleep(l.life, tick, u.kick) {
			u.wanted.Store(false)
			if time.Since(polled) >= l.pollInterval() {
				polled = time.Now()
				l.waiters.poll()
			}
			if l.doChores(l.life) || l.waiters.count.Load() > 0 {
				continue
			}
			if u.running.Store(false); !u.wanted.Load() || u.running.Swap(true) {
				return
			}
		}
	})
}

// doChores does what is due, and reports whether more will be.
func (l *Limiter) doChores(ctx context.Context) bool {
	releases := l.retryReleases(ctx) // first, as they make room to put leases back
	leases := l.renewLeases(ctx)
	return l.shares.writeBack(ctx) || releases || leases
}

func asChores(ops []*lane.Op) []*lane.Op {
	for _, op := range ops {
		op.Priority = lane.Chore
	}
	return ops
}

// release gives up the lease and the places in line that req names, and reports
// whether Redis has confirmed it. If not, it is tried again in the background.
func (l *Limiter) release(ctx context.Context, req wire.Request, claims core.Claims) bool {
	req.Verb = wire.Release
	_, err := l.doSplit(ctx, req, claims)
	if err != nil {
		l.releaseLater(req, claims)
	}
	return err == nil
}

func (l *Limiter) releaseLater(req wire.Request, claims core.Claims) {
	req.Verb, req.General = wire.Release, true // a late release is seldom an ordinary one
	l.queueReleases(unreleased{req, slices.Clone(claims), l.clock.Now() + 2*l.lease.Microseconds()})
	if l.laneOf(claims[0].Key).Outage() == nil {
		signal(l.upkeep.kick)
	}
	l.startUpkeep()
}

func (l *Limiter) queueReleases(releases ...unreleased) {
	l.upkeep.mu.Lock()
	defer l.upkeep.mu.Unlock()
	l.upkeep.releases = append(l.upkeep.releases, releases...)
}

func (l *Limiter) retryReleases(ctx context.Context) (left bool) {
	l.upkeep.mu.Lock()
	all := l.upkeep.releases
	l.upkeep.releases = nil
	l.upkeep.mu.Unlock()

	for some := range slices.Chunk(all, choresAtOnce) {
		var (
			ops    []*lane.Op
			untils []int64
		)
		for _, r := range some {
			for _, op := range l.split(r.request, r.claims) {
				ops, untils = append(ops, op), append(untils, r.until)
			}
		}
		for i, err := range l.doEach(ctx, asChores(ops)) {
			// A place in line lasts as long as this replica has others there.
			op := ops[i]
			lasts := l.clock.Now() < untils[i] || op.Flag && l.waiters.count.Load() > 0 && errors.Is(err, limiter.ErrUnavailable)
			if err != nil && lasts {
				l.queueReleases(unreleased{op.Request, op.Claims, untils[i]})
				left = true
			}
		}
	}
	return left
}
