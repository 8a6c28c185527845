package model_test

import (
	"context"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/limiter/limiter"
)

// model is a limiter for one goroutine.
type model struct {
	policy  limiter.Policy
	since   int64
	usage   map[string]usage
	paused  map[string]time.Time
	permits []*permit // all that were ever admitted
	queue
}

func newModel(p limiter.Policy) *model {
	return &model{policy: p, usage: map[string]usage{}, paused: map[string]time.Time{}, clocks: map[string]int64{}}
}

// place is where the usage of a claim is. A window counts apart for each period.
func place(c limiter.Claim) string {
	if c.Algorithm == "bucket" {
		return fmt.Sprint(c.ID, " ", c.Key)
	}
	return fmt.Sprint(c.ID, " ", c.Key, " ", c.Window)
}

func (m *model) stored(c limiter.Claim) usage {
	if u, ok := m.usage[place(c)]; ok {
		return u
	}
	return usage{rule: c, at: time.Now().UnixMicro(), deficit: new(big.Rat)}
}

func (m *model) load(c limiter.Claim, since int64) (_ usage, adopted bool) {
	return m.stored(c).under(c, time.Now().UnixMicro(), since, nil)
}

func (m *model) store(u usage) { m.usage[place(u.rule)] = u }

func countsN(c limiter.Claim) bool { return !strings.Contains(c.ID, "tokens") }

// claims returns what a call asks at the least, and since when its policy has been in force.
func (m *model) claims(c call) (_ []limiter.Claim, since int64, _ error) {
	p, since := m.policy, m.since
	if c.Using != nil {
		p, since = *c.Using, 0
	}
	claims, err := p.Claims(c.Key, c.N, c.args()...)
	return claims, since, err
}

// decide answers a call without regard to waiters, and charges it if it can and may.
func (m *model) decide(c call, charge bool) (*permit, error) {
	claims, since, err := m.claims(c)
	if err != nil {
		return &permit{}, err
	}
	paused := max(time.Until(m.paused[c.Key]), 0)
	result := &permit{model: m, call: c, granted: c.N}
	for _, claim := range claims {
		u, adopted := m.load(claim, since)
		if charge && adopted && paused == 0 {
			m.store(u)
		}
		if paused > 0 || u.used()+claim.Cost > claim.Burst {
			err = limiter.ErrLimited
		}
		if countsN(claim) {
			result.granted = min(result.granted, claim.Burst-u.used())
		}
		result.usage = append(result.usage, u)
	}
	for i, claim := range claims {
		u := &result.usage[i]
		if charge && err == nil {
			if countsN(claim) {
				claim.Cost = result.granted
			}
			u.adopt(claim)
			u.add(claim.Cost)
			m.store(*u)
		}
		result.statuses = append(result.statuses, u.status(claim.Limit, paused, err != nil))
	}
	if err != nil {
		result.usage, result.granted = nil, 0
	} else if charge {
		result.forgotten = make([]bool, len(claims))
		result.ahead, m.permits = make([]int64, len(claims)), append(m.permits, result)
	}
	return result, err
}

func (m *model) try(c call) (limiter.Grant, error) {
	if w, err := m.newWaiter(c, false); err == nil && len(m.waiters) > 0 && m.stopOf(w) >= 0 {
		return &permit{}, limiter.ErrLimited
	}
	return m.decide(c, true)
}

func (m *model) peek(c call) []limiter.Status {
	p, _ := m.decide(c, false)
	return p.statuses
}

func (m *model) reset(c call) {
	claims, _, _ := m.claims(c)
	for _, claim := range claims {
		if claim.Key == c.Key && claim.Algorithm != "concurrent" {
			delete(m.usage, place(claim))
			for _, p := range m.permits {
				for i, charged := range p.usage {
					p.forgotten[i] = p.forgotten[i] || place(charged.rule) == place(claim) && charged.at < time.Now().UnixMicro()
				}
			}
		}
	}
	delete(m.paused, c.Key)
}

func (m *model) pause(key string, d time.Duration) {
	if until := time.Now().Add(d); until.After(m.paused[key]) {
		m.paused[key] = until
	}
	for _, w := range slices.Backward(m.waiters) {
		if w.Key == key {
			m.move(w, 0, 0)
		}
	}
}

func (m *model) setPolicy(p limiter.Policy) {
	if p.String() != m.policy.String() {
		m.policy, m.since = p, time.Now().UnixMicro()
		m.requeue()
	}
}

type permit struct {
	limiter.Permit
	model     *model
	call      call
	usage     []usage // as the admission left it
	ahead     []int64 // of each: how much has been refunded since, of it and of older charges
	forgotten []bool  // of each: its key has been reset since
	statuses  []limiter.Status

	granted, refunded int64
	released, settled bool
}

func (p *permit) Statuses() []limiter.Status { return p.statuses }
func (p *permit) Granted() int64             { return p.granted }

func (p *permit) Release() {
	for _, held := range p.usage {
		if held.rule.Algorithm == "concurrent" && !p.released {
			u, _ := p.model.load(held.rule, 0)
			u.count -= held.rule.Cost
			p.model.store(u)
		}
	}
	p.released = true
}

func (p *permit) Settle(_ context.Context, _ string, actual int64) error {
	counts := func(u usage) bool { return !countsN(u.rule) && u.rule.Algorithm != "concurrent" }
	if p.usage == nil {
		return nil
	}
	if p.settled || !slices.ContainsFunc(p.usage, counts) {
		return limiter.ErrInvalid
	}
	p.settled = true
	for i, charged := range p.usage {
		if counts(charged) {
			p.correct(i, actual-charged.rule.Cost, charged.rule.Cost)
		}
	}
	return nil
}

func (p *permit) Refund(_ context.Context, n int64) error {
	if p.call.Least == 0 || n > p.granted-p.refunded {
		return limiter.ErrInvalid
	}
	for i, charged := range p.usage {
		if countsN(charged.rule) && charged.rule.Algorithm != "concurrent" {
			p.correct(i, -n, p.granted-p.refunded)
		}
	}
	p.refunded += n
	return nil
}

// correct changes one of p's charges, of which left still stands.
func (p *permit) correct(i int, more, left int64) {
	if more == 0 {
		return
	}
	m, charged := p.model, p.usage[i]
	r, since := charged.rule, int64(0)
	if p.call.Using == nil {
		since = m.since
		current, _ := m.policy.Claims(p.call.Key, 1, call{Org: p.call.Org}.args()...)
		if at := slices.IndexFunc(current, func(c limiter.Claim) bool { return place(c) == place(r) }); at >= 0 {
			r = current[at]
		}
	}
	u, _ := m.stored(r).under(r, time.Now().UnixMicro(), since, &charged.rule)
	switch {
	case more > 0:
		u.add(min(more, 11*r.Burst-u.used()))
	case p.forgotten[i]:
	case r.Algorithm != "bucket":
		u.refund(-more, charged.window())
	case u.used() > 0:
		back := u.undrained(charged, left, p.ahead[i])
		if back.Cmp(whole(-more)) > 0 {
			back = whole(-more)
		}
		u.lower(back)
		for _, later := range m.permits[slices.Index(m.permits, p):] {
			for j := range later.usage {
				if place(later.usage[j].rule) == place(r) {
					later.ahead[j] += ceil(back).Int64()
				}
			}
		}
	}
	m.store(u)
}
