package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/limiter/limiter/distributed"
)

// Policies that deny nothing in a run. Under the fast ones a key is fresh again by
// its next call, so a store may have dropped it. Under the others it stays in use.
const (
	fastLocal = "1_000_000_000/s"
	fast      = "1_000_000/s"
	hourly    = "1_000_000/h"
	daily     = "10_000/day"
	slowest   = "1000/day burst 1_000_000"    // outlasts the filling of a million keys
	deep      = "1000/h burst 10_000_000_000" // for a run's calls all on one key

	threeLocal = "1_000_000/h; 100_000_000/h by org; 10_000_000_000/h global"
	threeRedis = "10_000/day; 1_000_000/day by org; 100_000_000/day global"
)

// Strides are prime, so that timed calls do not keep falling on the same keys.
const (
	nsStride  = 251
	hotStride = 61
)

func allRows(scale int) (rows []*row) {
	for _, section := range []struct {
		title string
		rows  []*row
	}{
		{"In process", localRows()},
		{"On Redis", redisRows()},
		{"Many replicas", fleetRows()},
		{"What each feature costs", featureRows()},
		{"Memory", memoryRows(scale)},
		{"Other work in process", wideLocalRows()},
		{"Other work on Redis", wideRedisRows(scale)},
		{"HTTP, gRPC and metrics", adapterRows()},
	} {
		for _, r := range section.rows {
			if r.complete(section.title, scale); scale == 1 || r.keys > 0 || r.callers > 2 { // or else it has no size
				rows = append(rows, r)
			}
		}
	}
	return rows
}

var (
	localTry = ours(inMemory(), try)
	redisTry = ours(onRedis(), try)

	keyedSides  = []side{localTry, sethvargo, xTimeMap}
	bucketSides = []side{redisTry, redisRate, redisRateTuned}
	fixedSides  = []side{redisTry, ululeRedis, ululeTuned}
	tunedSides  = []side{redisTry, redisRateTuned}
)

func localRows() []*row {
	keyed := []goal{faster(sethvargo, 2), faster(xTimeMap, 2), noAllocs}
	return []*row{
		{name: "local-one", work: "One limit", policy: fastLocal, stride: nsStride, headline: "In process, one limit",
			sides: []side{localTry, xTime, failsafe}, floor: []side{clockAndLock, clockAlone},
			goals: []goal{faster(xTime, 3), faster(failsafe, 1.15), noAllocs}},
		{name: "local-one-live", work: "One limit that never refills in full", policy: deep, stride: nsStride,
			sides: []side{localTry, xTime}, goals: []goal{faster(xTime, 3), noAllocs}},
		{name: "local-keys-1", work: "One core", policy: hourly, keys: 10_000, cores: 1, stride: nsStride,
			sides: keyedSides, floor: []side{clockAndKeyedLock}, goals: keyed, headline: "In process, 10,000 keys"},
		{name: "local-keys-2", work: "Two cores", policy: hourly, keys: 10_000, cores: 2, callers: 2, stride: nsStride,
			sides: keyedSides, goals: keyed},
		{name: "local-sem", work: "Acquire and release", policy: "8 concurrent", stride: nsStride, headline: "In process, semaphore",
			sides: []side{ours(inMemory(), hold(nil)), xSync(nil)}, goals: []goal{faster(xSync(nil), 1), noAllocs}},
		{name: "local-sem-keys", work: "Acquire and release", policy: "8 concurrent", keys: 10_000, stride: nsStride,
			sides: []side{ours(inMemory(), hold(nil)), xSyncMap}, goals: []goal{faster(xSyncMap, 1), noAllocs}},
		{name: "local-sem-queue", work: "Acquire, yield and release", policy: "4 concurrent", callers: 64, stride: hotStride,
			sides: []side{ours(inMemory(), hold(runtime.Gosched)), xSync(runtime.Gosched)}, goals: []goal{faster(xSync(nil), 1)}},
	}
}

func redisRows() []*row {
	bucket := []goal{faster(redisRate, 5), faster(redisRateTuned, 3), lower(p99, redisRate, 1), lower(p99, redisRateTuned, 1)}
	three := thrice(redisRateTuned)
	return []*row{
		{name: "redis-lone", work: "A lone caller", policy: daily, store: single, keys: 10_000, headline: "Redis, a lone caller",
			sides: []side{redisTry, redisRate}, floor: []side{behindGoroutine(redisRate)}, goals: []goal{faster(redisRate, 1)}, show: []*metric{sent}},
		{name: "redis-lone-1", work: "A lone caller on one core", policy: daily, store: single, keys: 10_000, cores: 1,
			sides: []side{redisTry, redisRate}},
		{name: "redis-bucket", work: "Bucket, refilled between calls", policy: fast, store: single, callers: 256, keys: 10_000,
			sides: bucketSides, goals: bucket},
		{name: "redis-bucket-live", work: "Bucket, keys stay in Redis", policy: daily, store: single, callers: 256, keys: 10_000,
			sides: []side{redisTry, redisRate, redisRateTuned, redisRateUnordered}, goals: bucket, headline: "Redis, token bucket"},
		{name: "redis-bucket-floor", work: "The same with a script that does no arithmetic", policy: daily, store: single, callers: 256, keys: 10_000,
			sides: []side{bucketCommands, redisRate, redisRateTuned}},
		{name: "redis-fixed", work: "Fixed window", policy: daily + " fixed", store: single, callers: 256, keys: 10_000,
			sides: fixedSides, floor: []side{fixedCommands}, goals: []goal{faster(ululeRedis, 4), faster(ululeTuned, 2.5)}, headline: "Redis, fixed window"},
		{name: "redis-one-key", work: "One key", policy: deep, store: single, callers: 256, stride: hotStride,
			sides: tunedSides, floor: []side{sharedPing}, goals: []goal{faster(redisRateTuned, 12)}, headline: "Redis, one key"},
		{name: "redis-three", work: "Three rules", policy: threeRedis, store: single, callers: 256, keys: 10_000,
			sides: []side{ours(onRedis(), tryWithOrg), three}, floor: []side{jointCommands}, goals: []goal{faster(three, 4)}, headline: "Redis, three rules"},
		{name: "redis-flood", work: "Denied calls on one key", policy: "100/day", store: single, callers: 256, stride: hotStride, flood: true,
			sides: tunedSides, goals: []goal{faster(redisRateTuned, 250), atMost(sentPer1000, 1)},
			show: []*metric{sentPer1000}, headline: "Redis, a flood of denied calls"},
		{name: "redis-prefetch", work: "One key, `WithPrefetch`", policy: fastLocal, store: single, callers: 256, stride: hotStride,
			sides: []side{ours(onRedis(distributed.WithPrefetch()), try), redisRateTuned}, goals: []goal{faster(redisRateTuned, 100)},
			show: []*metric{sentPer1000}, headline: "Redis, one key with prefetch"},
		{name: "redis-cluster", work: "Three-node Cluster", policy: daily, store: cluster, callers: 256, keys: 10_000,
			sides: bucketSides, floor: []side{bucketCommands}, goals: []goal{faster(redisRateTuned, 1.5)}, headline: "Redis Cluster"},
		semaphoreRow("redis-sem", "Jobs of 1 ms on 4 clients", time.Millisecond, "Redis, semaphore"),
		semaphoreRow("redis-sem-empty", "Empty jobs on 4 clients", 0, ""),
	}
}

var queueMetrics = []*metric{sent, executed, inversions, outOfOrder}

func semaphoreRow(name, work string, job time.Duration, headline string) *row {
	locks := jobs(fmt.Sprint("redislock, polled every ", duration(float64(pollEvery))), lockReplica, job)
	show, lead := queueMetrics, 3.0
	if job > 0 {
		show, lead = append([]*metric{slotsBusy}, show...), 1
	}
	return &row{name: name, work: work, policy: "8 concurrent", store: single, callers: 64, headline: headline,
		sides: []side{jobs(us, ourReplica, job), locks}, floor: []side{jobs("a counter, a list and a message alone", lineReplica, job)}, show: show,
		goals: []goal{faster(locks, lead), lower(sent, locks, 5), atMost(outOfOrder, 0)}}
}

// fleetRows is how most services run: many replicas, with few calls in flight in each.
func fleetRows() []*row {
	const n = 24
	three, two := thrice(redisRate), twice(redisRate)
	rows := []*row{
		{name: "fleet-bucket", work: "Bucket", policy: daily, callers: n, keys: 10_000, by: redisCPU, headline: "24 replicas, Redis CPU",
			sides: []side{redisTry, redisRate}, floor: []side{bucketCommands}, goals: []goal{lower(redisCPU, redisRate, 1.05)}},
		{name: "fleet-fixed", work: "Fixed window", policy: daily + " fixed", callers: n, keys: 10_000, by: redisCPU,
			sides: []side{redisTry, ululeRedis}, floor: []side{fixedCommands}, goals: []goal{lower(redisCPU, ululeRedis, 1)}},
		{name: "fleet-three", work: "Three rules", policy: threeRedis, callers: n, keys: 10_000, by: redisCPU,
			sides: []side{ours(onRedis(), tryWithOrg), three}, floor: []side{jointCommands}, goals: []goal{lower(redisCPU, three, 2)}},
		{name: "fleet-slot", work: "Take and release a slot", policy: "8 concurrent", callers: n, keys: 10_000, by: redisCPU,
			sides: []side{ours(onRedis(), hold(nil)), two}, floor: []side{slotsCommands}, goals: []goal{lower(redisCPU, two, 1)}},
		{name: "fleet-16", work: "Bucket", policy: daily, callers: 16 * n, keys: 10_000, headline: "24 replicas with 16 callers each",
			sides: tunedSides, floor: []side{bucketCommands}, goals: []goal{faster(redisRateTuned, 2)}},
		{name: "fleet-prefetch", work: "Hot keys, `WithPrefetch`", policy: fast, callers: n, keys: 20, by: redisCPU, stride: hotStride,
			length: 600 * time.Millisecond, // batches take a while to grow
			sides:  []side{ours(onRedis(distributed.WithPrefetch()), try), redisRateTuned}, goals: []goal{lower(redisCPU, redisRateTuned, 10)}},
	}
	for _, r := range rows {
		r.store, r.replicas = single, n
	}
	return rows
}

func memoryRows(scale int) []*row {
	small := []goal{atMost(keyBytes, 130)}
	return []*row{
		{name: "memory-sweep", work: "Calls while idle keys are dropped", policy: fmt.Sprintf("1/%ds", 3*scale), keys: 1_000_000, once: true,
			measure: sweep, show: []*metric{longestCall, swept, idleBytes}, sides: []side{localTry, nothingToSweep(localTry)},
			goals: []goal{atMost(longestCall, 1e6), atMost(idleBytes, 1)}},
		{name: "memory-heap", work: "Heap, with the keys' 12 bytes", policy: "100/day", keys: 1_000_000, once: true,
			measure: heapPerKey, by: keyBytes, sides: keyedSides, goals: []goal{atMost(keyBytes, 100)}},
		{name: "memory-redis-bucket", work: "Redis memory", policy: "100/day", store: single, callers: 256, keys: 100_000, once: true,
			measure: redisPerKey, by: keyBytes, sides: []side{redisTry, redisRateTuned.named("redis_rate")}, goals: small},
		{name: "memory-redis-fixed", work: "Redis memory", policy: "100/day fixed", store: single, callers: 256, keys: 100_000, once: true,
			measure: redisPerKey, by: keyBytes, sides: []side{redisTry, ululeTuned.named("ulule")}, goals: small},
	}
}

func wideLocalRows() []*row {
	waiting := []side{ours(inMemory(), wait), xTimeWait}
	return []*row{
		{name: "local-16", work: "More callers than cores", policy: hourly, callers: 16, keys: 10_000, stride: nsStride, sides: keyedSides},
		{name: "local-refilled", work: "Keys that are fresh again by their next call", policy: "5_000_000/10min", keys: 30_000, stride: nsStride,
			sides: keyedSides},
		{name: "local-million", work: "Many keys", policy: slowest, keys: 1_000_000, stride: nsStride, sides: keyedSides},
		{name: "local-new", work: "Each key is new", policy: slowest, keys: 500_000, stride: nsStride, measure: firstCalls,
			sides: keyedSides},
		{name: "local-long", work: "Keys of 1 KiB", policy: hourly, keys: 10_000, key: longKey, stride: nsStride, sides: keyedSides},
		{name: "local-sliding", work: "Sliding window, beside a fixed one", policy: hourly + " sliding", keys: 10_000, stride: nsStride,
			sides: []side{localTry, sethvargo}, goals: []goal{faster(sethvargo, 1)}},
		{name: "local-three", work: "Three rules", policy: threeLocal, keys: 10_000, stride: nsStride,
			sides: []side{ours(inMemory(), tryWithOrg), thrice(xTimeMap)}, goals: []goal{faster(thrice(xTimeMap), 1)}},
		{name: "local-using", work: "A policy for each call, by `Using`", policy: hourly, keys: 10_000, stride: nsStride,
			sides: []side{ours(inMemory(), tryUsing), sethvargo, xTimeMap}, goals: []goal{faster(sethvargo, 1)}},
		{name: "local-wait-free", work: "`Acquire` on a rate with room", policy: fastLocal, stride: nsStride, sides: waiting},
		{name: "local-wait-full", work: "`Acquire` on a saturated rate", policy: "100_000/s burst 200", callers: 64, sides: waiting},
		{name: "local-waiters-rate", work: "Waiters on a rate", policy: "100_000/s burst 200", callers: crowd,
			sides: waiting[:1]}, // with this many callers x/time/rate admits far more than its limit
		{name: "local-waiters-sem", work: "Waiters on a semaphore", policy: "4 concurrent", callers: crowd, stride: hotStride,
			sides: []side{ours(inMemory(), hold(runtime.Gosched)), xSync(runtime.Gosched)}, goals: []goal{faster(xSync(nil), 1)}},
	}
}

func wideRedisRows(scale int) []*row {
	waiting := []side{ours(onRedis(), wait), redisRateWait}
	return []*row{
		{name: "redis-16", work: "Bucket", policy: daily, store: single, callers: 16, keys: 10_000, sides: bucketSides},
		distantRow(1), distantRow(16), distantRow(256),
		{name: "redis-million", work: "Many keys", policy: slowest, store: single, callers: 256, keys: 1_000_000, once: true, sides: tunedSides},
		{name: "redis-new", work: "Each key is new", policy: slowest, store: single, callers: 256, keys: 100_000, measure: firstCalls, sides: tunedSides},
		{name: "redis-long", work: "Keys of 1 KiB", policy: daily, store: single, callers: 256, keys: 10_000, key: longKey, sides: tunedSides},
		{name: "redis-sliding", work: "Sliding window, beside a bucket", policy: "10_000/min sliding", store: single, callers: 256, keys: 10_000, sides: tunedSides},
		{name: "redis-wait-free", work: "`Acquire` on a rate with room", policy: daily, store: single, callers: 256, keys: 10_000, sides: waiting},
		{name: "redis-wait-full", work: "`Acquire` on a saturated rate", policy: "5000/s burst 20", store: single, callers: 64,
			sides: waiting, show: []*metric{sent}},
		{name: "redis-waiters-rate", work: "Waiters on a rate", policy: "20_000/s burst 200", store: single, callers: crowd, once: true,
			length: 3 * time.Second, sides: waiting[:1], show: []*metric{rateUsed, sent}},
		{name: "redis-waiters-cluster", work: "Waiters on a global rate, on a Cluster at a distance", policy: "2000/s; 1000/s burst 100 global",
			store: distantCluster, callers: 200, keys: 50, once: true, length: 3 * time.Second, sides: waiting[:1], show: []*metric{rateUsed, sent}},
		{name: "redis-waiters-sem", work: "Waiters with empty jobs on 4 clients", policy: "8 concurrent", store: single, callers: crowd, once: true,
			sides: []side{jobs(us, ourReplica, 0)}, show: queueMetrics},
		leaseRow("redis-leases", 10_000*scale, 0), leaseRow("redis-leases-keys", 10_000*scale, 10_000),
		{name: "fallback-up", work: "`WithFallback`, Redis up", policy: daily, store: single, callers: 256, keys: 10_000,
			sides: []side{ours(onRedis(distributed.WithFallback(1)), try), redisTry.named("without the option"), redisRateTuned}},
		{name: "fallback-down", work: "`WithFallback`, Redis down", policy: hourly, store: unreachable, keys: 10_000, stride: nsStride,
			sides: []side{ours(inOutage, try), localTry.named("package local")}},
	}
}

// distantRow has the goal that batching does not double a caller's latency.
func distantRow(callers int) *row {
	return &row{name: fmt.Sprint("redis-rtt-", callers), work: "A link set to add 1 ms to each round trip", policy: deep, store: distant,
		callers: callers, keys: 16 * callers, by: p50,
		sides: []side{redisTry, redisRate, ping}, goals: []goal{lower(p50, redisRate, 0.5)}}
}

func leaseRow(name string, leases, keys int) *row {
	return &row{name: name, work: "Acquire and release beside " + grouped(leases) + " held leases", policy: "1_000_000 concurrent",
		store: single, callers: 64, keys: keys, once: true, show: []*metric{lostLeases}, goals: []goal{atMost(lostLeases, 0)},
		sides: []side{ours(onRedis(), holdBeside(leases)), ours(onRedis(), hold(nil)).named("with none held")}}
}
