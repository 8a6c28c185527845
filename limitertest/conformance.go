package limitertest

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/limiter/limiter"
)

// Harness connects [Conformance] to a back end.
type Harness struct {
	// NewStore makes state that no other test shares, and returns the way to
	// open clients on it. It is called concurrently if RealTime is set.
	NewStore func(t *testing.T) Open

	// RealTime is for a store outside the process. Otherwise each test runs in
	// a synctest bubble, and times must be exact.
	RealTime bool
	// InProcess is for a store that has one client and no leases.
	InProcess bool
	// Sharded is for a store that decides rules of different scopes in separate
	// steps, and so may deny a call needlessly while others are in flight.
	Sharded bool
}

// Open returns a new client, which the suite closes.
type Open func(Config) (Client, error)

// Config is what the suite asks of a client.
type Config struct {
	Policy limiter.Policy

	// Lease is the longest that the client's slots and waiters may outlive it.
	// If it is 0 the back end chooses, and the client is never cut off.
	Lease time.Duration
	// Observer must receive [limiter.EventQueued] once a waiter has its place.
	// It is nil in simulated time.
	Observer limiter.Observer
}

// Client is one replica's limiter.
type Client struct {
	limiter.Managed

	// SetOnline cuts this client alone off from the store, or reconnects it.
	// It is needed only where the Config has a Lease.
	SetOnline func(online bool)
}

// scenarios are tests by name.
type scenarios map[string]func(*scene)

var (
	rateKinds = []string{"bucket", "fixed", "sliding"}
	allKinds  = []string{"bucket", "fixed", "sliding", "concurrent"}
)

// A group's scenarios run once for each of its kinds, if it has any.
type group struct {
	name      string
	scenarios scenarios
	kinds     []string
	operator  bool // they are for a limiter that is a limiter.Operator
	alone     bool // they load the machine, or look at the whole process
}

var groups = []group{
	{name: "lease", scenarios: leases}, // first, since these take longest
	{name: "rule", scenarios: anyRule, kinds: allKinds},
	{name: "input", scenarios: input},
	{name: "rate", scenarios: anyRate, kinds: rateKinds},
	{name: "bucket", scenarios: buckets},
	{name: "window", scenarios: windows},
	{name: "several rules", scenarios: severalRules},
	{name: "identity", scenarios: identities},
	{name: "settle", scenarios: settlingAnyRate, kinds: rateKinds},
	{name: "settle", scenarios: settling},
	{name: "pause", scenarios: pausing},
	{name: "wait", scenarios: waitingOnAnyRule, kinds: allKinds},
	{name: "wait for a rate", scenarios: waitingOnRates, kinds: rateKinds},
	{name: "wait", scenarios: waiting},
	{name: "wait under wider rules", scenarios: waitingWider},
	{name: "wait through a new policy", scenarios: waitingThroughChange},
	{name: "order", scenarios: orderOnAnyRule, kinds: allKinds, operator: true},
	{name: "order", scenarios: order, operator: true},
	{name: "fair", scenarios: fairness, operator: true},
	{name: "account", scenarios: accountsOnAnyRate, kinds: rateKinds, operator: true},
	{name: "account", scenarios: accounts, operator: true},
	{name: "part", scenarios: partsOfAnyRule, kinds: allKinds, operator: true},
	{name: "part", scenarios: parts, operator: true},
	{name: "calendar", scenarios: calendars, operator: true},
	{name: "operate", scenarios: operatingAnyRule, kinds: allKinds, operator: true},
	{name: "operate", scenarios: operating, operator: true},
	{name: "shut down", scenarios: shuttingDown, operator: true},
	{name: "hold", scenarios: holding},
	{name: "crowd", scenarios: crowdsOnAnyRule, kinds: allKinds, alone: true},
	{name: "crowd", scenarios: crowds, alone: true},
	{name: "history", scenarios: histories, kinds: rateKinds, alone: true},
	{name: "close", scenarios: closing, alone: true},
}

// atOnce is how many scenarios run side by side in real time. They mostly
// sleep, so t.Parallel's one per core would be too few.
const atOnce = 32

// Conformance tests a back end against the contract that packages local and
// distributed keep. It looks for leaked goroutines, so nothing but other calls
// to Conformance may run beside it.
//
// Priorities, fair rules, calendars, partial grants, controls and Shutdown are tested
// only if the limiter is a [limiter.Operator].
//
// In real time, periods are halved and times have a tolerance of 0.2 s. In simulated
// time each scenario runs with one client and then, unless -short is given, with three.
func Conformance(t *testing.T, h Harness) {
	h.runGroups(t, false, process.RLocker())
	h.runGroups(t, true, &process)
}

// process lets suites run side by side, except for the scenarios that need to be alone.
var process sync.RWMutex

func (h Harness) runGroups(t *testing.T, alone bool, lock sync.Locker) {
	lock.Lock()
	defer lock.Unlock()
	var wg sync.WaitGroup
	defer wg.Wait()
	turns := make(chan struct{}, atOnce)
	for _, g := range groups {
		if g.alone != alone {
			continue
		}
		g.each(func(name, kind string, play func(*scene)) {
			run := func() { t.Run(name, func(t *testing.T) { h.run(t, g, kind, play) }) }
			if alone || !h.RealTime {
				run()
				return
			}
			turns <- struct{}{}
			wg.Go(func() {
				defer func() { <-turns }()
				run()
			})
		})
	}
}

func (g group) each(visit func(name, kind string, play func(*scene))) {
	for _, name := range slices.Sorted(maps.Keys(g.scenarios)) {
		if g.kinds == nil {
			visit(g.name+"/"+name, "", g.scenarios[name])
		}
		for _, kind := range g.kinds {
			visit(g.name+"/"+name+"/"+kind, kind, g.scenarios[name])
		}
	}
}

func (h Harness) run(t *testing.T, g group, kind string, play func(*scene)) {
	if h.RealTime {
		perform(t, h, g, kind, 3, time.Second/2, play).report()
		return
	}
	// Callers of one client and callers of several take different paths.
	counts := []int{1, 3}
	if h.InProcess || testing.Short() {
		counts = counts[:1]
	}
	for _, replicas := range counts {
		var s *scene
		synctest.Test(t, func(t *testing.T) { s = perform(t, h, g, kind, replicas, time.Second, play) })
		s.t = t
		s.report()
	}
}
