// Package cache answers calls from memory where a round trip would tell nothing new:
// denials that still hold, and tokens that have been paid for ahead.
package cache

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
)

const (
	floodSlots   = 4096
	floodDenials = 128       // within floodWindow make a flood
	floodWindow  = 1_000_000 // microseconds
	floodMemory  = 100_000   // how long a denial is repeated, in microseconds
)

// Denials repeats denials from memory for keys that are denied over and over. A
// rate's denial stays true until its time is up, unless someone refunds or resets.
type Denials struct {
	changes atomic.Uint64
	// A slot is shared by the keys that hash to it, and follows the last one denied. There
	// are none until the first denial.
	slots atomic.Pointer[[floodSlots]atomic.Pointer[flood]]
}

type flood struct {
	key     string
	since   int64
	denials atomic.Int64
	last    atomic.Pointer[denial]
}

type denial struct {
	claims          core.Claims
	call            core.Call
	answered, until int64
	changes         uint64
}

// Invalidate forgets every denial, after a change that this replica knows of.
func (d *Denials) Invalidate() { d.changes.Add(1) }

// Changes counts the calls to Invalidate.
func (d *Denials) Changes() uint64 { return d.changes.Load() }

func slotOf(key string) uint64 { return maphash.String(core.Seed, key) % floodSlots }

// floodAt returns the flood in key's slot, which may be another key's, or nil.
func (d *Denials) floodAt(key string) *flood {
	if slots := d.slots.Load(); slots != nil {
		return slots[slotOf(key)].Load()
	}
	return nil
}

// last returns the denial in key's slot, unless a change has voided it.
func (d *Denials) last(key string) *denial {
	if f := d.floodAt(key); f != nil {
		if last := f.last.Load(); last != nil && last.changes == d.changes.Load() {
			return last
		}
	}
	return nil
}

// Charged forgets the denial of a key that a smaller call has been admitted on, since less is left now.
func (d *Denials) Charged(key string) {
	if f := d.floodAt(key); f != nil && f.key == key && f.last.Load() != nil {
		f.last.Store(nil)
	}
}

// RecallPlain is Recall for a call without arguments under a policy of one rule. That need
// not be resolved first, which would take as long as all the rest.
func (d *Denials) RecallPlain(rules *backend.Rules, key string, n int64, clock *backend.Clock) (limiter.Permit, bool) {
	last := d.last(key)
	if last == nil {
		return limiter.Permit{}, false
	}
	// The denial must be one that such a call would get, and that a permit can carry by itself.
	c, call := &last.claims[0], &last.call
	same := len(last.claims) == 1 && c.Rule == call.Base.Plain && c.Key == key && c.Cost == n && call.Priority == 0
	if !same || c.Paused || c.Cause != nil || !rules.Current(call) {
		return limiter.Permit{}, false
	}
	now := clock.Now()
	if now >= last.until {
		return limiter.Permit{}, false
	}
	age := now - last.answered
	return limiter.Permit(c.Rule.Refused(c.Room, max(c.Retry-age, 0), max(c.Reset-age, 0)).InWindow(c.Mark.At)), true
}

// Recall answers claims with a denial that still holds, if there is one.
func (d *Denials) Recall(call *core.Call, claims core.Claims, clock *backend.Clock) bool {
	last := d.last(claims[0].Key)
	if last == nil || len(last.claims) != len(claims) {
		return false
	}
	// A scope can be paused without any rule counting by it, so the claims do not tell that.
	if last.call.Priority != call.Priority || last.call.PausedUntil != call.PausedUntil {
		return false
	}
	for i := range claims {
		a, b := &claims[i], &last.claims[i]
		if a.Key != b.Key || a.Cost != b.Cost || a.Rule != b.Rule && !a.Rule.Equal(b.Rule) {
			return false
		}
	}
	now := clock.Now()
	if now >= last.until {
		return false
	}
	for i := range claims {
		claims[i].Answer = last.claims[i].Answer
		claims[i].Age(now - last.answered)
	}
	return true
}

// Note counts a denial that Redis made between asked and now. Changes is from before asked.
func (d *Denials) Note(call *core.Call, claims core.Claims, asked, now int64, changes uint64) {
	var wait int64
	for i := range claims {
		wait = max(wait, claims[i].Wait)
	}
	if wait == 0 {
		return
	}
	if d.slots.Load() == nil {
		d.slots.CompareAndSwap(nil, new([floodSlots]atomic.Pointer[flood]))
	}
	slot := &d.slots.Load()[slotOf(claims[0].Key)]
	f := slot.Load()
	if f == nil || f.key != claims[0].Key || now-f.since > floodWindow {
		next := &flood{key: strings.Clone(claims[0].Key), since: now}
		if f != nil && f.key == next.key && now-f.since < 2*floodWindow && f.denials.Load() >= floodDenials {
			next.denials.Store(floodDenials / 2) // little of a flood reaches Redis to be counted
		}
		slot.Store(next)
		f = next
	}
	if f.denials.Add(1) >= floodDenials {
		f.last.Store(&denial{slices.Clone(claims), *call, now, asked + min(wait, floodMemory), changes})
	}
}
