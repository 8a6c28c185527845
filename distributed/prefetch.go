package distributed

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/table"
	"github.com/limiter/limiter/internal/wire"
)

const (
	stockLife  = 80_000 // microseconds, which leaves time to return the rest within 100 ms
	demandSpan = 40_000 // a batch is what was asked for in this long
	hotCalls   = 8      // in that time make a key hot
	stockPart  = 16     // a batch is at most this part of what remains, so it ends near the limit
)

// stocks is the tokens that WithPrefetch has paid for.
type stocks struct {
	limiter *Limiter
	table   table.Table[stock]

	mu   sync.Mutex // taken after a stock's
	paid map[*stockCell]struct{}
}

// stock is one key's demand, and the batch that is being spent.
type stock struct {
	batch atomic.Pointer[batch] // written under mu

	mu                      sync.Mutex
	fetching                bool
	remaining               int64 // in Redis, at the last answer
	spanEnd, demand, before int64 // tokens asked for in this span and the last
}

type batch struct {
	tokens  atomic.Int64
	_       [56]byte   // keeps readers of the rest off that cache line
	paid    core.Claim // as Redis answered it
	asked   int64
	until   int64
	using   bool // paid under a call's own policy
	timer   *time.Timer
	tallied int64 // the tokens left when demand was last counted
}

// tallyLocked counts as demand n tokens, and those spent since the last count.
func (v *stock) tallyLocked(n, now int64) {
	if now >= v.spanEnd {
		if v.before = v.demand; now >= v.spanEnd+demandSpan {
			v.before = 0
		}
		v.spanEnd, v.demand = now+demandSpan, 0
	}
	if b := v.batch.Load(); b != nil {
		left := b.tokens.Load()
		n, b.tallied = n+b.tallied-left, left
	}
	v.demand = min(v.demand+n, core.MaxLimit)
}

type stockCell = table.Cell[stock]

func newStocks(l *Limiter) *stocks {
	s := &stocks{limiter: l, paid: map[*stockCell]struct{}{}}
	s.table.Init(&l.sweeper, func(*core.Rule) int64 { return 160 }, func(c *stockCell, now int64) {
		v := &c.Value
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.batch.Load() == nil && !v.fetching && now > v.spanEnd+demandSpan {
			c.Drop()
		}
	})
	return s
}

// spend decides a call with one claim, from stock if there is any.
func (s *stocks) spend(ctx context.Context, call *call, claims core.Claims) (limiter.Permit, error) {
	l, claim := s.limiter, &claims[0]
	r, n := claim.Rule, claim.Cost
	c, err := s.table.Get(r, claim.Key)
	if err != nil {
		return l.tryExactly(ctx, call, claims)
	}
	v, now := &c.Value, l.clock.Now()
	if b := v.batch.Load(); b != nil && now < b.until && (b.paid.Rule == r || b.paid.Rule.Rule == r.Rule) {
		for left := b.tokens.Load(); left >= n; left = b.tokens.Load() {
			if b.tokens.CompareAndSwap(left, left-n) {
				return limiter.Permit(r.Admitted(b.paid.Remaining+left-n, max(b.asked+b.paid.Reset-now, 0))), nil
			}
		}
	}
	v.mu.Lock()
	v.tallyLocked(n, now)
	size := min(max(v.demand, v.before), v.remaining/stockPart)
	fetch := size >= hotCalls*n && !v.fetching && c.Rule() != nil
	v.fetching = v.fetching || fetch
	v.mu.Unlock()

	if fetch {
		if p, decided, err := s.fetch(ctx, call, claims, c, size); decided {
			return p, err
		}
	}
	p, err := l.tryExactly(ctx, call, claims)
	v.mu.Lock()
	if v.remaining = claim.Remaining; err != nil || p.Degraded() {
		v.remaining = 0
	}
	v.mu.Unlock()
	return p, err
}

// fetch pays for size tokens, the caller's among them. If Redis has fewer, it
// leaves the call undecided.
func (s *stocks) fetch(ctx context.Context, call *call, claims core.Claims, c *stockCell, size int64,
) (p limiter.Permit, decided bool, err error) {
	l, v, r := s.limiter, &c.Value, claims[0].Rule
	if old := s.empty(c); old != nil {
		l.workers.Go(func() { s.refund(context.Background(), old) })
	}
	asked, changes := l.clock.Now(), l.floods.changes.Load()
	paid := core.Claims{{Rule: r, Key: c.Key(), Cost: size}}
	reply, err := l.take(ctx, call, wire.Request{Verb: wire.Take, Age: age(call.policy, asked)}, paid)

	v.mu.Lock()
	v.fetching, v.remaining = false, 0
	if err != nil || reply.Verdict != wire.OK {
		v.mu.Unlock()
		if err == nil {
			return p, false, nil
		}
		p, err = l.decideWithout(call, claims, err)
		return p, true, err
	}
	defer v.mu.Unlock()
	reply.Answer(paid, true)
	b := &batch{paid: paid[0], asked: asked, until: asked + stockLife, using: call.policy.Using, tallied: size - claims[0].Cost}
	b.tokens.Store(b.tallied)
	if r.Kind == algo.Fixed {
		b.until = min(b.until, asked+b.paid.Reset)
	}
	if l.floods.changes.Load() != changes || l.life.Err() != nil { // paused or closed meanwhile
		b.until = 0
	}
	b.timer = time.AfterFunc(core.Micros(b.until-l.clock.Now()), func() {
		l.workers.add(1)
		defer l.workers.add(-1)
		s.refund(context.Background(), s.empty(c))
	})
	v.remaining = b.paid.Remaining
	v.batch.Store(b)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paid[c] = struct{}{}
	return limiter.Permit(r.Admitted(b.paid.Remaining+b.tallied, b.paid.Reset)), true, nil
}

// empty takes what is left in c, and returns it as a refund, or nil.
func (s *stocks) empty(c *stockCell) core.Claims {
	v := &c.Value
	v.mu.Lock()
	defer v.mu.Unlock()
	v.tallyLocked(0, s.limiter.clock.Now())
	b := v.batch.Swap(nil)
	if b == nil {
		return nil
	}
	b.timer.Stop()
	s.mu.Lock()
	delete(s.paid, c)
	s.mu.Unlock()
	refund := b.paid
	if refund.Cost = -b.tokens.Swap(0); refund.Cost == 0 {
		return nil
	}
	if pol := s.limiter.policy.Load(); pol != nil && !b.using {
		refund.Rule = pol.Successor(refund.Rule)
	}
	return core.Claims{refund}
}

func (s *stocks) refund(ctx context.Context, refunds ...core.Claims) {
	l := s.limiter
	ops := make([]*lane.Op, 0, len(refunds))
	for _, refund := range refunds {
		if refund != nil {
			ops = append(ops, l.newOp(wire.Request{Verb: wire.Settle}, refund))
		}
	}
	l.doEach(ctx, ops) // a refund that fails only leaves the fleet with less
}

// returnAll gives back every token, or those of the given keys. It does nothing on
// a nil receiver.
func (s *stocks) returnAll(ctx context.Context, keys ...string) {
	if s == nil {
		return
	}
	s.mu.Lock()
	cells := slices.Collect(maps.Keys(s.paid))
	s.mu.Unlock()
	var refunds []core.Claims
	for _, c := range cells {
		if len(keys) == 0 || slices.Contains(keys, c.Key()) {
			refunds = append(refunds, s.empty(c))
		}
	}
	s.refund(ctx, refunds...)
}
