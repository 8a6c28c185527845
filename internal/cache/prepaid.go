package cache

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/table"
)

const (
	batchLife  = 80_000 // microseconds, which leaves time to return the rest within 100 ms
	demandSpan = 40_000 // a batch is what was asked for in this long
	hotCalls   = 3      // in that time make a key hot
	batchPart  = 16     // a batch is at most this part of what remains, so it ends near the limit
)

// Prepaid is the tokens that a replica has paid for ahead, on its hot keys.
type Prepaid struct {
	clock   *backend.Clock
	rules   *backend.Rules
	refund  func(context.Context, []backend.Correction)
	table   table.Table[account]
	changes atomic.Uint64
	refunds backend.Group

	mu   sync.Mutex // taken after an account's
	paid map[*Account]struct{}
}

// Account is the cell of one rule and key.
type Account table.Cell[account]

// account is one key's demand, and the batch that is being spent.
type account struct {
	batch atomic.Pointer[batch] // written under mu

	mu                      sync.Mutex
	fetching                bool
	changes                 uint64 // when the fetch began
	remaining               int64  // in Redis, at the last answer
	spanEnd, demand, before int64  // tokens asked for in this span and the last
}

type batch struct {
	tokens  atomic.Int64
	_       [56]byte   // keeps readers of the rest off that cache line
	paid    core.Claim // as Redis answered it
	asked   int64
	until   int64
	custom  bool // paid under other rules than the limiter's own
	timer   *time.Timer
	tallied int64 // the tokens left when demand was last counted
}

// NewPrepaid returns a Prepaid that gives back what it does not spend through refund.
func NewPrepaid(s *table.Sweeper, clock *backend.Clock, rules *backend.Rules, refund func(context.Context, []backend.Correction)) *Prepaid {
	p := &Prepaid{clock: clock, rules: rules, refund: refund, paid: map[*Account]struct{}{}}
	p.table.Init(s, func(*core.Rule) int64 { return 160 }, func(c *table.Cell[account], now int64) {
		a := &c.Value
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.batch.Load() == nil && !a.fetching && now > a.spanEnd+demandSpan {
			c.Drop()
		}
	})
	return p
}

// Suits reports whether a call can be paid for ahead.
func Suits(call *core.Call, claims core.Claims) bool {
	r := claims[0].Rule
	return len(claims) == 1 && r.IsRate() && r.CountsN() && r.Calendar == nil && call.PausedUntil == 0 && !backend.NeedsReceipt(call, claims)
}

// tallyLocked counts as demand n tokens, and those spent since the last count.
func (a *account) tallyLocked(n, now int64) {
	if now >= a.spanEnd {
		a.before = a.demand
		if now >= a.spanEnd+demandSpan {
			a.before = 0
		}
		a.spanEnd, a.demand = now+demandSpan, 0
	}
	if b := a.batch.Load(); b != nil {
		left := b.tokens.Load()
		n, b.tallied = n+b.tallied-left, left
	}
	a.demand = min(a.demand+n, core.MaxLimit)
}

// Spend admits a claim from what has been paid for, if it can. Otherwise it returns the
// key's account, which is nil if there is no memory for one.
func (p *Prepaid) Spend(claim *core.Claim) (_ limiter.Permit, _ *Account, spent bool) {
	r, n := claim.Rule, claim.Cost
	c, err := p.table.Get(r, claim.Key)
	if err != nil {
		return limiter.Permit{}, nil, false
	}
	now := p.clock.Now()
	if b := c.Value.batch.Load(); b != nil && now < b.until && (b.paid.Rule == r || b.paid.Rule.Rule == r.Rule) {
		for left := b.tokens.Load(); left >= n; left = b.tokens.Load() {
			if b.tokens.CompareAndSwap(left, left-n) {
				return limiter.Permit(r.Admitted(n, b.paid.Room+left-n, max(b.asked+b.paid.Reset-now, 0))), nil, true
			}
		}
	}
	return limiter.Permit{}, (*Account)(c), false
}

// Order counts a call of weight n that Spend did not admit. It returns how many tokens the
// caller is to pay for, its own among them, or 0. After any other it must call Deliver.
func (p *Prepaid) Order(c *Account, n int64) (size int64) {
	a := &c.Value
	a.mu.Lock()
	a.tallyLocked(n, p.clock.Now())
	size = min(max(a.demand, a.before), a.remaining/batchPart)
	fetch := size >= hotCalls*n && !a.fetching && (*table.Cell[account])(c).Rule() != nil
	if fetch {
		a.fetching, a.changes = true, p.changes.Load()
	}
	a.mu.Unlock()
	if !fetch {
		return 0
	}
	p.returnLater(c)
	return size
}

// Saw notes what remains in Redis after a call that was not paid for ahead.
func (*Prepaid) Saw(c *Account, remaining int64) {
	c.Value.mu.Lock()
	defer c.Value.mu.Unlock()
	c.Value.remaining = remaining
}

// Deliver ends an order. Paid is the claim as Redis has admitted it, or nil if it has not.
// It returns the permit for the caller's own n.
func (p *Prepaid) Deliver(c *Account, call *core.Call, paid *core.Claim, asked int64) limiter.Permit {
	a := &c.Value
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fetching, a.remaining = false, 0
	if paid == nil {
		return limiter.Permit{}
	}
	b := &batch{paid: *paid, asked: asked, until: asked + batchLife, custom: call.Custom, tallied: paid.Cost - call.N}
	b.paid.Key = (*table.Cell[account])(c).Key()
	b.tokens.Store(b.tallied)
	if paid.Rule.Kind == algo.Fixed {
		b.until = min(b.until, asked+paid.Reset)
	}
	if p.changes.Load() != a.changes { // paused or closed meanwhile
		b.until = 0
	}
	b.timer = time.AfterFunc(core.Micros(b.until-p.clock.Now()), func() { p.returnLater(c) })
	a.remaining = paid.Room
	a.batch.Store(b)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.paid[c] = struct{}{}
	return limiter.Permit(paid.Rule.Admitted(call.N, paid.Room+b.tallied, paid.Reset))
}

func (p *Prepaid) returnLater(c *Account) {
	if rest := p.empty(nil, c); rest != nil {
		p.refunds.Go(func() { p.refund(context.Background(), rest) })
	}
}

// empty takes what is left in c, and appends the refund of that.
func (p *Prepaid) empty(refunds []backend.Correction, c *Account) []backend.Correction {
	a := &c.Value
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tallyLocked(0, p.clock.Now())
	b := a.batch.Swap(nil)
	if b == nil {
		return refunds
	}
	b.timer.Stop()
	p.mu.Lock()
	delete(p.paid, c)
	p.mu.Unlock()
	left := b.tokens.Swap(0)
	if left == 0 {
		return refunds
	}
	refund := backend.Undo(&b.paid, left, b.paid.Cost)
	if pol := p.rules.Policy(); pol != nil && !b.custom {
		refund.Rule = pol.Successor(refund.Rule)
	}
	return append(refunds, refund)
}

// Invalidate gives back the tokens of a target, and waits for that while ctx lasts. It does
// nothing on a nil receiver.
func (p *Prepaid) Invalidate(ctx context.Context, t core.Target) {
	if p != nil {
		p.InvalidateLater(t)
		_ = p.refunds.Wait(ctx) // or else they go on by themselves
	}
}

// InvalidateLater is Invalidate without the wait.
func (p *Prepaid) InvalidateLater(t core.Target) {
	if p == nil {
		return
	}
	p.changes.Add(1)
	p.mu.Lock()
	accounts := slices.Collect(maps.Keys(p.paid))
	p.mu.Unlock()
	var refunds []backend.Correction
	for _, c := range accounts {
		if t.Queue != core.KeyQueue || (*table.Cell[account])(c).Key() == t.Value {
			refunds = p.empty(refunds, c)
		}
	}
	if len(refunds) > 0 {
		p.refunds.Go(func() { p.refund(context.Background(), refunds) })
	}
}
