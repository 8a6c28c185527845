package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/redistest"
)

// slotOf returns the hash slot of a key that has usage.
func slotOf(t *testing.T, c *redistest.Cluster, key string) int {
	t.Helper()
	for _, node := range c.Nodes {
		admin := node.Client()
		if keys := keysWith(t, admin, key); len(keys) > 0 {
			return int(admin.ClusterKeySlot(t.Context(), keys[0]).Val())
		}
	}
	require.FailNow(t, "no node has the key", key)
	return 0
}

func TestClusterAnswersAsOneNodeDoes(t *testing.T) {
	t.Parallel()
	const policy = "6/day; 20/day sliding by org; 50/day fixed global"
	c := redistest.NewCluster(t)
	one, many := open(t, redistest.NewServer(t).Client(), policy), open(t, c.Client(), policy)
	random, deniedBy := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	for i := range 150 {
		key, n := fmt.Sprint("user", random.IntN(15)), 1+random.Int64N(3)
		org := limiter.Scope("org", fmt.Sprint(min(random.IntN(6), 2)))
		want, wantErr := one.TryAcquire(t.Context(), key, n, org)
		got, err := many.TryAcquire(t.Context(), key, n, org)
		if wantErr == nil {
			require.NoError(t, err, "call %d", i)
		} else {
			require.ErrorIs(t, err, limiter.ErrLimited, "call %d", i)
		}
		for j, status := range want.Statuses() {
			require.Equal(t, status.Remaining, got.Statuses()[j].Remaining, "call %d, %s", i, status.Rule)
			require.Equal(t, status.Denied, got.Statuses()[j].Denied, "call %d, %s", i, status.Rule)
			if status.Denied {
				deniedBy[status.Rule] = true
			}
		}
	}
	assert.Len(t, deniedBy, 3, "every rule should have had its turn")
	for _, node := range c.Nodes {
		requireTidy(t, node.Client())
	}
}

func TestKeysSpreadOverACluster(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	r := open(t, c.Client(), "1/day")
	for i := range 900 {
		r.take(t, fmt.Sprint("user", i), 1)
	}
	for _, node := range c.Nodes {
		assert.InDelta(t, 300, len(keysWith(t, node.Client(), "user")), 75)
	}
}

func TestRulesOnDifferentSlotsKeepTheirBoundsUnderContention(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	f := newFleet(3, func() *replica { return open(t, c.Client(), "10/day; 60/day global; 4 concurrent by org") })
	org := limiter.Scope("org", "acme")
	var perKey [8]atomic.Int64
	j := &jobs{running: map[*limiter.Permit]bool{}}
	j.run(t, f, 4, func(ctx context.Context, r *replica) error {
		i := rand.IntN(len(perKey))
		permit, err := r.TryAcquire(context.WithoutCancel(ctx), fmt.Sprint("user", i), 1, org)
		if err == nil {
			defer permit.Release()
			defer j.start(&permit)()
			perKey[i].Add(1)
			time.Sleep(30 * time.Millisecond)
		}
		return err
	})
	eventually(t, "the global limit is spent", func() bool { return j.admitted.Load() >= 60 })
	time.Sleep(300 * time.Millisecond)
	j.finish(t)

	assert.EqualValues(t, 60, j.admitted.Load())
	assert.LessOrEqual(t, j.most(), 4)
	for i := range perKey {
		statuses, err := f[0].Peek(t.Context(), fmt.Sprint("user", i), org)
		require.NoError(t, err)
		assert.Equal(t, 10-perKey[i].Load(), statuses[0].Remaining, "a denial left a charge")
		assert.EqualValues(t, 4, statuses[2].Remaining, "a denial left a slot")
	}
}

func TestASlotMigrationUnderLoadLosesNoUsageAndNoLease(t *testing.T) {
	t.Parallel()
	const limit = 1_000_000
	c := redistest.NewCluster(t, user("app", aclRequired, aclPubSub, aclCluster))
	rates := newFleet(3, func() *replica { return open(t, loginToCluster(t, c, "app"), "1000000/day fixed") })
	slots := newFleet(3, func() *replica { return open(t, loginToCluster(t, c, "app"), "10 concurrent") })
	held := slots[0].hold(t, "queue", 6)
	calls, j := new(load), work(t, slots, "queue", held)
	calls.run(t, rates, 2, func(ctx context.Context, r *replica) error {
		_, err := r.TryAcquire(context.WithoutCancel(ctx), key, 1)
		return err
	})
	calls.awaitProgress(t)

	moving := []int{slotOf(t, c, key), slotOf(t, c, "queue")}
	for range 2 {
		for _, slot := range moving {
			require.NoError(t, c.MoveSlot(slot, 50*time.Millisecond))
		}
		calls.awaitProgress(t)
		j.awaitProgress(t)
	}
	calls.finish(t)
	j.finish(t)

	t.Logf("4 migrations: %d calls admitted, %d unavailable; %d jobs, %d unavailable, at most %d at once",
		calls.admitted.Load(), calls.unavailable.Load(), j.admitted.Load(), j.unavailable.Load(), j.most())
	assert.Equal(t, limit-calls.admitted.Load(), rates[0].remaining(t))
	assert.Zero(t, calls.unavailable.Load()+j.unavailable.Load())
	assert.LessOrEqual(t, j.most(), 10)
	for _, p := range held {
		assert.False(t, isLost(p))
	}
	release(held)
	slots[0].awaitFree(t, "queue", 10)
	for _, r := range append(rates, slots...) {
		assert.Empty(t, r.modeChanges())
	}
	for _, node := range c.Nodes {
		requireTidy(t, node.Client())
	}
}

func TestOneClusterNodeDownAffectsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	var cases longCases
	defer cases.Wait()
	// Each node in turn, so that one of them has the limiter's own keys.
	for i, fault := range []string{"killed", "frozen", "killed"} {
		cases.start(t, fmt.Sprint(fault, i), func(t *testing.T) {
			c := redistest.NewCluster(t)
			victim := c.Nodes[i]
			second := distributed.WithTimeout(time.Second)
			strict, lenient := open(t, c.Client(), "1000/day", second), open(t, c.Client(), "1000/day", second, withFallback)
			onVictim := map[string]bool{}
			for i := range 12 {
				key := fmt.Sprintf("user%02d", i)
				strict.insist(t, key)
				lenient.insist(t, key)
				onVictim[key] = c.Owner(slotOf(t, c, key)) == victim
			}
			require.Contains(t, slices.Collect(maps.Values(onVictim)), true)

			heal := victim.Restart
			if fault == "frozen" {
				freeze(t, victim)
				heal = victim.Thaw
			} else {
				victim.Stop()
			}
			for range 20 {
				time.Sleep(100 * time.Millisecond)
				for key, down := range onVictim {
					if err := strict.try(t, key, 1); down {
						require.ErrorIs(t, err, limiter.ErrUnavailable)
					} else {
						require.NoError(t, err)
					}
					require.Equal(t, down, lenient.take(t, key, 1).Degraded())
				}
			}

			require.NoError(t, heal())
			for key := range onVictim {
				eventually(t, "service is back", func() bool {
					permit, err := lenient.TryAcquire(t.Context(), key, 1)
					return errors.Join(err, strict.try(t, key, 1)) == nil && !permit.Degraded()
				})
			}
		})
	}
}

func TestLeasesSurviveAnEmptyRestartOfAClusterNode(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	survive(t, func() redis.UniversalClient { return c.Client() }, 8*time.Second, func() {
		require.NoError(t, c.Owner(slotOf(t, c, key)).Restart())
	})
}

func TestLeasesSurviveAFlushOfAClusterNode(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	survive(t, func() redis.UniversalClient { return c.Client() }, 2*lease, func() {
		require.NoError(t, c.Owner(slotOf(t, c, key)).Client().FlushAll(t.Context()).Err())
	})
}

func TestKeysSeenExhaustedStaySoWhenAClusterNodeComesBackEmpty(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	r := open(t, c.Client(), "10/day", distributed.WithFallback(1))
	keys := map[*redistest.Server]string{}
	for i := 0; len(keys) < len(c.Nodes); i++ {
		key := fmt.Sprintf("user%03d", i)
		r.take(t, key, 10)
		keys[c.Owner(slotOf(t, c, key))] = key
	}
	for node, key := range keys {
		node.Stop()
		eventually(t, "the breaker opens", func() bool {
			require.ErrorIs(t, r.try(t, key, 1), limiter.ErrLimited)
			return r.degraded()
		})
		require.NoError(t, node.Restart())
		require.NoError(t, c.AwaitReady())
		r.awaitRecovery(t)
		assert.Zero(t, r.drain(t, key), "on node %d", slices.Index(c.Nodes, node))
	}
}

func TestAWholeClusterDownAtStart(t *testing.T) {
	t.Parallel()
	c := redistest.NewCluster(t)
	for _, node := range c.Nodes {
		node.Stop()
	}
	r := open(t, c.Client(), "100/day", distributed.WithFallback(4))
	assert.Equal(t, 25, r.drain(t, key))
	for _, node := range c.Nodes {
		require.NoError(t, node.Restart())
	}
	require.NoError(t, c.AwaitReady())
	witness := open(t, c.Client(), "100/day")
	eventually(t, "usage is written back", func() bool { return witness.remaining(t) < 100 })
	r.awaitRecovery(t)
	assert.False(t, r.take(t, key, 1).Degraded())
	// The calls that tried Redis before the breaker opened are of unknown outcome.
	assert.InDelta(t, 74, witness.remaining(t), 3)
}
