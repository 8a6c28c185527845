package faults

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"regexp"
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
)

// The rights that the docs give to a limiter's user.
const (
	aclRequired = "~lim1:* +eval +evalsha +time +info +exists +get +mget +set +psetex +incrby +pttl +pexpire +unlink " +
		"+zadd +zrem +zscore +zrange +zrangebyscore"
	aclPubSub  = "&lim1:* +publish +subscribe +unsubscribe"
	aclClient  = "+scan +select +client|setname"
	aclCluster = "+cluster|slots +asking +readonly +command"
)

// The line is run as it is printed, for a client with a name and another database than 0.
func TestTheACLLineInTheDocs(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/redis.md")
	require.NoError(t, err)
	line := regexp.MustCompile(`ACL SETUSER .*[a-z]`).FindString(string(page))
	assert.Equal(t, strings.Join([]string{"ACL SETUSER limiter on >PASSWORD", aclRequired, "resetchannels", aclPubSub, aclClient}, " "), line)
	assert.Contains(t, string(page), "`"+aclCluster+"`")

	s := redistest.NewServer(t)
	var words []any
	for word := range strings.FieldsSeq(line) {
		words = append(words, word)
	}
	require.NoError(t, s.Client().Do(t.Context(), words...).Err())
	client := func() redis.UniversalClient {
		return connect(t, &redis.Options{Addr: s.Addr(), Username: "limiter", Password: "PASSWORD", DB: 3, ClientName: "api"})
	}
	exercise(t, client)
	require.NoError(t, open(t, client(), "1/day").On(limiter.Everyone()).Reset(t.Context()))
	assert.Empty(t, refusals(t, s))
}

// user returns the configuration line of a user with only these rights.
func user(name string, rights ...string) string {
	return "user " + name + " on >secret resetchannels " + strings.Join(rights, " ")
}

func login(t *testing.T, s *redistest.Server, name string) *redis.Client {
	return connect(t, &redis.Options{Addr: s.Addr(), Username: name, Password: "secret"})
}

func loginToCluster(t *testing.T, c *redistest.Cluster, name string) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Username: name, Password: "secret"})
	t.Cleanup(func() { client.Close() })
	return client
}

// exercise uses every algorithm and every method, from two replicas.
func exercise(t *testing.T, client func() redis.UniversalClient) {
	t.Helper()
	const policy = "2 concurrent; 100/day; 100/day fixed; 100/day sliding; 100 tokens/day by org"
	f := newFleet(2, func() *replica { return open(t, client(), policy, withLease) })
	args, ctx := []limiter.Arg{limiter.Scope("org", "acme"), limiter.Cost("tokens", 10)}, t.Context()
	sharer := open(t, client(), "10/day", withFallback)

	f[0].take(t, key, 1, args...) // held throughout
	first := f[0].take(t, key, 1, args...)
	require.NoError(t, first.Settle(ctx, "tokens", 4))
	waiter := f[1].wait(t, args...)
	time.Sleep(lease + jitter) // so that both must renew
	require.Empty(t, waiter)
	require.False(t, isLost(first))
	first.Release()
	granted(t, waiter)

	require.NoError(t, f[1].Close()) // its lease is left to run out
	granted(t, f[0].wait(t, args...)).Release()
	statuses, err := f[0].Peek(ctx, key, args...)
	require.NoError(t, err)
	for i, want := range []int64{1, 96, 96, 96, 66} {
		assert.Equal(t, want, statuses[i].Remaining, statuses[i].Rule)
	}

	require.NoError(t, f[0].Pause(ctx, key, time.Hour))
	require.ErrorIs(t, f[0].try(t, key, 1, args...), limiter.ErrLimited)
	require.NoError(t, f[0].Reset(ctx, key, args...))
	f[0].take(t, key, 1, args...).Release()

	acme := f[0].On(limiter.Scoped("org", "acme"))
	require.NoError(t, errors.Join(acme.Override(ctx, limiter.Concurrency(9), time.Hour), acme.Pause(ctx, time.Hour), acme.Reset(ctx)))
	require.ErrorIs(t, open(t, client(), policy).try(t, key, 1, args...), limiter.ErrPaused)
	require.NoError(t, errors.Join(acme.Resume(ctx), acme.Revert(ctx)))
	assert.EqualValues(t, 90, f[0].take(t, key, 1, args...).Statuses()[4].Remaining)

	assert.Equal(t, 10, sharer.drain(t, "other"))
	assert.Empty(t, sharer.modeChanges())
	assert.NoError(t, sharer.Close())
}

// refusals returns the commands, keys and channels that s refused to a user.
func refusals(t *testing.T, s *redistest.Server) []string {
	t.Helper()
	entries, err := s.Client().ACLLog(t.Context(), 100).Result()
	require.NoError(t, err)
	var refused []string
	for _, entry := range entries {
		// go-redis tries CLIENT and CLUSTER SHARDS, and does not mind a refusal.
		// Redis 6.2 does not name the subcommand.
		if command, _, _ := strings.Cut(entry.Object, "|"); command != "client" && command != "cluster" {
			refused = append(refused, entry.Object)
		}
	}
	return refused
}

func TestAPassword(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, "requirepass secret")
	exercise(t, func() redis.UniversalClient { return login(t, s, "") })
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s := redistest.NewTLSServer(t)
	exercise(t, func() redis.UniversalClient {
		return connect(t, &redis.Options{Addr: s.TLSAddr, TLSConfig: s.TLSConfig})
	})
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	s := redistest.NewSentinel(t)
	exercise(t, func() redis.UniversalClient { return s.Client() })
}

func TestTheDocumentedUser(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, user("app", aclRequired, aclPubSub))
	exercise(t, func() redis.UniversalClient { return login(t, s, "app") })
	shared := login(t, s, "app") // a limiter unsubscribes only if another still uses its client
	open(t, shared, "1/s")
	eventually(t, "a limiter unsubscribes", func() bool {
		r := open(t, shared, "1 concurrent")
		granted(t, r.wait(t, limiter.Using(limiter.Concurrency(9)))).Release()
		require.NoError(t, r.Close())
		return strings.Contains(s.Client().Info(t.Context(), "commandstats").Val(), "cmdstat_unsubscribe:")
	})
	assert.Empty(t, refusals(t, s))
	stats := s.Client().Info(t.Context(), "commandstats").Val()
	for right := range strings.FieldsSeq(aclRequired + " " + aclPubSub) {
		if command, ok := strings.CutPrefix(right, "+"); ok {
			assert.Contains(t, stats, "cmdstat_"+command+":", "a right that is not needed")
		}
	}
	requireTidy(t, s.Client())
}

func TestTheDocumentedUserWithoutPubSub(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, user("app", aclRequired))
	exercise(t, func() redis.UniversalClient { return login(t, s, "app") })
	assert.Subset(t, []string{"publish", "subscribe"}, refusals(t, s))
}

func TestTheDocumentedUserOnCluster(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t, user("app", aclRequired, aclPubSub, aclCluster))
	exercise(t, func() redis.UniversalClient { return loginToCluster(t, c, "app") })
	for _, node := range c.Nodes {
		assert.Empty(t, refusals(t, node))
		requireTidy(t, node.Client())
	}
}

func TestTheDocumentedUserOnAClientThatReadsFromReplicas(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t, user("app", aclRequired, aclPubSub, aclCluster))
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Username: "app", Password: "secret", RouteByLatency: true})
	t.Cleanup(func() { client.Close() })
	assert.Equal(t, 10, open(t, client, "10/day; 20 concurrent global").drain(t, key))
}

func TestTheDocumentedUserRecoversFromARestart(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, user("app", aclRequired))
	survive(t, func() redis.UniversalClient { return login(t, s, "app") }, lease, func() { require.NoError(t, s.Restart()) })
}

func TestAWaiterWhoseWakeUpIsLostIsGrantedAtItsNextPoll(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, user("mute", aclRequired))
	holder, r := open(t, login(t, s, "mute"), "1 concurrent"), open(t, s.Client(), "1 concurrent")
	permit := holder.take(t, key, 1)
	waiter := r.wait(t)
	awaitQueued(t, s.Client(), 1)
	time.Sleep(300 * time.Millisecond)
	permit.Release()
	released := time.Now()
	took := granted(t, waiter).at.Sub(released)
	t.Logf("wake-up lost: granted after %v", took)
	assert.Less(t, took, time.Second+jitter)
	assert.Contains(t, refusals(t, s), "publish")
}

func TestNoOutageOptionHidesAMistakeInAccess(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, "requirepass secret",
		user("noscripts", aclRequired, "-eval -evalsha"),
		user("nokeys", aclRequired, "resetkeys ~theirs:*"),
		user("nowrites", aclRequired, "-set -psetex"))
	for mistake, c := range map[string]struct{ user, password, cause string }{
		"wrong password":  {"", "wrong", "WRONGPASS"},
		"no password":     {"", "", "NOAUTH"},
		"no scripts":      {"noscripts", "secret", "NOPERM"},
		"other keys only": {"nokeys", "secret", "NOPERM"},
		"no writes":       {"nowrites", "secret", "(?i)can't run this command|no permissions"},
	} {
		for _, option := range []distributed.Option{withLease, withFallback, distributed.WithFailOpen()} {
			client := connect(t, &redis.Options{Addr: s.Addr(), Username: c.user, Password: c.password})
			r := open(t, client, "100/day", option)
			for range 10 { // more than would open the breaker
				err := r.try(t, key, 1)
				require.Error(t, err, mistake)
				require.NotErrorIs(t, err, limiter.ErrUnavailable, mistake)
				require.Regexp(t, c.cause, err.Error(), mistake)
			}
		}
	}
}

func TestAMissingPasswordIsNotHiddenFromACallWithManyKeys(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, "requirepass secret")
	r := open(t, connect(t, &redis.Options{Addr: s.Addr()}), "9/s; 99/min; 999/h; 9999/day; 5 concurrent", withFallback)
	for range 20 {
		require.ErrorContains(t, r.try(t, key, 1), "NOAUTH")
	}
}

func TestAPasswordThatChangedInAnOutageIsNotHidden(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t)
	admin := s.Client()
	r := linked(t, s, "1000/s", withFallback)
	fleet{r}.cut(t)
	require.NoError(t, admin.ConfigSet(t.Context(), "requirepass", "secret").Err())
	r.link.Restore()
	eventually(t, "calls fail", func() bool { return r.try(t, key, 1) != nil })
	assert.ErrorContains(t, r.try(t, key, 1), "NOAUTH")

	require.NoError(t, login(t, s, "").ConfigSet(t.Context(), "requirepass", "").Err())
	eventually(t, "service is back", func() bool {
		permit, err := r.TryAcquire(t.Context(), key, 1)
		return err == nil && !permit.Degraded()
	})
}

func TestAJobWhoseRenewalsAreRefusedLosesItsLeaseDespiteFallback(t *testing.T) {
	t.Parallel()
	s := redistest.NewServer(t, user("app", aclRequired))
	permit := open(t, login(t, s, "app"), "1 concurrent", withLease, distributed.WithFallback(1)).take(t, key, 1)
	require.NoError(t, s.Client().ACLSetUser(t.Context(), "app", "-eval", "-evalsha").Err())
	granted(t, open(t, s.Client(), "1 concurrent", withLease).wait(t))
	assert.True(t, isLost(permit), "two jobs hold one slot")
}

// The mistake must be found within a part of the timeout, so this is one of TestOnAQuietMachine.
func noOutageOptionHidesAMistakeInConnecting(t *testing.T) {
	s := redistest.NewTLSServer(t)
	var cases sync.WaitGroup
	defer cases.Wait()
	for cause, options := range map[string]*redis.Options{
		"certificate":                  {Addr: s.TLSAddr, TLSConfig: &tls.Config{RootCAs: x509.NewCertPool()}},
		"the server uses TLS, and the": {Addr: s.TLSAddr},
		"the client uses TLS, and the": {Addr: s.Addr(), TLSConfig: s.TLSConfig},
		"missing port":                 {Addr: "127.0.0.1"},
	} {
		// This is shorter than the time for which go-redis keeps dialling.
		r := open(t, connect(t, options), "100/day", distributed.WithFailOpen(), distributed.WithTimeout(time.Second))
		cases.Go(func() {
			for range 2 {
				assert.ErrorContains(t, r.try(t, key, 1), cause)
			}
			assert.NoError(t, r.Close())
		})
	}
}

func TestARingIsRefused(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": redistest.NewServer(t).Addr()}})
	defer ring.Close()
	_, err := distributed.New(ring, name, limiter.Concurrency(1))
	assert.ErrorIs(t, err, limiter.ErrInvalid)
	assert.ErrorContains(t, err, "Ring")
}
