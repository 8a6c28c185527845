package local

import (
	"sync"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

// rate is one key's usage under a bucket or a window. Its cell fills one cache
// line.
type rate struct {
	mu sync.Mutex
	algo.State
}

type rateCell = table.Cell[rate]

func (l *Limiter) lockRate(r *core.Rule, key string) (*rateCell, error) {
	for {
		c, err := l.rates.Get(r, key)
		if err != nil {
			return nil, err
		}
		if c.Value.mu.Lock(); c.Rule() != nil {
			return c, nil
		}
		c.Value.mu.Unlock()
	}
}

// advance brings a locked cell to now and under r.
func advance(c *rateCell, r *core.Rule, now, since int64) {
	c.Value.Advance(&c.Rule().Rule, &r.Rule, now, since)
	c.SetRule(r)
}

func sweepRate(c *rateCell, now int64) {
	c.Value.mu.Lock()
	if r := c.Rule(); c.Value.Idle(&r.Rule, backend.TimeFor(r, now)) {
		c.Drop()
	}
	c.Value.mu.Unlock()
}
