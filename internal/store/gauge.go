package store

import (
	"time"

	"github.com/limiter/limiter/internal/wire"
)

const (
	// lightLoad is the weight that any server can have in flight.
	lightLoad = 2 * wire.MaxWeight
	// timePerWeight is roughly how long a server works on one unit of weight.
	timePerWeight = 5 * time.Microsecond
	// latencyPerTrip is how much farther a server must be to get one more round trip at a time.
	latencyPerTrip = 300 * time.Microsecond
	// distanceRises limits how fast the distance grows: by 1 ms in 4 s.
	distanceRises = 4000
)

// gauge learns from round trips how far a server is and how much work it can be given.
//
// A busy server looks far, and a far one is sent more, which would make it look farther
// still. So only round trips with little load can raise the estimates of its distance.
type gauge struct {
	timeout  time.Duration
	latency  time.Duration // of a recent round trip, without the server's work
	distance time.Duration // the same, but slow to rise
	window   int           // the weight in flight that the server can be expected to answer in time
	opened   int           // the most round trips in flight at an answer, which each had a connection
	answered time.Time     // the end of the last round trip that succeeded
}

func newGauge(timeout time.Duration) gauge { return gauge{timeout: timeout, window: lightLoad} }

// measure takes in a round trip that was answered in time. Load is the weight that was in
// flight with it and before it, and trips is how many were in flight when it ended.
func (g *gauge) measure(start time.Time, took time.Duration, load, trips int) {
	away, end := took, start.Add(took)
	if load <= lightLoad {
		away = max(took-time.Duration(load)*timePerWeight, 0)
	}
	if g.answered.IsZero() {
		g.latency, g.distance = away, away
	} else if load <= lightLoad {
		g.latency = away
		if trips <= 1 {
			g.distance += end.Sub(g.answered) / distanceRises
		}
	}
	g.latency, g.distance = min(g.latency, away), min(g.distance, away)
	switch spent, spare := took-g.latency, g.timeout-g.latency; {
	case spent < spare/4:
		g.window = max(g.window, load+load/2)
	case spent > spare/2:
		g.window = max(load/2, lightLoad)
	}
	g.opened, g.answered = max(g.opened, trips), end
}

// resume is told of a round trip that starts with no other in flight. After a long silence,
// a window that was filled gradually is too much all at once.
func (g *gauge) resume(now time.Time) {
	if now.Sub(g.answered) > g.timeout {
		g.window = max(g.window/2, lightLoad)
	}
}

// tripWeight returns the most weight for one round trip. A far server gets as much work at a
// time as it can do in a round trip, and has shown that it answers in time.
func (g *gauge) tripWeight() int {
	work := min(g.latency, (g.timeout-g.latency)/2)
	return max(min(int(work/timePerWeight)/maxInFlight, g.window/maxInFlight+wire.MaxWeight), wire.MaxWeight)
}

// tripsFor returns how many round trips at a time suit a server that is so far away.
func tripsFor(away time.Duration) int { return min(max(int(away/latencyPerTrip), 1), maxInFlight) }
