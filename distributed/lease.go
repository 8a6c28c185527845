package distributed

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

// lease is the slots of one permit.
type lease struct {
	id     string
	claims core.Claims
	labels []string // that it waited under, which tell Redis whom a release can wake
	lost   chan struct{}

	// Guarded by the lock of leases.
	confirmed int64         // when Redis was last asked and agreed, or 0 if it never has
	doubtful  bool          // Redis may have lost it
	refused   bool          // the last renewal failed, and not for an outage
	sent      bool          // Redis may have it
	renewing  chan struct{} // closed when the latest renewal has ended
	released  bool
	timer     *time.Timer
}

// leases is those that this replica renews.
type leases struct {
	lastID atomic.Int64

	mu   sync.Mutex
	held map[*lease]struct{}
}

func (h *lease) request() wire.Request { return wire.Request{Text: h.id, Labels: h.labels} }

// newID returns "replica/number", where the number is unique and close to the
// time in Unix microseconds.
func (l *Limiter) newID() string {
	now := l.clock.Now()
	for {
		last := l.leases.lastID.Load()
		if id := max(now, last+1); l.leases.lastID.CompareAndSwap(last, id) {
			return l.replica + "/" + strconv.FormatInt(id, 10)
		}
	}
}

func (l *Limiter) newIDFor(c *call) string {
	if !c.policy.Slots {
		return ""
	}
	return l.newID()
}

// safeFor is how much longer h is sure to be held. Redis counts the lease from a
// later moment than the request left, and a tenth is kept for slow timers.
func (l *Limiter) safeFor(h *lease) time.Duration {
	return l.lease - l.lease/10 - core.Micros(l.clock.Now()-h.confirmed)
}

// keep starts renewing h, unless the limiter is closed.
func (l *Limiter) keep(h *lease) bool {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	if l.life.Err() != nil {
		return false
	}
	if l.leases.held == nil {
		l.leases.held = map[*lease]struct{}{}
	}
	l.leases.held[h] = struct{}{}
	h.timer = time.AfterFunc(l.safeFor(h), func() {
		l.loseIf(h, func() bool { return l.safeFor(h) <= 0 && (h.refused || !l.carriesOn()) })
	})
	l.startUpkeep()
	return true
}

// giveUp stops renewing h and releases it. It reports whether Redis has confirmed that.
func (l *Limiter) giveUp(h *lease) bool {
	l.leases.mu.Lock()
	delete(l.leases.held, h)
	if h.released = true; h.timer != nil {
		h.timer.Stop()
	}
	renewing := h.renewing
	l.leases.mu.Unlock()

	// A renewal that came after the release would put the lease back.
	ctx := context.Background()
	if renewing != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
		sleep(ctx, l.timeout, renewing)
	}
	l.leases.mu.Lock()
	sent := h.sent
	l.leases.mu.Unlock()
	return sent && l.release(ctx, h.request(), h.claims)
}

// loseIf closes h's Lost channel if h is held and the condition, which is checked
// under the lock, is true. The slots stay in Redis, as the job may still run.
func (l *Limiter) loseIf(h *lease, condition func() bool) {
	l.leases.mu.Lock()
	_, held := l.leases.held[h]
	if held = held && condition(); held {
		delete(l.leases.held, h)
		h.timer.Stop()
		close(h.lost)
	}
	l.leases.mu.Unlock()
	if held {
		l.log.Warn("limiter: lease lost", "limiter", l.name)
		l.observers.Emit(limiter.Event{Kind: limiter.EventLeaseLost})
	}
}

func always() bool { return true }

func (l *Limiter) loseAll() {
	l.leases.mu.Lock()
	all := slices.Collect(maps.Keys(l.leases.held))
	l.leases.mu.Unlock()
	for _, h := range all {
		l.loseIf(h, always)
	}
}

// doubtLeases has every lease renewed at once, and put back if it is gone.
func (l *Limiter) doubtLeases() {
	l.leases.mu.Lock()
	defer l.leases.mu.Unlock()
	for h := range l.leases.held {
		h.doubtful = true
	}
	signal(l.upkeep.kick)
}

// renewLeases renews those that are a third through, the oldest first, and reports whether any are held.
func (l *Limiter) renewLeases(ctx context.Context) bool {
	var due []*lease
	l.leases.mu.Lock()
	busy, stale := len(l.leases.held) > 0, l.clock.Now()-l.lease.Microseconds()/3
	for h := range l.leases.held {
		if h.doubtful || h.confirmed <= stale {
			due, h.doubtful = append(due, h), false
		}
	}
	slices.SortFunc(due, func(a, b *lease) int { return cmp.Compare(a.confirmed, b.confirmed) })
	l.leases.mu.Unlock()

	for some := range slices.Chunk(due, choresAtOnce) {
		done := make(chan struct{})
		l.leases.mu.Lock()
		some = slices.DeleteFunc(some, func(h *lease) bool { return h.released })
		for _, h := range some {
			h.renewing = done
		}
		l.leases.mu.Unlock()

		var ops []*lane.Op
		ends, asked := make([]int, len(some)), l.clock.Now()
		for i, h := range some {
			ops = append(ops, l.split(wire.Request{Verb: wire.Renew, Text: h.id, Flag: l.carriesOn()}, h.claims)...)
			ends[i] = len(ops)
		}
		errs, start := l.doEach(ctx, asChores(ops)), 0
		for i, h := range some {
			l.renewed(h, asked, ops[start:ends[i]], errs[start:ends[i]])
			start = ends[i]
		}
		close(done)
	}
	return busy
}

func (l *Limiter) renewed(h *lease, asked int64, parts []*lane.Op, errs []error) {
	var failed, refused, gone, ran bool
	for i, err := range errs {
		failed = failed || err != nil
		refused = refused || err != nil && !errors.Is(err, limiter.ErrUnavailable)
		gone = gone || err == nil && parts[i].Verdict != wire.OK
		ran = ran || err == nil || parts[i].Unknown(err)
	}
	l.loseIf(h, func() bool {
		if h.refused, h.doubtful = refused, h.doubtful || failed; !failed && !gone {
			h.confirmed = asked
			h.timer.Reset(l.safeFor(h))
		}
		return gone || refused && l.safeFor(h) <= 0
	})
	l.leases.mu.Lock()
	released := h.released
	h.sent, h.renewing = h.sent || ran, nil
	l.leases.mu.Unlock()
	if released && ran { // in case Release has stopped waiting for this
		l.releaseLater(h.request(), h.claims)
	}
}
