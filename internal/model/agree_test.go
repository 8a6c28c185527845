package model_test

import (
	"context"
	_ "embed"
	"flag"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/limitertest"
	"github.com/limiter/limiter/local"
	"github.com/limiter/limiter/scripts"
)

// TestMain fixes the seed, and keeps the run short. The flags -rapid.seed and -rapid.checks explore further.
func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // miniredis makes a new Lua state for every script, and little of it lives
	checks := "8"
	if slices.Contains(os.Args, "-test.short=true") {
		checks = "2"
	}
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": checks, "rapid.nofailfile": "true", "test.parallel": "3"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// agrees checks that the limiters which open makes answer like the model.
func agrees(t *testing.T, open opener) {
	t.Run("deciding", func(t *testing.T) { agreesOn(t, drawTimeline, open) })
	t.Run("waiting", func(t *testing.T) { agreesOn(t, drawQueueing, open) })
}

type opener func(*testing.T, limiter.Policy) (limiter.Managed, error)

func agreesOn(t *testing.T, draw func(*rapid.T) timeline, open opener) {
	rapid.Check(t, func(rt *rapid.T) {
		tl := draw(rt)
		want, got := playBoth(t, tl, open)
		if !slices.Equal(want, got) { // rapid shows nothing of a failure that depends on a race
			t.Logf("want %q\ngot %q\nfor %s %+v", want, got, tl.Policy, tl.Steps)
		}
		require.Equal(rt, want, got, "%s\n%+v", tl.Policy, tl.Steps)
	})
}

// playBoth returns the answers of the model and of a back end.
func playBoth(t *testing.T, tl timeline, open opener) (want, got []string) {
	synctest.Test(t, func(*testing.T) { want = play(tl, newModel(tl.Policy)) })
	synctest.Test(t, func(t *testing.T) {
		l, err := open(t, tl.Policy)
		require.NoError(t, err)
		defer l.Close()
		got = play(tl, backEnd{t, l})
	})
	return want, got
}

func TestGoAgreesWithTheModel(t *testing.T) {
	agrees(t, func(_ *testing.T, p limiter.Policy) (limiter.Managed, error) { return local.New(p) })
}

func TestLuaOnMiniredisAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	agrees(t, func(t *testing.T, p limiter.Policy) (limiter.Managed, error) {
		return distributed.New(limitertest.Redis(t), "model", p)
	})
}

func TestLuaOnRedisAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	agrees(t, onRedis(t, false))
}

// On Cluster, a call under rules of several scopes takes a script for each, side by side. So
// there are no waiters here, who can come to a wider queue in another order than the model's.
// Nor are there pauses: a paused call's other scripts store a new rate, as any denial does.
func TestLuaAcrossSlotsAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	draw := func(rt *rapid.T) timeline {
		tl := drawTimeline(rt)
		tl.Steps = slices.DeleteFunc(tl.Steps, func(s step) bool { return s.Do == "pause" })
		return tl
	}
	agreesOn(t, draw, onRedis(t, true))
}

// oneNode is a client that the limiter takes for a cluster's.
type oneNode struct{ deaf }

func (c oneNode) MasterForKey(context.Context, string) (*redis.Client, error) { return c.Client, nil }
func (oneNode) ReloadState(context.Context)                                   {}

// onRedis starts a server, and opens limiters on it that run on the bubble's clock.
func onRedis(t *testing.T, asCluster bool) opener {
	addr := redistest.NewServer(t).Addr()
	return func(t *testing.T, p limiter.Policy) (limiter.Managed, error) {
		client := redis.NewClient(&redis.Options{Addr: addr, ConnMaxIdleTime: -1})
		t.Cleanup(func() { require.NoError(t, client.Close()) })
		require.NoError(t, client.FlushAll(t.Context()).Err())
		hook := clockHook{client: client, patched: map[any]string{}}
		for _, source := range scripts.All() {
			sha, err := client.ScriptLoad(t.Context(), clockPrelude+source).Result()
			require.NoError(t, err)
			hook.patched[redis.NewScript(source).Hash()] = sha
		}
		client.AddHook(hook)
		single := deaf{client, limitertest.Redis(t)}
		if asCluster {
			return distributed.New(oneNode{single}, "model", p)
		}
		return distributed.New(single, "model", p)
	}
}

// deaf is a client that subscribes elsewhere, since a goroutine that listens on a socket
// would keep the bubble's clock from moving. One replica hears all that it needs in replies.
type deaf struct {
	*redis.Client
	elsewhere *redis.Client
}

func (d deaf) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	return d.elsewhere.Subscribe(ctx, channels...)
}

// Dragonfly runs Lua 5.4, where integers and floats differ, and sends a float as one.
func TestLua54AgreesWithTheModel(t *testing.T) {
	t.Parallel()
	lua := startLua54(t)
	agrees(t, func(t *testing.T, p limiter.Policy) (limiter.Managed, error) {
		client := limitertest.Redis(t)
		client.AddHook(lua)
		return distributed.New(client, "model", p)
	})
}

//go:embed clock.lua
var clockPrelude string

// clockHook has a real server run the scripts on the bubble's clock. That clock
// stands still while a goroutine waits on a socket.
type clockHook struct {
	client  *redis.Client
	patched map[any]string
}

func (h clockHook) patch(ctx context.Context, cmds ...redis.Cmder) (err error) {
	for _, cmd := range cmds {
		if cmd.Name() == "evalsha" {
			cmd.Args()[1] = h.patched[cmd.Args()[1]]
			err = h.client.Set(ctx, "now", time.Now().UnixMicro(), 0).Err()
		}
	}
	return err
}

func (clockHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h clockHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h.patch(ctx, cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func (h clockHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := h.patch(ctx, cmds...); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

type backEnd struct {
	t *testing.T
	limiter.Managed
}

// try first leaves out the arguments, so that a plain policy takes the fast paths.
func (b backEnd) try(c call) (limiter.Grant, error) {
	if c.Using == nil && c.Least == 0 && c.Priority == 0 {
		if p, err := b.TryAcquire(b.t.Context(), c.Key, c.N); err == nil || p.Status().Denied {
			return p, err
		}
	}
	return b.TryAcquire(b.t.Context(), c.Key, c.N, c.args()...)
}

func (b backEnd) join(c call) *waiter {
	ctx, cancel := context.WithCancel(b.t.Context())
	w := &waiter{giveUp: cancel}
	go func() {
		p, err := b.Acquire(ctx, c.Key, c.N, c.args()...)
		w.result.Store(&result{p, err, time.Now()})
	}()
	return w
}

func (b backEnd) rest(d time.Duration) {
	synctest.Sleep(d)
}

func (b backEnd) peek(c call) []limiter.Status {
	statuses, err := b.Peek(b.t.Context(), c.Key, c.args()...)
	require.NoError(b.t, err)
	return statuses
}

func (b backEnd) reset(c call) { require.NoError(b.t, b.Reset(b.t.Context(), c.Key, c.args()...)) }

func (b backEnd) pause(key string, d time.Duration) {
	require.NoError(b.t, b.Pause(b.t.Context(), key, d))
}

func (b backEnd) setPolicy(p limiter.Policy) { require.NoError(b.t, b.SetPolicy(p)) }
