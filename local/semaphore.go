package local

import (
	"sync"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

// semaphore is the slots that one key holds under a concurrency rule.
type semaphore struct {
	mu   sync.Mutex
	used int64
	free *slot
}

type semaphoreCell = table.Cell[semaphore]

// slot is what a permit holds of a semaphore. Slots are reused, so a permit
// carries the generation in which it took one, and a second Release finds that
// generation gone.
type slot struct {
	source  core.Source
	limiter *Limiter
	cell    *table.Cell[semaphore]

	// Guarded by the cell's lock.
	generation, weight int64
	next               *slot
}

func (l *Limiter) lockSemaphore(r *core.Rule, key string) (*semaphoreCell, error) {
	for {
		c, err := l.semaphores.Get(r, key)
		if err != nil {
			return nil, err
		}
		if c.Value.mu.Lock(); c.Rule() != nil {
			return c, nil
		}
		c.Value.mu.Unlock()
	}
}

func sweepSemaphore(c *semaphoreCell, _ int64) {
	c.Value.mu.Lock()
	if c.Value.used == 0 {
		c.Drop()
	}
	c.Value.mu.Unlock()
}

// take has s, the first free slot, hold n.
func (sem *semaphore) take(s *slot, n int64) {
	sem.free, sem.used, s.weight = s.next, sem.used+n, n
}

// holdLocked takes n slots of a cell.
func (l *Limiter) holdLocked(c *semaphoreCell, r *core.Rule, n int64) held {
	s := c.Value.free
	// Old permits still read their slot's rule, so that must not change.
	if s == nil || s.source.Rule != r {
		s = &slot{limiter: l, cell: c}
		s.source = core.Source{Rule: r, Slot: s}
	}
	c.Value.take(s, n)
	c.SetRule(r)
	return held{s, s.generation}
}

// outcome is the result of takeSlots.
type outcome uint8

const (
	undecided outcome = iota // the key has no cell that the rule touched last
	admitted
	denied
)

// takeSlots is a shortcut through decide, for one concurrency rule. A denial has no permit.
func (l *Limiter) takeSlots(r *core.Rule, key string, n int64) (limiter.Permit, outcome) {
	c := l.onlySemaphore.Load()
	if key != "" || c == nil || c.Rule() != r {
		if c = l.semaphores.FindCached(&l.onlySemaphore, r, key); c == nil {
			return limiter.Permit{}, undecided
		}
	}
	sem := &c.Value
	sem.mu.Lock()
	left := r.Capacity - sem.used - n
	switch s := sem.free; {
	case c.Rule() != r:
	case left < 0:
		sem.mu.Unlock()
		return limiter.Permit{}, denied
	case s != nil && s.source.Rule == r:
		sem.take(s, n)
		generation := s.generation
		sem.mu.Unlock()
		return limiter.Permit(s.source.Permit(left, generation)), admitted
	}
	sem.mu.Unlock()
	return limiter.Permit{}, undecided
}

// Free implements core.Slot.
func (s *slot) Free(generation int64) {
	mu := &s.cell.Value.mu
	mu.Lock()
	weight, freed := s.freeLocked(generation)
	mu.Unlock()
	if l := s.limiter; freed && (l.observers != nil || !l.gates.Empty()) {
		l.freed(core.Claims{{Rule: s.source.Rule, Key: s.cell.Key(), Cost: weight}})
	}
}

func (s *slot) freeLocked(generation int64) (weight int64, freed bool) {
	if s.generation != generation {
		return 0, false
	}
	sem := &s.cell.Value
	s.generation++
	sem.used -= s.weight
	s.next, sem.free = sem.free, s
	return s.weight, true
}

// freed tells the observers and the waiters that the slots among claims are free.
func (l *Limiter) freed(claims core.Claims) {
	l.observers.Held(claims, -1)
	for i := range claims {
		if c := &claims[i]; c.Rule.Kind == algo.Slots {
			l.wake(c.Rule.Line, c.Key)
		}
	}
}
