package main

import (
	"context"
	"hash/maphash"
	"math/bits"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/scripts"
)

// bucketFloor makes the bucket script's commands and reply from a constant value.
const bucketFloor = `
local call, count, value = redis.call, #KEYS / 2, '1 0 665172898c000 1 83d600'
local reply = {call('TIME')[1] * 1e6}
call(count > 1 and 'MGET' or 'GET', unpack(KEYS, 1, count))
call('EXISTS', unpack(KEYS, count + 1))
for r = 2, #ARGV, 6 do
  for i = ARGV[r] + 0, ARGV[r + 1] + 0 do
    call('PSETEX', KEYS[i], '90000', value)
    reply[#reply + 1] = value
  end
end
return reply`

// jointFloor is bucketFloor for calls under several buckets.
const jointFloor = `
local call, count, value = redis.call, ARGV[4] + 0, '1 0 665172898c000 1 83d600'
local reply = {call('TIME')[1] * 1e6, {}}
call('MGET', unpack(KEYS, 1, count))
call('EXISTS', unpack(KEYS, count + 1))
for i = 1, count do
  call('PSETEX', KEYS[i], '90000', value)
  reply[i + 2] = value
end
return reply`

// fixedFloor is bucketFloor for the fixed window's script.
const fixedFloor = `
local call, count = redis.call, #KEYS / 2
local reply = {call('TIME')[1] * 1e6}
call('EXISTS', unpack(KEYS, count + 1))
for r = 3, #ARGV, 7 do
  for i = ARGV[r] + 0, ARGV[r + 1] + 0 do
    call('PTTL', KEYS[i])
    reply[#reply + 1] = call('INCRBY', KEYS[i], '1')
    reply[#reply + 1] = reply[1] + 6e7
  end
end
return reply`

// slotsFloor is bucketFloor for taking and releasing a semaphore's only lease.
const slotsFloor = `
local call = redis.call
local reply = {call('TIME')[1] * 1e6, '', ''}
for i = 1, ARGV[4] + 0 do
  local key, lease = KEYS[ARGV[5 * i] + 0], ARGV[5 * i + 2]
  call('EXISTS', KEYS[ARGV[5 * i + 1] + 0])
  if ARGV[5 * i + 4] == '0' then
    call('ZREM', key, lease)
    call('ZADD', key, 'INCR', '1', 'used')
    call('UNLINK', key)
    reply[i + 3] = {1}
  else
    call('GET', KEYS[1])
    call('ZRANGE', key, '0', '3', 'WITHSCORES')
    call('ZADD', key, '1799083837910000', lease, '-1', 'used', '-1799083827990066', 'seen', '-1799083837910000', 'last')
    call('PEXPIRE', key, '10000')
    reply[i + 3] = {1, 0, 0, 1, 0}
  end
end
return reply`

var (
	bucketCommands = commandsAlone(scripts.Bucket(), bucketFloor, try)
	jointCommands  = commandsAlone(scripts.Joint(), jointFloor, tryWithOrg)
	fixedCommands  = commandsAlone(scripts.Fixed(), fixedFloor, try)
	slotsCommands  = commandsAlone(scripts.Slots(), slotsFloor, hold(nil))
)

// commandsAlone is our limiter with a floor, which admits everything, in place of a script.
// No tuning of the real script's arithmetic could be faster.
func commandsAlone(script, floor string, use func(*run, limiter.Limiter) call) side {
	return side{"limiter's commands alone", func(r *run) call {
		client := r.client(0)
		client.AddHook(swapScript{redis.NewScript(script).Hash(), must(client.ScriptLoad(ctx, floor).Result())})
		l := must(distributed.New(client, "api", r.parsed))
		r.closes(l)
		return use(r, l)
	}}
}

// clockAlone reads the monotonic clock, which any exact rate limit must.
var clockAlone = side{"reading the clock alone", func(*run) call {
	return func(c *caller, _ string) error {
		clock()
		return c.ctx.Err()
	}
}}

// clockAndLock also takes the lock that guards a limit's state.
var clockAndLock = side{"the clock and a mutex alone", func(*run) call {
	var (
		mu   sync.Mutex
		last time.Duration
	)
	return func(c *caller, _ string) error {
		now := clock()
		mu.Lock()
		last = max(last, now)
		mu.Unlock()
		return c.ctx.Err()
	}
}}

// clockAndKeyedLock takes the lock in a cache line of the key's own, which it finds by a hash
// alone: it stores no key, and lets keys collide.
var clockAndKeyedLock = side{"the clock, a hash and a mutex alone", func(r *run) call {
	seed, cells := maphash.MakeSeed(), make([]struct {
		mu   sync.Mutex
		last time.Duration
		_    [48]byte
	}, 1<<bits.Len(uint(r.keys)))
	return func(c *caller, key string) error {
		now := clock()
		cell := &cells[maphash.String(seed, key)&uint64(len(cells)-1)]
		cell.mu.Lock()
		cell.last = max(cell.last, now)
		cell.mu.Unlock()
		return c.ctx.Err()
	}
}}

// requestAndHeaders does what a middleware must if its handler is to find the permit in the
// request's context, and its client the three headers. It has no limiter and no key.
var requestAndHeaders = handler("the request's copy and the headers alone", func(*run) middleware {
	type permitKey struct{}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h, values := w.Header(), []string{"1000000", "999999", strconv.FormatInt(time.Now().Unix(), 10)}
			h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[:1], values[1:2], values[2:]
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), permitKey{}, h)))
		})
	}
})

// requestAndCount adds the least that a limit by address takes: the address, the clock, and a lock
// that is found as in clockAndKeyedLock. Its headers tell of the count.
var requestAndCount = handler("the same with the address, the clock, a hash and a mutex", func(r *run) middleware {
	type permitKey struct{}
	seed, cells := maphash.MakeSeed(), make([]struct {
		mu   sync.Mutex
		used int64
		_    [48]byte
	}, 1<<bits.Len(uint(r.keys)))
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			cell := &cells[maphash.Comparable(seed, must(netip.ParseAddrPort(r.RemoteAddr)).Addr().As4())&uint64(len(cells)-1)]
			now := time.Now()
			cell.mu.Lock()
			cell.used++
			left := 1_000_000 - cell.used
			cell.mu.Unlock()
			var room [40]byte
			digits := strconv.AppendInt(room[:0], left, 10)
			text := string(strconv.AppendInt(digits, now.Unix(), 10))
			h, values := w.Header(), []string{"1000000", text[:len(digits)], text[len(digits):]}
			h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[:1], values[1:2], values[2:]
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), permitKey{}, h)))
		})
	}
})

// sharedPing has all who call during one round trip wait for the next, which is a PING.
var sharedPing = side{"callers sharing a PING", func(r *run) call {
	var mu sync.Mutex
	client, next, work := r.client(0), make(chan struct{}), make(chan struct{}, 1)
	var sender sync.WaitGroup
	r.after(func() { close(work); sender.Wait() })
	sender.Go(func() {
		for range work {
			mu.Lock()
			done := next
			next = make(chan struct{})
			mu.Unlock()
			_ = client.Ping(ctx) // only its time matters
			close(done)
		}
	})
	return func(c *caller, _ string) error {
		mu.Lock()
		done := next
		mu.Unlock()
		select {
		case work <- struct{}{}:
		default:
		}
		select {
		case <-done:
		case <-c.ctx.Done():
		}
		return c.ctx.Err()
	}
}}

// behindGoroutine has another goroutine make each call of s, for one caller. With a default
// client, only that lets a caller leave when its context ends.
func behindGoroutine(s side) side {
	return side{s.name + " behind a goroutine", func(r *run) call {
		inner, keys, answers := s.open(r), make(chan string, 1), make(chan error, 1)
		r.after(func() { close(keys) })
		go func() {
			for key := range keys {
				answers <- inner(anyone, key)
			}
		}()
		return func(c *caller, key string) error {
			keys <- key
			select {
			case err := <-answers:
				return err
			case <-c.ctx.Done():
				return c.ctx.Err()
			}
		}
	}}
}

// swapScript is a hook that calls one script in place of another.
type swapScript struct{ from, to string }

func (s swapScript) swap(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if args := cmd.Args(); len(args) > 1 && args[1] == s.from {
			args[1] = s.to
		}
	}
}

func (swapScript) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s swapScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		s.swap(cmd)
		return next(ctx, cmd)
	}
}

func (s swapScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		s.swap(cmds...)
		return next(ctx, cmds)
	}
}
