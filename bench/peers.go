package main

import (
	"cmp"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/sethvargo/go-limiter/memorystore"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/limiter/limiter"
)

func newXTime(rule limiter.Claim) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(rule.Limit)/rule.Window.Seconds()), int(rule.Burst))
}

var (
	xTime = side{"x/time/rate", func(r *run) call {
		l := newXTime(r.rules[0])
		return func(*caller, string) error { return verdict(l.Allow()) }
	}}
	xTimeWait = side{"x/time/rate", func(r *run) call {
		l := newXTime(r.rules[0])
		return func(c *caller, _ string) error { return l.Wait(c.ctx) }
	}}
	xTimeMap = side{"x/time/rate in a sync.Map", func(r *run) call {
		var m sync.Map
		rule := r.rules[0]
		return func(_ *caller, key string) error {
			l, ok := m.Load(key)
			if !ok {
				l, _ = m.LoadOrStore(key, newXTime(rule))
			}
			return verdict(l.(*rate.Limiter).Allow())
		}
	}}
	failsafe = side{"failsafe-go", func(r *run) call {
		l := ratelimiter.NewBursty[any](uint(r.rules[0].Limit), r.rules[0].Window)
		return func(*caller, string) error { return verdict(l.TryAcquirePermit()) }
	}}
	sethvargo = side{"sethvargo", func(r *run) call {
		s := must(memorystore.New(&memorystore.Config{Tokens: uint64(r.rules[0].Limit), Interval: r.rules[0].Window}))
		r.after(func() { check(s.Close(ctx)) })
		return func(c *caller, key string) error {
			_, _, _, ok, err := s.Take(c.ctx, key)
			if err != nil {
				return err
			}
			return verdict(ok)
		}
	}}
	xSyncMap = side{"x/sync in a sync.Map", func(r *run) call {
		var m sync.Map
		return func(c *caller, key string) error {
			v, ok := m.Load(key)
			if !ok {
				v, _ = m.LoadOrStore(key, semaphore.NewWeighted(r.rules[0].Limit))
			}
			s := v.(*semaphore.Weighted)
			err := s.Acquire(c.ctx, 1)
			s.Release(1)
			return err
		}
	}}

	redisRate      = side{"redis_rate", func(r *run) call { return allow(r, r.pooled(), false) }}
	redisRateTuned = side{"redis_rate, tuned", func(r *run) call { return allow(r, r.tuned(), false) }}
	redisRateWait  = side{"redis_rate, tuned, sleeping on denial", func(r *run) call { return allow(r, r.tuned(), true) }}
	ululeRedis     = side{"ulule", func(r *run) call { return increment(r, r.pooled()) }}
	ululeTuned     = side{"ulule, tuned", func(r *run) call { return increment(r, r.tuned()) }}
	ping           = side{"a bare PING", func(r *run) call {
		client := r.pooled()
		return func(c *caller, _ string) error { return client.Ping(c.ctx).Err() }
	}}
)

func xSync(job func()) side {
	return side{"x/sync", func(r *run) call {
		s := semaphore.NewWeighted(r.rules[0].Limit)
		return func(c *caller, _ string) error {
			err := s.Acquire(c.ctx, 1)
			if job != nil {
				job()
			}
			s.Release(1)
			return err
		}
	}}
}

// thrice asks s once for each rule of a policy by key, by organisation and global.
func thrice(s side) side {
	return side{"three calls of " + s.name, func(r *run) call {
		rules := r.rules
		open := func(i int) call {
			r.rules = rules[i:]
			return s.open(r)
		}
		global, byOrg, byKey := open(2), open(1), open(0)
		return func(c *caller, key string) error {
			if err := byKey(c, key); err != nil {
				return err
			}
			if err := byOrg(c, orgOf(key)); err != nil {
				return err
			}
			return global(c, "")
		}
	}}
}

// twice asks s two times, as taking and releasing a slot would.
func twice(s side) side {
	return side{"two calls of " + s.name, func(r *run) call {
		r.rules = claimsOf(must(limiter.ParsePolicy(daily)))
		once := s.open(r)
		return func(c *caller, key string) error { return cmp.Or(once(c, key), once(c, key)) }
	}}
}

// maxPool keeps the connections within what a default Redis and the system allow.
const maxPool = 1024

// pooled returns the run's client for peers, which has a connection for each caller.
func (r *run) pooled() redis.UniversalClient {
	if r.peerClient == nil {
		r.peerClient = r.client(min(r.callers, maxPool) / r.replicas)
	}
	return r.peerClient
}

// tuned is pooled with go-redis's automatic pipelining.
func (r *run) tuned() redis.UniversalClient { return must(r.pooled().AutoPipeline()) }

// redisRateUnordered has several batches under way at once, which is faster than the defaults.
var redisRateUnordered = side{"redis_rate, tuned to 3 unordered batches of 64", func(r *run) call {
	options := &redis.AutoPipelineOptions{MaxConcurrentBatches: 3, Unordered: true, MaxBatchSize: 64}
	return allow(r, must(r.pooled().(*redis.Client).AutoPipelineWithOptions(options)), false)
}}

func allow(r *run, client redis.UniversalClient, retry bool) call {
	l, rule := redis_rate.NewLimiter(client), r.rules[0]
	limit := redis_rate.Limit{Rate: int(rule.Limit), Burst: int(rule.Burst), Period: rule.Window}
	if rule.Algorithm != "bucket" {
		limit.Burst = limit.Rate
	}
	return func(c *caller, key string) error {
		for {
			res, err := l.Allow(c.ctx, key, limit)
			if err != nil {
				return err
			}
			if res.Allowed > 0 || !retry {
				return verdict(res.Allowed > 0)
			}
			time.Sleep(res.RetryAfter)
		}
	}
}

func ululeRate(r *run) ulule.Rate {
	return ulule.Rate{Limit: r.rules[0].Limit, Period: r.rules[0].Window}
}

func increment(r *run, client redis.UniversalClient) call {
	l := ulule.New(must(ululeredis.NewStore(client)), ululeRate(r))
	return func(c *caller, key string) error {
		res, err := l.Get(c.ctx, key)
		if err != nil {
			return err
		}
		return verdict(!res.Reached)
	}
}
