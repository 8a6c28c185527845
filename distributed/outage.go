package distributed

import (
	"errors"
	"sync"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

const (
	probePause = 25 * time.Millisecond
	// A probe that times out leaves a connection or a dial behind in the client's
	// pool, and a pool with too many failed dials stops dialling for a second.
	slowProbe = 400 * time.Millisecond
	// regroupFor is the longest wait for the other replicas to find Redis back.
	regroupFor = 400 * time.Millisecond
)

// outages counts the lanes that are down, and keeps the news of it in order.
type outages struct {
	mu      sync.Mutex
	down    int
	news    []limiter.Event
	telling bool
}

func (l *Limiter) onDown(ln *lane.Lane, cause error) {
	if l.life.Err() != nil {
		return
	}
	l.loops.Go(func() {
		l.waiters.wakeHeads()
		l.countOutage(1, cause)
		if l.mend(ln) {
			l.countOutage(-1, nil)
		}
	})
}

// countOutage tells the log and the observers when the first lane goes down and
// when the last is back. They are called with no lock held.
func (l *Limiter) countOutage(change int, cause error) {
	o := &l.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.down += change; o.down == max(change, 0) {
		o.news = append(o.news, limiter.Event{Kind: limiter.EventMode, Degraded: o.down > 0, Err: cause})
	}
	for !o.telling && len(o.news) > 0 {
		e := o.news[0]
		o.news, o.telling = o.news[1:], true
		o.mu.Unlock()
		if e.Degraded {
			l.log.Warn("limiter: Redis is away", "limiter", l.name, "error", e.Err)
		} else {
			l.log.Info("limiter: Redis is back", "limiter", l.name)
		}
		l.observers.Emit(e)
		o.mu.Lock()
		o.telling = false
	}
}

// mend probes a lane that is down until it can close its breaker. It returns false
// if the limiter was closed first.
func (l *Limiter) mend(ln *lane.Lane) bool {
	since, losses := l.serverNow(), l.epochs.losses.Load()
	for pause := probePause; sleep(l.life, pause, nil); {
		if l.cluster != nil {
			l.cluster.ReloadState(l.life)
			l.reroute()
		}
		start := time.Now()
		err := l.probe(ln)
		if err == nil && l.epochs.losses.Load() != losses {
			err = l.shares.remind(l.life, ln)
		}
		if err == nil {
			err = l.regroup(ln, since)
		}
		// A refusal is not an outage, and callers must come to see it.
		if !errors.Is(err, limiter.ErrUnavailable) && l.life.Err() == nil {
			ln.Restore()
			l.waiters.poll()
			signal(l.upkeep.kick)
			return true
		}
		ln.Mend(false)
		if pause = probePause; time.Since(start) >= min(l.timeout, slowProbe/2) {
			pause = max(slowProbe-time.Since(start), probePause)
		}
	}
	return false
}

// probe returns nil if ln's server answers, or if it no longer has any keys.
func (l *Limiter) probe(ln *lane.Lane) error {
	tag, used := l.inUse()[ln]
	switch {
	case !used:
		return nil
	case l.routes[l.keys.Home()].Load() == ln && l.fleet.announced:
		// A beat writes, which a demoted primary refuses.
		life := beatsToLive * plainBeat
		if l.fallback {
			life = beatsToLive * sharerBeat
		}
		return l.beat(l.life, life, lane.Probe)
	}
	ping := l.newOp(wire.Request{Verb: wire.Ping, Flag: l.tracksEpochs(), Tag: tag}, nil)
	ping.Priority = lane.Probe
	return l.do(l.life, ping)
}

// regroup puts back this replica's leases and usage before it uses Redis again.
// The first replica back would otherwise spend what the others have yet to report,
// so all keep to their shares until they can report at about the same time.
func (l *Limiter) regroup(ln *lane.Lane, since int64) error {
	ln.Mend(true)
	giveUp := time.Now().Add(regroupFor)
	all, others := l.fleet.allBeatSince(since)
	for !all && time.Now().Before(giveUp) && sleep(l.life, probePause, nil) {
		if err := l.probe(ln); err != nil {
			return err
		}
		all, others = l.fleet.allBeatSince(since)
	}
	l.doubtLeases()
	if l.catchUp(); others {
		sleep(l.life, 2*probePause, nil)
		l.catchUp()
	}
	return nil
}

// catchUp does the chores, and leaves them to the background if they take long.
func (l *Limiter) catchUp() {
	done := make(chan struct{})
	l.loops.Go(func() {
		defer close(done)
		l.doChores(l.life)
	})
	sleep(l.life, l.timeout, done)
}
