package faults

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/limitertest"
)

// These tests use stand-ins for what the docs of managed services and proxies say they do.

// proxy is a client hook that stands for a proxy in front of shards.
type proxy struct{ shards *redis.ClusterClient }

func (proxy) DialHook(next redis.DialHook) redis.DialHook { return next }

func (p proxy) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" || cmd.Name() == "client" {
			return next(ctx, cmd)
		}
		return p.shards.Process(ctx, cmd)
	}
}

func (p proxy) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			_ = p.shards.Process(ctx, cmd) // the command has the error
		}
		return nil
	}
}

// behindOneAddress has the two ways for a client to see shards behind one address.
var behindOneAddress = map[string]func(*testing.T, *redistest.Cluster) redis.UniversalClient{
	"as one server": func(t *testing.T, c *redistest.Cluster) redis.UniversalClient {
		client := connect(t, &redis.Options{Addr: c.Addrs()[0]})
		client.AddHook(proxy{c.Client()})
		return client
	},
	"as a cluster of one node": func(t *testing.T, c *redistest.Cluster) redis.UniversalClient {
		shards := c.Client()
		client := redis.NewClusterClient(&redis.ClusterOptions{
			ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
				return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: c.Addrs()[0]}}}}, nil
			},
		})
		client.AddHook(proxy{shards})
		client.OnNewNode(func(node *redis.Client) { node.AddHook(proxy{shards}) })
		t.Cleanup(func() { client.Close() })
		return client
	},
}

func TestShardsBehindOneAddress(t *testing.T) {
	t.Parallel()
	for seen, connect := range behindOneAddress {
		t.Run(seen, func(t *testing.T) {
			t.Parallel()
			c := redistest.NewCluster(t)
			r := open(t, connect(t, c), "1 concurrent")
			for i := range 30 {
				r.take(t, fmt.Sprint("k", i), 1).Release()
			}
			exercise(t, func() redis.UniversalClient { return connect(t, c) })
		})
	}
}

// Such a proxy may take the last braces in a key for its hash tag.
func TestAProxyIsGivenNoKeyWithASecondTag(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	for _, policy := range []string{"3/day", "3/day fixed", "3/day sliding; 9/day by org", "3 concurrent"} {
		r := open(t, behindOneAddress["as one server"](t, c), policy)
		for _, key := range []string{"/users/{id}", "/users/%7Bid%7D", "}{"} {
			r.take(t, key, 3, limiter.Scope("org", "{acme}"))
			require.ErrorIs(t, r.try(t, key, 1, limiter.Scope("org", "{acme}")), limiter.ErrLimited)
		}
	}
	for _, node := range c.Nodes {
		for _, k := range keysWith(t, node.Client(), "") {
			assert.Equal(t, 2, strings.Count(k, "{")+strings.Count(k, "}"), k)
		}
	}
}

func TestAServerThatForbidsInfoInScripts(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, user("app", aclRequired, aclPubSub, "-info"))
	exercise(t, func() redis.UniversalClient { return login(t, s, "app") })
	s = redistest.NewServer(t, user("app", aclRequired, aclPubSub, "-info"))
	survive(t, func() redis.UniversalClient { return login(t, s, "app") }, lease, func() { require.NoError(t, s.Restart()) })
}

func TestAProxysOwnOutageErrorsAreAnOutage(t *testing.T) {
	t.Parallel()
	for _, reply := range []string{
		"no upstream host", "upstream failure", "upstream protocol error", // Envoy
		"ERR Connection refused", "ERR Connection timed out", "ERR Broken pipe", "ERR Host is down", // twemproxy
		"ERR backend conn failure, EOF", // Codis
	} {
		t.Run(reply, func(t *testing.T) {
			t.Parallel()
			client, server := limitertest.Miniredis(t)
			r := open(t, client, "100/day", withFallback)
			r.take(t, key, 1)
			server.SetError(reply)
			assert.True(t, r.take(t, key, 1).Degraded())
			r.awaitOutage(t)
			server.SetError("")
			r.awaitRecovery(t)
		})
	}
}

// syncBuffer is a log that a test can read while it is written.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), text)
}

func TestEvictionIsNamed(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, "maxmemory 3mb", "maxmemory-policy volatile-lru")
	var (
		log     syncBuffer
		evicted = make(chan struct{})
		once    sync.Once
	)
	r := open(t, s.Client(), "5 concurrent", withFallback, distributed.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
		distributed.WithObserver(func(e limiter.Event) {
			if e.Kind == limiter.EventEviction && e.N > 0 {
				once.Do(func() { close(evicted) })
			}
		}))
	r.take(t, key, 1).Release()
	time.Sleep(time.Second)
	cache, filled := s.Client(), 0
	eventually(t, "the log names eviction", func() bool {
		for range 10 {
			filled++
			cache.Set(t.Context(), fmt.Sprint("page", filled), make([]byte, 20_000), time.Hour)
		}
		return log.has("Redis is evicting keys")
	})
	<-evicted
	assert.True(t, log.has("maxmemory-policy noeviction"))
	if err := r.try(t, key, 1); err != nil {
		assert.ErrorContains(t, err, "evicted")
	}
}

// Each of these once passed for a loss of data, and had an empty semaphore deny calls.
func TestWhatLosesNoDataStartsNoHold(t *testing.T) {
	t.Parallel()
	requireNoHold := func(t *testing.T, client redis.UniversalClient, faults ...func()) {
		r := open(t, client, "1 concurrent")
		for _, fault := range append([]func(){func() {}}, faults...) {
			fault()
			time.Sleep(200 * time.Millisecond)
			for i := range 30 {
				r.take(t, fmt.Sprint("k", i), 1).Release()
			}
		}
	}
	t.Run("on Cluster", func(t *testing.T) {
		t.Parallel()
		c := redistest.NewCluster(t, user("app", aclRequired))
		onEach := func(do func(*redistest.Server)) func() {
			return func() {
				for _, node := range c.Nodes {
					do(node)
				}
			}
		}
		onEach(func(s *redistest.Server) { require.NoError(t, s.Client().FlushAll(t.Context()).Err()) })()
		requireNoHold(t, c.Client(),
			onEach(func(s *redistest.Server) { require.Error(t, login(t, s, "app").FlushAll(t.Context()).Err()) }),
			onEach(func(s *redistest.Server) { require.NoError(t, s.Client().ConfigResetStat(t.Context()).Err()) }))
	})
	t.Run("on Sentinel, routed by latency", func(t *testing.T) {
		t.Parallel()
		s := redistest.NewSentinel(t)
		client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{s.Addr()}, MasterName: redistest.MasterName, RouteByLatency: true})
		t.Cleanup(func() { client.Close() })
		requireNoHold(t, client, func() {
			require.NoError(t, connect(t, &redis.Options{Addr: s.Primary.Addr(), DB: 3}).FlushDB(t.Context()).Err())
		})
	})
}
