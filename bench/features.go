package main

import (
	"hash/crc32"
	"runtime"
	"strconv"
	"time"

	"github.com/limiter/limiter"
)

// featureRows has each feature beside the same call without it, on both back ends.
func featureRows() (rows []*row) {
	const (
		without = "without it"
		slots   = "64 concurrent; 4 concurrent global"
	)
	for _, where := range []struct {
		name            string
		store           store
		open            backend
		callers, stride int
	}{{"local", inProcess, inMemory(), 1, nsStride}, {"redis", single, onRedis(), 256, 1}} {
		plain, queued := ours(where.open, try).named(without), ours(where.open, hold(runtime.Gosched))
		deciding := []*row{
			{name: "calendar", work: "A monthly quota in a time zone, beside a fixed window", policy: "1_000_000/month in Europe/Berlin",
				sides: []side{ours(where.open, try), under(hourly+" fixed", plain)}},
			{name: "anchor", work: "A monthly quota with an anchor for each key, beside a fixed window", policy: "1_000_000/month",
				sides: []side{ours(where.open, tryAnchored), under(hourly+" fixed", plain)}},
			{name: "partial", work: "`AtLeast`", policy: hourly, sides: []side{ours(where.open, tryPart), plain}},
			{name: "overrides", work: "10,000 overrides on other keys", policy: hourly,
				sides: []side{ours(where.open, tryBeside(10_000)), plain}, goals: []goal{faster(plain, 0.95)}},
		}
		for _, r := range deciding {
			r.callers, r.keys, r.stride = where.callers, 10_000, where.stride
		}
		waiting := []*row{
			{name: "priority", work: "Waiters at three priorities", policy: "4 concurrent",
				sides: []side{ours(where.open, holdByPriority), queued.named(without)}},
			{name: "fair", work: "Waiters whose keys take turns", policy: slots + " fair", keys: 16,
				sides: []side{queued, under(slots, queued).named(without)}},
		}
		for _, r := range waiting {
			r.callers, r.stride = 64, min(where.stride, hotStride)
		}
		for _, r := range append(deciding, waiting...) {
			r.name, r.store = where.name+"-"+r.name, where.store
			rows = append(rows, r)
		}
	}
	return rows
}

// under is s with another policy than the row's.
func under(policy string, s side) side {
	return side{s.name, func(r *run) call {
		r.parsed = must(limiter.ParsePolicy(policy))
		return s.open(r)
	}}
}

func tryAnchored(_ *run, l limiter.Limiter) call {
	return func(c *caller, key string) error {
		subscribed := time.Unix(int64(crc32.ChecksumIEEE([]byte(key))/4), 0).UTC()
		_, err := l.TryAcquire(c.ctx, key, 1, limiter.Anchor(subscribed))
		return err
	}
}

func tryPart(_ *run, l limiter.Limiter) call {
	return func(c *caller, key string) error {
		_, err := l.TryAcquire(c.ctx, key, 10, limiter.AtLeast(1))
		return err
	}
}

// tryBeside is try with n overrides on keys that are never called.
func tryBeside(n int) func(*run, limiter.Limiter) call {
	return func(r *run, l limiter.Limiter) call {
		keys, raised := make([]string, n), must(limiter.ParsePolicy("2_000_000/h"))
		for i := range keys {
			keys[i] = "other:" + strconv.Itoa(i)
		}
		operators := *r
		operators.callers = min(r.callers, 64) // each override is a script of its own, and thousands at once time out
		r.sample[wrong] += float64(operators.drive(func(c *caller, key string) error {
			return l.(limiter.Operator).On(limiter.Key(key)).Override(c.ctx, raised, time.Hour)
		}, keys, 0).wrong.Load())
		return try(r, l)
	}
}

func holdByPriority(_ *run, l limiter.Limiter) call {
	return func(c *caller, key string) error {
		p, err := l.Acquire(c.ctx, key, 1, limiter.Priority(c.number%3))
		runtime.Gosched()
		p.Release()
		return err
	}
}
