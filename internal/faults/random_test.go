package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/link"
	"github.com/limiter/limiter/internal/redistest"
)

// budget is a flood on a bucket of 100/s, checked over every stretch of time
// between two faults.
type budget struct {
	*load
	marks  []mark
	extras []float64 // what faults may have added, up to each mark
	excess float64   // the most that any stretch admitted above burst + rate × elapsed
}

// check ends a stretch in which faults may have added extra calls.
func (b *budget) check(t *testing.T, extra float64) {
	t.Helper()
	if len(b.extras) > 0 {
		extra += b.extras[len(b.extras)-1]
	}
	extra += float64(b.unknown.Swap(0))
	const inFlight = 10 // admitted before a mark, and counted after it
	for i, m := range b.marks {
		admitted, seconds := b.since(m)
		exact := 100 + 100*seconds
		require.LessOrEqual(t, admitted, exact+inFlight+extra-b.extras[i], "in the last %.1f s", seconds)
		b.excess = max(b.excess, admitted-exact)
	}
	b.marks, b.extras = append(b.marks, b.mark()), append(b.extras, extra)
}

// fault is something that goes wrong with the server, or with the links of a fleet.
type fault struct {
	name  string
	begin func(*redistest.Server, fleet) error
	end   func(*redistest.Server) error // besides restoring the links
	wipes bool
}

func onLinks(do func(*link.Link)) func(*redistest.Server, fleet) error {
	return func(_ *redistest.Server, f fleet) error { f.each(do); return nil }
}

var faults = []fault{
	{name: "cut", begin: onLinks((*link.Link).Cut)},
	{name: "stall", begin: onLinks((*link.Link).Stall)},
	{name: "latency", begin: onLinks(func(l *link.Link) { l.SetLatency(80 * time.Millisecond) })},
	{name: "lost reply", begin: onLinks(func(l *link.Link) { l.LoseReply("lim1:") })},
	{name: "crash", wipes: true, begin: func(s *redistest.Server, _ fleet) error { s.Stop(); return nil }, end: (*redistest.Server).Restart},
	{name: "freeze", begin: func(s *redistest.Server, _ fleet) error { return s.Freeze() }, end: (*redistest.Server).Thaw},
	{name: "script flush", begin: func(s *redistest.Server, _ fleet) error {
		admin := s.Client()
		defer admin.Close()
		return admin.ScriptFlush(context.Background()).Err()
	}},
}

func liveHeap() uint64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// Apart, so that the heap is this test's alone.
func TestRandomFaults(t *testing.T) { redistest.Apart(t, randomFaults) }

// The seed fixes the faults and their lengths, though not how calls interleave with them.
func randomFaults(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("LIMITER_TEST_CHAOS"), "8s"))
	require.NoError(t, err, "LIMITER_TEST_CHAOS")
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("LIMITER_TEST_SEED"), "1"), 10, 64)
	require.NoError(t, err, "LIMITER_TEST_SEED")
	random := rand.New(rand.NewPCG(seed, 0))

	s := redistest.NewServer(t)
	freeze(t, s) // or skip, where that cannot be done
	require.NoError(t, s.Thaw())
	admin := s.Client()
	strict := linkedFleet(t, s, 5, "100/s", withLease, defaultTimeout)
	lenient := linkedFleet(t, s, 5, "100/s", withLease, defaultTimeout, withFallback)
	slots := limiter.Using(limiter.Concurrency(10))
	strictRate, lenientRate := &budget{load: flood(t, strict, "strict rate")}, &budget{load: flood(t, lenient, "lenient rate")}
	strictJobs, lenientJobs := work(t, strict, "strict jobs", nil, slots), work(t, lenient, "lenient jobs", nil, slots)
	passing := new(load) // keys that are used once, and must be forgotten
	passing.run(t, lenient, 1, func(ctx context.Context, r *replica) error {
		_, err := r.TryAcquire(ctx, fmt.Sprint(rand.Uint64()), 1)
		return err
	})
	loads := []*load{strictRate.load, lenientRate.load, &strictJobs.load, &lenientJobs.load, passing}
	time.Sleep(counted)
	strictRate.check(t, 0)
	lenientRate.check(t, 0)

	var heaps []uint64
	var goroutines []int
	var deck []int // every fault comes up before any comes up again
	for start := time.Now(); time.Since(start) < length || len(heaps) < 2; {
		if len(deck) == 0 {
			deck = random.Perm(len(faults))
		}
		fault, victims := faults[deck[0]], slices.Concat(strict, lenient)
		deck = deck[1:]
		if i := random.IntN(10); i < 5 && fault.end == nil {
			victims = fleet{strict[i], lenient[i]}
		}
		lasts := time.Duration(random.Int64N(int64([]time.Duration{timeout, time.Second, lease + time.Second}[random.IntN(3)])))
		t.Logf("%5.1f s: %s for %v, on %d links", time.Since(start).Seconds(), fault.name, lasts.Round(time.Millisecond), len(victims))

		began := time.Now()
		require.NoError(t, fault.begin(s, victims))
		time.Sleep(lasts)
		if fault.end != nil {
			require.NoError(t, fault.end(s))
		}
		victims.each(func(l *link.Link) { l.SetLatency(0); l.Restore() })
		for _, l := range loads {
			l.awaitProgress(t)
		}

		// Without an outage option, only a Redis that lost its data adds anything.
		strictExtra, lenientExtra := 0.0, 100*spread
		if fault.wipes {
			strictExtra = 100
		}
		if len(victims) == 2 {
			lenientExtra += 20 + 20*time.Since(began).Seconds() // the victim's share
		} else {
			lenientExtra += 100 // what replicas had not seen of each other's calls
		}
		strictRate.check(t, strictExtra)
		lenientRate.check(t, lenientExtra)
		require.LessOrEqual(t, strictJobs.most(), 10)
		require.LessOrEqual(t, lenientJobs.most(), 10+4*2, "the limit and the other replicas' shares")
		requireTidy(t, admin)
		heaps, goroutines = append(heaps, liveHeap()), append(goroutines, runtime.NumGoroutine())
	}

	for _, l := range loads {
		l.finish(t)
	}
	assert.Zero(t, lenientRate.unavailable.Load()+lenientJobs.unavailable.Load()+passing.unavailable.Load())
	eventually(t, "Redis has no caller's key", func() bool { return len(keysWith(t, admin, "")) == len(fleetKeys(t, admin)) })

	half := len(heaps) / 2
	early, late := slices.Max(heaps[:half]), slices.Max(heaps[half:])
	t.Logf("seed %d, %d faults in %v", seed, len(heaps), length)
	t.Logf("no outage option: %d calls, at worst %.0f over the budget; %d jobs, at most %d at once",
		strictRate.admitted.Load(), strictRate.excess, strictJobs.admitted.Load(), strictJobs.most())
	t.Logf("fallback: %d calls, at worst %.0f over the budget; %d jobs, at most %d at once",
		lenientRate.admitted.Load(), lenientRate.excess, lenientJobs.admitted.Load(), lenientJobs.most())
	t.Logf("%d one-off keys; largest heap in each half %.1f and %.1f MiB, most goroutines %d and %d", passing.admitted.Load(),
		float64(early)/(1<<20), float64(late)/(1<<20), slices.Max(goroutines[:half]), slices.Max(goroutines[half:]))
	assert.Less(t, late, early+8<<20, "the heap grew by more than the connection pools can")
}
