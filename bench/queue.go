package main

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bsm/redislock"
	"github.com/redis/go-redis/v9"
)

const (
	replicas  = 4
	pollEvery = 10 * time.Millisecond

	// In a line-up, callers come far enough apart for their order to be beyond doubt.
	lineUpCallers = 32
	lineUpGap     = 5 * time.Millisecond
)

var errOverLimit = errors.New("more jobs ran at once than the limit")

// A replica waits for one of the fleet's slots.
type replica func(context.Context) (release func(), err error)

func ourReplica(r *run) replica {
	l := onRedis()(r)
	return func(ctx context.Context) (func(), error) {
		p, err := l.Acquire(ctx, "", 1)
		return p.Release, err
	}
}

// lockReplica has a lock for each slot. It tries them all, from a random one on,
// and sleeps if all are taken.
func lockReplica(r *run) replica {
	locks := redislock.New(r.client(min(r.callers, maxPool) / replicas))
	slots := int(r.rules[0].Limit)
	return func(ctx context.Context) (func(), error) {
		for first := rand.IntN(slots); ; time.Sleep(pollEvery) {
			for i := range slots {
				lock, err := locks.Obtain(ctx, "slot:"+strconv.Itoa((first+i)%slots), 10*time.Second, nil)
				if !errors.Is(err, redislock.ErrNotObtained) {
					return func() { check(lock.Release(ctx)) }, err
				}
			}
		}
	}
}

var (
	joinLine = redis.NewScript(`
if redis.call('INCR', KEYS[1]) <= ARGV[1] + 0 then return 1 end
redis.call('RPUSH', KEYS[2], ARGV[2])
return 0`)
	leaveLine = redis.NewScript(`
redis.call('DECR', KEYS[1])
local first = redis.call('LPOP', KEYS[2])
if first then redis.call('PUBLISH', string.match(first, '%S+'), first) end
return 0`)
)

// lineReplica is a floor: the least that serves waiters in order. It has a counter, a list and
// a message for each grant. It has no leases, so a caller that dies or leaves takes a slot with it.
func lineReplica(r *run) replica {
	var (
		waiters sync.Map
		last    atomic.Int64
	)
	name, keys, client := strconv.FormatUint(rand.Uint64(), 36), []string{"count", "line"}, r.client(min(r.callers, maxPool)/replicas)
	must(joinLine.Load(ctx, client).Result())
	must(leaveLine.Load(ctx, client).Result())
	grants := r.client(0).Subscribe(ctx, name)
	must(grants.Receive(ctx))
	r.closes(grants)
	go func() {
		for m, err := grants.ReceiveMessage(ctx); err == nil; m, err = grants.ReceiveMessage(ctx) {
			if granted, ok := waiters.Load(m.Payload); ok {
				close(granted.(chan struct{}))
			}
		}
	}()
	return func(context.Context) (func(), error) {
		id, granted := name+" "+strconv.FormatInt(last.Add(1), 10), make(chan struct{})
		waiters.Store(id, granted)
		defer waiters.Delete(id)
		free, err := joinLine.EvalSha(ctx, client, keys, r.rules[0].Limit, id).Bool()
		if err == nil && !free {
			<-granted
		}
		return func() { check(leaveLine.EvalSha(ctx, client, keys).Err()) }, err
	}
}

// A turn is when a job asked for its slot and when it got it.
type turn struct{ asked, granted time.Duration }

// jobs spreads jobs of that length over the replicas, and notes their order.
func jobs(name string, open func(*run) replica, length time.Duration) side {
	return side{name, func(r *run) call {
		var (
			fleet         [replicas]replica
			next, running atomic.Int64
			worked        atomic.Int64 // by all the jobs: a sleep can take a millisecond longer than asked
			mu            sync.Mutex
			turns         []turn
		)
		for i := range fleet {
			fleet[i] = open(r)
		}
		r.after(func() {
			r.sample[slotsBusy] = r.sample[speed] * float64(worked.Load()) / float64(len(turns)) / 1e9 / float64(r.rules[0].Limit)
			r.sample[inversions] = float64(inverted(turns)) / float64(len(turns))
			r.sample[outOfOrder] = float64(inverted(lineUp(fleet, r.rules[0].Limit))) / (lineUpCallers * (lineUpCallers - 1) / 2)
		})
		return func(c *caller, _ string) error {
			asked := clock()
			release, err := fleet[next.Add(1)%replicas](c.ctx)
			if err != nil {
				return err
			}
			defer release()
			granted := clock()
			defer running.Add(-1)
			if running.Add(1) > r.rules[0].Limit {
				return errOverLimit
			}
			mu.Lock()
			turns = append(turns, turn{asked, granted})
			mu.Unlock()
			time.Sleep(length)
			worked.Add(int64(clock() - granted))
			return nil
		}
	}}
}

// lineUp takes every slot, has callers queue one by one, and then frees a single
// slot for them. Under load, calls also pass each other on the way to Redis and
// back; here any disorder is the limiter's.
func lineUp(fleet [replicas]replica, slots int64) []turn {
	for range slots - 1 {
		release := must(fleet[0](ctx))
		defer release()
	}
	open := must(fleet[0](ctx))
	turns := make([]turn, lineUpCallers)
	var served sync.WaitGroup
	for i := range turns {
		started := make(chan struct{})
		served.Go(func() {
			close(started)
			asked := clock()
			release := must(fleet[i%replicas](ctx))
			turns[i] = turn{asked, clock()}
			release()
		})
		<-started
		time.Sleep(lineUpGap)
	}
	open()
	served.Wait()
	return turns
}

// inverted counts the pairs that were granted in the opposite order to their asking.
func inverted(turns []turn) (pairs int) {
	slices.SortFunc(turns, func(a, b turn) int { return cmp.Compare(a.asked, b.asked) })
	var grants []time.Duration
	for _, t := range turns {
		at, _ := slices.BinarySearch(grants, t.granted+1)
		pairs += len(grants) - at
		grants = slices.Insert(grants, at, t.granted)
	}
	return pairs
}
