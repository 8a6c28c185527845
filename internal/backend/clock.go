package backend

import (
	"time"

	"github.com/limiter/limiter/internal/core"
)

// Clock tells monotonic time in microseconds, starting from the Unix time at
// which it was made.
type Clock struct {
	start time.Time
	unix  uint64 // start, in nanoseconds
}

// NewClock starts a clock.
func NewClock() Clock {
	now := time.Now()
	return Clock{now, uint64(now.UnixNano())}
}

// Now reads the monotonic clock alone, at half the cost of time.Now.
func (c *Clock) Now() int64 { return int64((c.unix + uint64(time.Since(c.start))) / 1000) }

// WallTime returns the time by which aligned windows count.
func WallTime() int64 { return time.Now().UnixMicro() }

// TimeFor returns the time by which r counts, given the monotonic time.
func TimeFor(r *core.Rule, now int64) int64 {
	if r.Aligned {
		return WallTime()
	}
	return now
}
