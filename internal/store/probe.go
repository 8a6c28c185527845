package store

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/wire"
)

const (
	probePause = 25 * time.Millisecond
	// A probe that gets no answer may leave a dial behind in the client's pool, and a pool
	// with too many failed dials stops dialling for a second. So those come more slowly.
	slowProbe = 400 * time.Millisecond
	maxProbes = 32 // at once

	// While a server refuses connections it is dialled this often, and probed only every
	// probeAnyway, in case a hook of the client's dials another.
	dialPause, probeAnyway = 100 * time.Millisecond, 10 * time.Second
	// A pool that has stopped dialling fails a probe without any I/O, so it can be asked often.
	poolPause = 2 * time.Millisecond
)

// warmUp implements server.
func (s *Store) warmUp(b *batcher) {
	s.probe(b, func(*redis.PoolStats) int { return maxInFlight }, func(error) bool { return true })
}

// troubled implements server.
func (s *Store) troubled(b *batcher) {
	s.failed.Store(s.clock.Now())
	s.announce()
	if s.life.Err() == nil && !b.probing.Swap(true) {
		s.spawn(func() { s.recover(b) })
	}
}

// recover probes a server that has failed until it answers, and closes its breaker if
// that has opened meanwhile.
func (s *Store) recover(b *batcher) {
	overdue := s.probeUntilBack(b)
	b.probing.Store(false)
	if b.outage() != nil { // it has opened since the last probe, or the store is closed
		s.troubled(b)
		return
	}
	if outage := b.lately.Load(); outage != nil {
		s.announce()
		s.subscription.check()
		backend.Sleep(s.life, Regroup-overdue, nil)
		b.lately.CompareAndSwap(outage, nil)
		s.announce()
	}
}

// probeUntilBack returns for how long the server had been back already, while the client's
// pool would not dial it. The other replicas have had that time to report.
func (s *Store) probeUntilBack(b *batcher) (overdue time.Duration) {
	probes := func(*redis.PoolStats) int { return 1 }
	var start, dialled time.Time // the last probe, and the last dial past the pool
	for pause := time.Duration(0); backend.Sleep(s.life, pause, nil); {
		if pause != poolPause || time.Since(dialled) >= dialPause {
			if s.cluster != nil && b.outage() != nil {
				s.cluster.ReloadState(s.life)
				s.reroute()
			}
			dialled = time.Time{}
			switch err := s.dialPastPool(b); {
			case err == nil:
				dialled = time.Now()
			case failedDial(err) && time.Since(start) < probeAnyway:
				pause, overdue = dialPause, 0
				continue
			}
		}
		start = time.Now()
		var last error
		back := s.probe(b, probes, func(err error) bool {
			last = err
			return b.probed(err)
		})
		if back {
			return overdue
		}
		took := time.Since(start)
		if failedDial(last) && !dialled.IsZero() && took < probePause {
			pause, overdue = poolPause, overdue+took+poolPause
			continue
		}
		pause, overdue = probePause, 0
		if last == nil || is(last, silent) {
			// The pool's idle connections may all have gone silent, and each has to fail once.
			probes = idleConnections
		}
		if took >= min(s.timeout, slowProbe/2) {
			pause = max(slowProbe-took, probePause)
		}
	}
	return 0
}

var errUntried = errors.New("a dial has shown nothing")

// dialPastPool finds out whether b's server takes connections, while its breaker is open. A
// probe would count against the client's pool, which after many failures stops dialling for
// a second at a time.
func (s *Store) dialPastPool(b *batcher) error {
	client, plain := s.impatient(b).(*redis.Client)
	if _, used := s.inUse()[b]; !plain || !used || b.outage() == nil {
		return errUntried
	}
	return s.dial(client.Options(), slowProbe)
}

// dial opens a connection as the client would, and closes it again.
func (s *Store) dial(o *redis.Options, within time.Duration) error {
	ctx, cancel := context.WithTimeout(s.life, within)
	defer cancel()
	conn, err := o.Dialer(ctx, o.Network, o.Addr)
	switch {
	case err == nil:
		_ = conn.Close() // it was only to see
	case ctx.Err() != nil:
		return errUntried
	}
	return err
}

func idleConnections(stats *redis.PoolStats) int {
	idle := stats.IdleConns
	if stats.PipelineStats != nil {
		idle += stats.PipelineStats.IdleConns
	}
	return min(int(idle)+1, maxProbes)
}

// probe has b's server make some writes side by side, each on a connection of its own. It
// passes their results to back as they come, and returns true as soon as that does. One
// that takes too long is left behind, and its result goes to the breaker alone.
func (s *Store) probe(b *batcher, count func(*redis.PoolStats) int, back func(error) bool) bool {
	tag, used := s.inUse()[b]
	if !used {
		return back(nil)
	}
	client := s.impatient(b)
	results := make(chan error, maxProbes)
	probes := count(client.PoolStats())
	for range probes {
		s.spawn(func() {
			watch := &wire.Watch{From: s.self, Tag: tag, Write: true}
			results <- s.exchangeBy(context.WithoutCancel(s.life), client, []wire.Request{watch})
		})
	}
	// A new connection takes a few round trips.
	patience := time.NewTimer(max(slowProbe, min(4*s.timeout, 5*b.knownLatency())))
	defer patience.Stop()
	for left := probes; left > 0; left-- {
		select {
		case err := <-results:
			if back(err) && (b.warmth.Load() != warming || left == 1) {
				return true
			}
		case <-patience.C:
			s.spawn(func() {
				for range left {
					if b.probed(<-results) {
						s.announce()
					}
				}
			})
			return false
		case <-s.life.Done():
			return false
		}
	}
	return false
}

func (b *batcher) knownLatency() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.latency
}

// impatient returns a client for b's server that gives up on a silent connection after the timeout.
func (s *Store) impatient(b *batcher) redis.UniversalClient {
	if node := s.nodeOf(b); node != nil {
		return withTimeout(node, s.timeout)
	}
	return withTimeout(s.client, s.timeout)
}

// withTimeout returns a client with the same pools and hooks, and another timeout for reads.
// A cluster's client has no such thing.
func withTimeout(client redis.UniversalClient, d time.Duration) redis.UniversalClient {
	if c, ok := client.(interface {
		WithTimeout(time.Duration) *redis.Client
	}); ok {
		return c.WithTimeout(d)
	}
	return client
}
