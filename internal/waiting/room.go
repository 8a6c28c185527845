// Package waiting looks after one replica's callers in Acquire. Their order is kept by the
// queues in Redis, and while that is away by the fallback's, which are the engine's.
package waiting

import (
	"container/heap"
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
	"github.com/limiter/limiter/internal/remote"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

// Permits makes the permits of admitted calls. Asked is when Redis was asked for the lease
// that is named, or for a call admitted without Redis when it began.
type Permits interface {
	Admit(call *core.Call, claims core.Claims, lease string, asked int64, waited bool) (limiter.Permit, error)
	AdmitWithoutRedis(call *core.Call, claims core.Claims, asked int64) (limiter.Permit, error)
	// Hold is for slots that Redis has handed to a waiter. It may refuse them.
	Hold(core.Claims) bool
	// TakeBack undoes an admission by Redis that no caller has seen.
	TakeBack(ctx context.Context, claims core.Claims, lease string)
}

// Config is what a room works with.
type Config struct {
	Link       *store.Link
	Remote     *remote.Remote
	Rules      *backend.Rules
	Permits    Permits
	Observers  backend.Observers
	NewID      func() string
	MaxWaiters int

	Share    *engine.Queues // nil without a fallback
	FailOpen bool
	Away     func(key string) error // why the calls of a key are to do without Redis, if they are
}

// Room is the waiters of one replica.
type Room struct {
	Config
	count  atomic.Int64
	astray atomic.Int64 // those that are on the share or rejoining
	calls  backend.Group

	mu        sync.Mutex // taken before the lock of Share
	byID      map[string]*waiter
	groups    map[groupID]*group
	queues    map[queueID]map[*group]struct{} // the groups whose calls go through each
	onKey     map[string]int
	inState   [gone + 1]int64 // how many are in each, which is true of onShare and rejoining
	rejoiners []*waiter       // not yet sent; nil unless a goroutine is sending them
	arrived   int64           // counts waiters
	ticket    int64           // the latest that any has had
	ticker    *time.Timer
	returning bool // a timer is set to call Return
}

type queueID struct {
	queue uint64
	key   string
}

func queueOf(c *core.Claim) queueID { return queueID{c.Rule.Queue.Hash, c.Key} }

// groupID is what the waiters of a group have in common.
type groupID struct {
	shape    string
	priority int8
}

// group is waiters that go through the same queues, in order of arrival. The first of them
// polls for all, which keeps them alive in Redis and makes up for a lost wake-up.
type group struct {
	id      groupID
	claims  core.Claims
	waiters []*waiter // a heap
	ticks   int       // since its last poll
	losses  uint32    // of their data in Redis, that they have been put back after
}

func (g *group) Len() int           { return len(g.waiters) }
func (g *group) Less(i, j int) bool { return compare(g.waiters[i], g.waiters[j]) < 0 }

func (g *group) Swap(i, j int) {
	g.waiters[i], g.waiters[j] = g.waiters[j], g.waiters[i]
	g.waiters[i].index, g.waiters[j].index = i, j
}

func (g *group) Push(x any) {
	w := x.(*waiter)
	w.index, g.waiters = len(g.waiters), append(g.waiters, w)
}

func (g *group) Pop() any {
	last := len(g.waiters) - 1
	g.waiters[last], g.waiters = nil, g.waiters[:last]
	return nil
}

// New returns an empty room.
func New(c Config) *Room { return &Room{Config: c} }

func (r *Room) pollEvery() time.Duration { return min(time.Second, core.Micros(r.Link.Sender.Lease)/3) }

// enter adds w, unless its key has the most waiters already.
func (r *Room) enter(w *waiter) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.onKey[w.key] >= r.MaxWaiters {
		return false
	}
	if r.byID == nil {
		r.byID, r.groups, r.queues, r.onKey = map[string]*waiter{}, map[groupID]*group{}, map[queueID]map[*group]struct{}{}, map[string]int{}
	}
	if r.ticker == nil {
		r.ticker = time.AfterFunc(r.pollEvery(), r.tick)
	}
	r.arrived++
	w.arrival, r.byID[w.entry.ID] = r.arrived, w
	r.onKey[w.key]++
	r.count.Add(1)
	r.calls.Add(1)
	r.groupLocked(w)
	return true
}

func (r *Room) groupLocked(w *waiter) {
	id := groupID{w.entry.Shape, w.priority}
	g := r.groups[id]
	if g == nil {
		g = &group{id: id, ticks: len(r.groups) % 4, claims: append(core.Claims(nil), w.asked...)}
		r.groups[id], g.losses = g, r.lossesOf(g)
		for first := range g.claims.Queues() {
			queue := queueOf(&g.claims[first])
			if r.queues[queue] == nil {
				r.queues[queue] = map[*group]struct{}{}
			}
			r.queues[queue][g] = struct{}{}
		}
	}
	w.group = g
	heap.Push(g, w)
}

func (r *Room) ungroupLocked(w *waiter) {
	g := w.group
	heap.Remove(g, w.index)
	if len(g.waiters) > 0 {
		return
	}
	delete(r.groups, g.id)
	for first := range g.claims.Queues() {
		id := queueOf(&g.claims[first])
		delete(r.queues[id], g)
		if len(r.queues[id]) == 0 {
			delete(r.queues, id)
		}
	}
}

// exit removes w, and returns what it may still have in Redis. If Redis cannot be counted
// on to wake the next of its group, that is woken here.
func (r *Room) exit(w *waiter) []leftover {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := w.index == 0
	r.setStateLocked(w, gone)
	r.ungroupLocked(w)
	if g := w.group; first && len(g.waiters) > 0 && (w.relay || !r.Link.Listening()) {
		g.waiters[0].wakeLocked()
	}
	r.onKey[w.key]--
	if r.onKey[w.key] == 0 {
		delete(r.onKey, w.key)
	}
	r.retireLocked(w)
	left := r.takeLeftoversLocked(w)
	if r.count.Add(-1) == 0 && r.arrived%1024 == 0 { // a map never gives memory back
		r.byID, r.groups, r.queues, r.onKey = nil, nil, nil, nil
	}
	return left
}

// Close waits for the waiters to leave, once the limiter's rules refuse them.
func (r *Room) Close(ctx context.Context) {
	r.Refresh(backend.Everyone)
	_ = r.calls.Wait(ctx) // or else their places run out
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ticker != nil {
		r.ticker.Stop()
	}
}

// Empty reports whether nobody waits.
func (r *Room) Empty() bool { return r.count.Load() == 0 }

// Has reports whether a caller of this replica goes through a queue of claims.
func (r *Room) Has(claims core.Claims) bool {
	return r.any(claims, func(*group, int) bool { return true })
}

// Astray reports whether such a caller may have no place in Redis. A newcomer that asked
// Redis could then pass it.
func (r *Room) Astray(claims core.Claims) bool {
	return r.astray.Load() > 0 && r.any(claims, func(g *group, _ int) bool {
		return g.waiters[0].state == onShare || g.waiters[0].state == rejoining && !g.waiters[0].replacing
	})
}

// Blocks reports whether a caller of this replica stands before a call in one of Redis's
// queues, as far as is known. If so it notes that in ahead.
func (r *Room) Blocks(call *core.Call, claims core.Claims, ahead []core.Ahead) bool {
	return r.any(claims, func(g *group, at int) bool {
		w := g.waiters[0]
		if w.state == onShare || w.priority < call.Priority || at > 0 && !g.reaches(queueOf(&claims[at]), w.reached) {
			return false
		}
		ahead[at].Queued = true
		return true
	})
}

// reaches reports whether a queue is one of g's up to the one of claim reached.
func (g *group) reaches(id queueID, reached int) bool {
	for first := range g.claims.Queues() {
		if first <= reached && queueOf(&g.claims[first]) == id {
			return true
		}
	}
	return false
}

// any reports whether test accepts a group that goes through the queue of a claim.
func (r *Room) any(claims core.Claims, test func(g *group, claim int) bool) bool {
	if r.count.Load() == 0 {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for first := range claims.Queues() {
		for g := range r.queues[queueOf(&claims[first])] {
			if test(g, first) {
				return true
			}
		}
	}
	return false
}

// Hear wakes the waiters that a script has named. An empty message says that some may have
// been missed.
func (r *Room) Hear(news string) {
	if r.count.Load() == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if news == "" {
		r.pollLocked(func(*group) bool { return true })
	}
	for item := range strings.FieldsSeq(news) {
		n := wire.ParseNews(item)
		if w := r.byID[n.ID]; w != nil && w.entry.ID == n.ID {
			if n.Expiry != 0 {
				w.handOff = n
			}
			w.poll = w.poll || n.Paused // which starts at its key's queue, where the pause is
			w.wakeLocked()
		} else if number, ok := strings.CutPrefix(n.ID, wire.FleetReplica+"/"); ok { // from an older release, for a hash tag
			tag, _ := strconv.Atoi(number)
			r.pollLocked(func(g *group) bool { return r.hasTag(g, wire.Tag(tag)) })
		}
	}
}

func (r *Room) hasTag(g *group, tag wire.Tag) bool {
	for i := range g.claims {
		if r.Link.Sender.Keys.Tag(g.claims[i].Key) == tag {
			return true
		}
	}
	return false
}

func (r *Room) pollLocked(which func(*group) bool) {
	for _, g := range r.groups {
		if first := g.waiters[0]; first.state == inRedis && which(g) {
			first.poll = true
			first.wakeLocked()
		}
	}
}

// pollsPerTick is how many groups all poll at every tick.
const pollsPerTick = 500

func (r *Room) tick() {
	r.Link.CheckListening()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count.Load() == 0 {
		r.ticker = nil
		return
	}
	r.ticker.Reset(r.pollEvery())
	// Many groups take turns, or their polls would leave Redis no time to serve them. Each
	// must still come round well within the part of a lease for which a poll keeps it alive.
	turns := max(min(len(r.groups)/pollsPerTick, int(core.Micros(r.Link.Sender.Lease)*2/5/r.pollEvery())), 1)
	r.pollLocked(func(g *group) bool {
		g.ticks++
		if g.ticks < turns {
			return false
		}
		g.ticks = 0
		return true
	})
	r.returnLocked()
}
