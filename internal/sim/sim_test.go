package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/redistest"
)

var seeds = flag.String("seeds", "1-24", "the seed to run, or the first and the last as in 1-1000")

// One process can run only one seed at a time, so a second takes half of them.
func TestFleetOnOddSeeds(t *testing.T) {
	redistest.Apart(t, func(t *testing.T) { simulateSeeds(t, 1) })
}

func TestFleetOnEvenSeeds(t *testing.T) { simulateSeeds(t, 0) }

func simulateSeeds(t *testing.T, parity int) {
	from, to, many := strings.Cut(*seeds, "-")
	first, err := strconv.Atoi(from)
	require.NoError(t, err, "-seeds")
	last := first
	if many {
		last, err = strconv.Atoi(to)
		require.NoError(t, err, "-seeds")
	}
	if testing.Short() {
		last = min(last, first+1)
	}
	for seed := first + (first+parity)%2; seed <= last; seed += 2 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { simulate(t, uint64(seed)) })
			// go-redis pools its timers, and one must not pass from this bubble to the next.
			runtime.GC()
			runtime.GC()
		})
	}
}

func simulate(t *testing.T, seed uint64) {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 1)), server: newServer(t)}
	w.scenario, w.running = drawScenario(w.random), map[*job]struct{}{}
	defer w.end()
	for range w.replicas {
		w.join()
	}
	time.Sleep(between(w.random, 500*time.Millisecond, 4*time.Second))
	if w.extra == "operator" {
		w.steer()
	}
	for range w.faults {
		w.strike(pick(w.random, faults...))
		time.Sleep(between(w.random, 0, pick(w.random, timeout, 3*time.Second, 5*time.Second)))
	}
	time.Sleep(unsettled + time.Second)
	for _, r := range w.live {
		r.stop()
	}
	for _, r := range slices.Clone(w.live) {
		r.callers.Wait()
	}
	time.Sleep(time.Second) // well short of a lease, so that nothing has cleared by itself

	w.audit()
	w.checkRate()
	w.checkSlots()
	w.checkOrder()
	w.checkTurns()
	w.checkControls()
	w.checkAnswers()
	if len(w.failures) > 0 {
		t.Logf("%s", w.timeline())
		t.Errorf("seed %d broke the contract: %+v\n%s", seed, w.scenario, strings.Join(w.failures[:min(len(w.failures), 5)], "\n"))
	}
}
