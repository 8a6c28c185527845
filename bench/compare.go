package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter"
)

// patience bounds a run beyond its own length.
const patience = 10 * time.Minute

var ctx = context.Background()

// A row is one kind of work, and the sides that do it.
type row struct {
	name, work string
	section    string
	headline   string // its label in the chart, if it is there
	policy     string // peers take their limits from it

	store    store
	replicas int // limiters, each with its own client and its share of the callers; 0 is 1
	callers  int // 0 is 1
	keys     int // 0 is the empty key alone
	key      func(i int) string
	cores    int           // 0 is all
	stride   int           // one call in this many is timed; 0 is every call
	flood    bool          // the right answer is a denial
	once     bool          // one round is enough
	length   time.Duration // the least that a run lasts

	measure func(*run, call) // nil is steady
	by      *metric          // what the ratio compares; nil is speed
	show    []*metric        // beside the usual columns

	sides []side // ours first
	floor []side // what shows how fast ours could be at best; it is no peer
	bare  *side  // the work with no limiter, for the metric added
	goals []goal
}

// A side is a limiter as one of the rows uses it.
type side struct {
	name string
	open func(*run) call
}

func (s side) named(name string) side { return side{name, s.open} }

// A call is one decision: nil if admitted, limiter.ErrLimited if denied.
type call func(c *caller, key string) error

// A caller is a goroutine that makes calls. Its context can be cancelled, as a request's can.
type caller struct {
	ctx    context.Context
	number int
}

// anyone makes the calls that are not measured.
var anyone = &caller{ctx: ctx}

func verdict(admitted bool) error {
	if admitted {
		return nil
	}
	return limiter.ErrLimited
}

// A run is one side's turn at a row, on a new limiter and an empty Redis.
type run struct {
	row
	time   time.Duration
	parsed limiter.Policy
	rules  []limiter.Claim
	sample sample

	// The same keys in two orders and two allocations, so that no side gains from
	// meeting them as it stored them.
	firstKeys, laterKeys []string

	nodes      []*redis.Client
	addrs      []string
	peerClient redis.UniversalClient
	dial       func(ctx context.Context, network, addr string) (net.Conn, error) // through a link, or nil
	cut        func()                                                            // takes Redis away, if the store is behind a link

	cleanups []func()
}

// after has f called when the run ends, last first.
func (r *run) after(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *run) closes(c interface{ Close() error }) { r.after(func() { check(c.Close()) }) }

func (r *run) finish() {
	for _, f := range slices.Backward(r.cleanups) {
		f()
	}
	r.cleanups = nil
}

// take measures one side. Its receiver is a copy, so each side starts alike.
func (r run) take(s side, servers *servers) sample {
	stuck := r.name + ": " + s.name + " is stuck" // a stopped timer would keep r's keys on the heap
	watchdog := time.AfterFunc(2*r.time+patience, func() { panic(stuck) })
	defer watchdog.Stop()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(r.cores))
	defer r.finish()
	r.sample = sample{}
	servers.prepare(&r)
	r.measure(&r, r.openAll(s))
	return r.sample
}

// openAll opens s once for each replica.
func (r *run) openAll(s side) call {
	if r.replicas == 1 {
		return s.open(r)
	}
	calls, rules := make([]call, r.replicas), r.rules
	for i := range calls {
		r.peerClient, r.rules = nil, rules
		calls[i] = s.open(r)
	}
	return func(c *caller, key string) error { return calls[c.number%len(calls)](c, key) }
}

func claimsOf(p limiter.Policy) []limiter.Claim {
	return must(p.Claims("key", 1, limiter.Scope("org", "org")))
}

// A result is the samples of a row, by side and round.
type result struct {
	*row
	samples map[string][]sample
}

func (r *row) compare(c config, servers *servers) *result {
	template := run{row: *r, time: max(c.time, r.length), parsed: must(limiter.ParsePolicy(r.policy))}
	template.rules = claimsOf(template.parsed)
	template.firstKeys, template.laterKeys = r.makeKeys(1), r.makeKeys(2)
	order := slices.Clone(r.sides)
	if r.bare != nil {
		order = append(order, *r.bare)
	}
	if c.oursOnly {
		order = order[:1]
	}
	least, most := c.rounds, moreRounds*c.rounds
	if r.once {
		least, most = 1, 1
	}
	res := &result{r, map[string][]sample{}}
	for round := 0; round < least || round < most && !res.settled(); round++ {
		for _, s := range order {
			res.samples[s.name] = append(res.samples[s.name], template.take(s, servers))
		}
		slices.Reverse(order) // so that a drift favours no side
		if r.bare != nil && !c.oursOnly {
			for _, s := range r.sides {
				sample := res.samples[s.name][round]
				sample[added] = 1e9/sample[speed] - 1e9/res.samples[r.bare.name][round][speed]
			}
		}
	}
	return res
}

// moreRounds is how many times its rounds a row can take if its ratios are slow to settle.
const moreRounds = 4

// settled reports whether the ratio to each peer that there is a goal against is known to
// about 3%, so that two runs should agree within 10%. The standard error of a median is
// near the range of the middle half, over the root of the count.
func (r *result) settled() bool {
	return !slices.ContainsFunc(r.goals, func(g goal) bool {
		all := r.ratios(g.peer, r.by)
		n := len(all)
		return n > 0 && (all[n-1-n/4]-all[n/4])/math.Sqrt(float64(n)) > 0.03*all[n/2]
	})
}

// complete fills in a row's defaults.
func (r *row) complete(section string, scale int) {
	r.section, r.by, r.sides = section, cmp.Or(r.by, speed), slices.Concat(r.sides, r.floor)
	if r.callers == r.replicas { // one in each
		r.replicas *= scale
	}
	if r.callers > 2 { // one or two stand for cores
		r.callers *= scale
	}
	r.replicas = max(r.replicas, 1)
	r.callers, r.keys, r.stride = max(r.callers, 1), r.keys*scale, max(r.stride, 1)
	if r.key == nil {
		r.key = userKey
	}
	if r.measure == nil {
		r.measure = steady
	}
}

func (r *row) describe() string {
	parts := []string{r.work}
	if r.replicas > 1 {
		parts = append(parts, grouped(r.replicas)+" replicas")
	}
	if r.callers > 1 {
		parts = append(parts, grouped(r.callers)+" callers")
	}
	if r.keys > 0 {
		parts = append(parts, grouped(r.keys)+" keys")
	}
	return fmt.Sprintf("%s; `%s`", strings.Join(parts, ", "), r.policy)
}
