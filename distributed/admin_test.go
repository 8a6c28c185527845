package distributed_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/redistest"
	"github.com/limiter/limiter/internal/wire"
	"github.com/limiter/limiter/limitertest"
)

const adminPatience = 10 * time.Second

// adminRig is an Admin of a limiter that no other test uses.
type adminRig struct {
	*testing.T
	*distributed.Admin
	client redis.UniversalClient
	name   string
}

func TestAdmin(t *testing.T) {
	for store, open := range map[string]func(*testing.T) redis.UniversalClient{
		"miniredis": func(t *testing.T) redis.UniversalClient { return limitertest.Redis(t) },
		"server":    func(t *testing.T) redis.UniversalClient { return redistest.NewServer(t).Client() },
		"cluster":   func(t *testing.T) redis.UniversalClient { return redistest.NewCluster(t).Client() },
	} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			client := open(t)
			for name, test := range map[string]func(adminRig){
				"is not a replica and writes nothing":  adminRig.leavesNoTrace,
				"shows usage against the policy":       adminRig.showsUsage,
				"shows rules of other policies":        adminRig.showsOtherRules,
				"shows holders and waiters":            adminRig.showsCallers,
				"leaves out the dead":                  adminRig.omitsTheDead,
				"keeps the policy when one leaves":     adminRig.keepsThePolicy,
				"resets one key under every policy":    adminRig.resetsOneKey,
				"pauses and wakes waiters":             adminRig.pausesAndResumes,
				"bounds its report":                    adminRig.boundsTheReport,
				"survives an unreadable key":           adminRig.survivesGarbage,
				"summarizes policies and settings":     adminRig.summarizes,
				"steers every kind of target":          adminRig.steers,
				"inspects one target":                  adminRig.inspectsATarget,
				"gives no limit that it does not know": adminRig.doubtsLimits,
				"goes by the replicas that are alive":  adminRig.prefersTheLiving,
				"resets what no policy lists":          adminRig.resetsUnlisted,
				"lists the limiters":                   adminRig.lists,
				"ranks the most denied":                adminRig.ranksDenials,
				"refuses bad input":                    adminRig.refusesBadInput,
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					name := "[*] " + name
					admin, err := distributed.NewAdmin(client, name, adminPatience)
					require.NoError(t, err)
					defer admin.Close()
					test(adminRig{t, admin, client, name})
				})
			}
		})
	}
}

func (r adminRig) policy(text string) limiter.Policy {
	p, err := limiter.ParsePolicy(text)
	require.NoError(r, err)
	return p
}

// replica returns one that Redis has heard from.
func (r adminRig) replica(policy string, opts ...distributed.Option) *distributed.Limiter {
	before := len(r.all().Replicas.List)
	l, err := distributed.New(r.client, r.name, r.policy(policy), append(opts, distributed.WithTimeout(adminPatience))...)
	require.NoError(r, err)
	r.Cleanup(func() { l.Close() })
	r.until(func(report *distributed.Report) bool { return len(report.Replicas.List) > before })
	return l
}

func (r adminRig) take(l limiter.Limiter, key string, n int64, args ...limiter.Arg) limiter.Permit {
	p, err := l.TryAcquire(r.Context(), key, n, args...)
	require.NoError(r, err)
	return p
}

// queue starts a caller that waits, and returns where its result will be.
func (r adminRig) queue(l limiter.Limiter, key string, n int64) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := l.Acquire(r.Context(), key, n)
		result <- err
	}()
	return result
}

func (r adminRig) all() *distributed.Report {
	report, err := r.Inspect(r.Context(), 100)
	require.NoError(r, err)
	return report
}

func (r adminRig) one(key string) *distributed.Report {
	report, err := r.InspectKey(r.Context(), key)
	require.NoError(r, err)
	return report
}

func (r adminRig) until(ok func(*distributed.Report) bool) *distributed.Report {
	for deadline := time.Now().Add(adminPatience); ; time.Sleep(5 * time.Millisecond) {
		report := r.all()
		if ok(report) {
			return report
		}
		require.True(r, time.Now().Before(deadline), "still %+v", report)
	}
}

func (r adminRig) redisKey(policy, key string, line bool) string {
	plan, err := core.Policy(r.policy(policy)).Plan()
	require.NoError(r, err)
	if line {
		return wire.NewKeys(r.name).Of(wire.Single, plan.Rules[0].Queue.ID, key)
	}
	return wire.NewKeys(r.name).Of(wire.Single, plan.Rules[0].ID, key)
}

func usageLines(report *distributed.Report) (lines []string) {
	for _, k := range report.Keys {
		for _, u := range k.Rules {
			lines = append(lines, fmt.Sprintf("%s|%s|%s|%d of %d", k.Scope, k.Key, u.Rule, u.Used, u.Capacity))
		}
	}
	return lines
}

func (r adminRig) leavesNoTrace() {
	cleared, err := r.Reset(r.Context(), "k")
	require.NoError(r, err)
	assert.Zero(r, cleared)
	assert.Empty(r, usageLines(r.one("k")))
	assert.Equal(r, &distributed.Report{Keys: []distributed.KeyReport{}}, r.all())
	require.NoError(r, r.Pause(r.Context(), "k", time.Hour))
	require.NoError(r, r.Close())
	keys := wire.NewKeys(r.name)
	assert.Zero(r, r.client.Exists(r.Context(), keys.Roster(), keys.Witness()).Val())
}

func (r adminRig) showsUsage() {
	l := r.replica("10/day burst 20; 50/h fixed; 900 tokens/h sliding; 70/day by Org; 80/day global as fleet", distributed.WithFallback(1))
	r.take(l, "a", 3, limiter.Scope("org", "acme"), limiter.Cost("tokens", 400))
	want := []string{
		"||fleet|3 of 80", "org|acme|70/day by org|3 of 70",
		"|a|10/day burst 20|3 of 20", "|a|50/h fixed|3 of 50", "|a|900 tokens/h sliding|400 of 900",
	}
	assert.ElementsMatch(r, want, usageLines(r.all()))
	assert.ElementsMatch(r, want, usageLines(r.all()), "looking charges nothing")

	host, _ := os.Hostname()
	assert.Equal(r, []distributed.Process{{Host: host, PID: os.Getpid(), Fallback: true}}, r.all().Replicas.List)
	assert.InDelta(r, time.Hour, r.one("a").Keys[0].Rules[1].ResetAfter, float64(time.Minute))
	assert.ElementsMatch(r, []string{
		want[0], want[1], "|acme|10/day burst 20|0 of 20", "|acme|50/h fixed|0 of 50", "|acme|900 tokens/h sliding|0 of 900",
	}, usageLines(r.one("acme")))
}

func (r adminRig) showsOtherRules() {
	l := r.replica("10/day")
	plan := r.policy(`9/2d; 9/90m fixed aligned; 9/h sliding as "Gold: @/plan"; 9 tokens/day by org; 9/day as pro; 9 concurrent`)
	r.take(l, "a", 2, limiter.Using(plan), limiter.Scope("org", "a"), limiter.Cost("tokens", 5))
	require.Eventually(r, func() bool { return len(r.all().Policies) == 2 }, adminPatience, 5*time.Millisecond)
	assert.ElementsMatch(r, []string{
		"|a|10/day|0 of 10", "|a|9/2d|2 of 9", "|a|9/90m fixed aligned|2 of 9", "|a|Gold: @/plan|2 of 9", "|a|pro|2 of 9",
		"|a|9 concurrent|2 of 9", "org|a|9 tokens/day by org|5 of 9",
	}, usageLines(r.one("a")))

	r.take(l, "b", 1, limiter.Using(r.policy(`600/2d; 7/90m fixed; 7/h sliding as "Gold: @/plan"; 7 concurrent`)))
	require.Eventually(r, func() bool { return len(r.all().Policies) == 3 }, adminPatience, 5*time.Millisecond)
	assert.ElementsMatch(r, []string{
		"|b|10/day|0 of 10", "|b|600/2d|1 of 600", "|b|?/90m fixed|1 of -1", "|b|gold: @/plan|1 of -1", "|b|? concurrent|1 of -1",
	}, usageLines(r.one("b")), "of two plans, only a bucket's usage tells which it is under")
	statuses, err := l.Peek(r.Context(), "a", limiter.Using(plan), limiter.Scope("org", "a"))
	require.NoError(r, err)
	assert.Equal(r, []int64{7, 7, 4, 7}, []int64{statuses[0].Remaining, statuses[2].Remaining, statuses[3].Remaining, statuses[4].Remaining})
}

func (r adminRig) showsCallers() {
	l, start := r.replica("3 concurrent"), time.Now()
	r.take(l, "k", 2)
	r.take(l, "k", 1)
	for i, n := range []int64{3, 1} {
		r.queue(l, "k", n)
		r.until(func(report *distributed.Report) bool { return len(report.Keys[0].Waiters.List) == i+1 })
	}
	k := r.one("k").Keys[0]
	host, _ := os.Hostname()
	var weights []int64
	for _, p := range append(k.Rules[0].Holders.List, k.Waiters.List...) {
		weights = append(weights, p.Weight)
		assert.Equal(r, host, p.Host)
		assert.Equal(r, os.Getpid(), p.PID)
		assert.Positive(r, p.Age)
		assert.Less(r, p.Age, time.Since(start)+time.Second)
	}
	assert.Equal(r, []int64{2, 1, 3, 1}, weights)
}

func (r adminRig) omitsTheDead() {
	l := r.replica("1 concurrent")
	r.take(l, "k", 1)
	r.queue(l, "k", 1)
	r.until(func(report *distributed.Report) bool { return len(report.Keys[0].Waiters.List) == 1 })
	past := float64(time.Now().Add(-time.Minute).UnixMicro())
	require.NoError(r, r.client.ZAdd(r.Context(), wire.NewKeys(r.name).Roster(), redis.Z{Score: past, Member: "gone/1/x"}).Err())
	require.NoError(r, r.client.ZAdd(r.Context(), r.redisKey("1 concurrent", "k", true),
		redis.Z{Score: -past, Member: "gone/1/x"}, redis.Z{Score: past + 1e9, Member: "gone/1/x/5 shape 1"}).Err())
	report := r.all()
	assert.Len(r, report.Replicas.List, 1)
	assert.Len(r, report.Keys[0].Waiters.List, 1)
}

func (r adminRig) keepsThePolicy() {
	r.replica("3 concurrent")
	require.NoError(r, r.replica("3 concurrent").Close())
	report := r.all()
	assert.Len(r, report.Replicas.List, 1)
	assert.Equal(r, "3 concurrent", report.Policy.String())
}

func (r adminRig) resetsOneKey() {
	l := r.replica("10/day; 5 concurrent; 70/day by org")
	keys := []string{"", "k", "k:k", "*", "[a-z]?\\", "\n\xff\x00{x}"}
	for _, key := range keys {
		r.take(l, key, 1, limiter.Scope("org", key))
		r.take(l, key, 1, limiter.Using(r.policy("5/h fixed; 5/h sliding as pro")))
	}
	for _, key := range keys {
		cleared, err := r.Reset(r.Context(), key)
		require.NoError(r, err)
		assert.EqualValues(r, 3, cleared, "%q", key)
		assert.Equal(r, []string{
			"|" + key + "|10/day|0 of 10", "|" + key + "|5 concurrent|1 of 5", "org|" + key + "|70/day by org|1 of 70",
		}, usageLines(r.one(key)))
	}
}

func (r adminRig) pausesAndResumes() {
	l := r.replica("1/day")
	r.take(l, "k", 1)
	require.NoError(r, r.Pause(r.Context(), "k", time.Hour))
	granted := r.queue(l, "k", 1)
	report := r.until(func(report *distributed.Report) bool { return len(report.Keys[0].Waiters.List) == 1 })
	assert.InDelta(r, time.Hour, report.Keys[0].Paused, float64(time.Minute))
	_, err := r.Reset(r.Context(), "k")
	require.NoError(r, err)
	select {
	case err := <-granted:
		require.NoError(r, err)
	case <-time.After(adminPatience):
		r.Fatal("the waiter still waits")
	}
}

func (r adminRig) boundsTheReport() {
	l := r.replica("10/day")
	var callers sync.WaitGroup
	for i := range 120 {
		callers.Go(func() {
			_, err := l.TryAcquire(r.Context(), fmt.Sprint(i), 1)
			assert.NoError(r, err)
			_, err = l.TryAcquire(r.Context(), "z", 1, limiter.Using(limiter.Concurrency(500)))
			assert.NoError(r, err)
		})
	}
	callers.Wait()
	report, err := r.Inspect(r.Context(), 5)
	require.NoError(r, err)
	require.Len(r, report.Keys, 5)
	assert.True(r, report.Partial)
	require.Equal(r, "z", report.Keys[0].Key)
	holders := report.Keys[0].Rules[1].Holders
	assert.Len(r, holders.List, 100)
	assert.EqualValues(r, 20, holders.More)

	report, err = r.Inspect(r.Context(), 121)
	require.NoError(r, err)
	assert.Len(r, report.Keys, 121, "from every master")
	assert.False(r, report.Partial)
}

func (r adminRig) survivesGarbage() {
	l := r.replica("10/day; 10/h fixed")
	r.take(l, "k", 1)
	require.NoError(r, r.client.Set(r.Context(), r.redisKey("10/day", "k", false), "garbage", time.Hour).Err())
	require.NoError(r, r.client.Set(r.Context(), strings.Replace(r.redisKey("10/day", "k", false), ":b1d:", ":b0x@@:", 1), "", time.Hour).Err())
	report := r.all()
	assert.Equal(r, []string{"|k|10/h fixed|1 of 10"}, usageLines(report))
	require.ErrorContains(r, report.Keys[0].Err, "WRONGTYPE")
	_, err := r.Reset(r.Context(), "k")
	require.NoError(r, err)
	r.take(l, "k", 10)
}

func (r adminRig) refusesBadInput() {
	long := strings.Repeat("k", 4097)
	_, noName := distributed.NewAdmin(r.client, "", time.Second)
	_, noKeys := r.Inspect(r.Context(), 0)
	_, inspected := r.InspectKey(r.Context(), long)
	_, reset := r.Reset(r.Context(), long)
	_, noRows := r.Top(r.Context(), 0)
	_, nobody := r.InspectTarget(r.Context(), limiter.Target{})
	_, noScope := r.ResetTarget(r.Context(), limiter.Scoped("", "acme"))
	otherScope := r.On(limiter.Scoped("org", "acme")).Override(r.Context(), r.policy("5/s by model"), time.Hour)
	for _, err := range []error{noName, noKeys, inspected, reset, noRows, nobody, noScope, otherScope, r.Pause(r.Context(), "k", -1)} {
		assert.ErrorIs(r, err, limiter.ErrInvalid)
	}
	ended, cancel := context.WithCancel(r.Context())
	cancel()
	_, err := r.Inspect(ended, 1)
	assert.ErrorIs(r, err, context.Canceled)
	require.NoError(r, r.Close())
	_, reset = r.Reset(r.Context(), "k")
	_, summarized := r.Summary(r.Context())
	_, listed := r.List(r.Context())
	_, ranked := r.Top(r.Context(), 1)
	for _, err := range []error{reset, summarized, listed, ranked, r.On(limiter.Everyone()).Resume(r.Context())} {
		assert.ErrorIs(r, err, limiter.ErrClosed)
	}
}

func (r adminRig) summary() *distributed.Report {
	report, err := r.Summary(r.Context())
	require.NoError(r, err)
	return report
}

func (r adminRig) target(t limiter.Target) *distributed.Report {
	report, err := r.InspectTarget(r.Context(), t)
	require.NoError(r, err)
	require.Len(r, report.Keys, 1)
	return report
}

func policyLines(report *distributed.Report) (lines []string) {
	for _, use := range report.Policies {
		lines = append(lines, fmt.Sprintf("%s|%d|%t", use.Policy, use.Replicas, use.Plan))
	}
	return lines
}

func settingLines(settings []distributed.Setting) (lines []string) {
	for _, s := range settings {
		lines = append(lines, fmt.Sprintf("%t|%s|%s|%s|%v", s.Everyone, s.Scope, s.Key, s.Policy, s.Left.Round(time.Hour)))
	}
	return lines
}

func (r adminRig) summarizes() {
	l := r.replica("9/day")
	r.replica("9/day")
	r.replica("1/day")
	r.take(l, "k", 1, limiter.Using(r.policy("50/day")))
	ctx, start := r.Context(), time.Now()
	require.NoError(r, r.On(limiter.Scoped("Org", "Acme")).Override(ctx, r.policy("5000/s"), 12*time.Hour))
	require.NoError(r, r.On(limiter.Everyone()).Override(ctx, r.policy("7/s global"), time.Hour))
	require.NoError(r, r.On(limiter.Key("ended")).Override(ctx, r.policy("7/s"), time.Hour))
	require.NoError(r, r.On(limiter.Key("ended")).Revert(ctx))
	require.NoError(r, r.On(limiter.Key("over")).Override(ctx, r.policy("7/s"), time.Millisecond))
	require.NoError(r, r.On(limiter.Key("long")).Pause(ctx, 2*time.Hour))
	require.NoError(r, r.On(limiter.Key("short")).Pause(ctx, time.Minute))
	r.until(func(report *distributed.Report) bool { return len(report.Policies) == 3 && len(report.Overrides) == 2 })

	report := r.summary()
	assert.Equal(r, "9/day", report.Policy.String())
	assert.Equal(r, []string{"9/day|2|false", "1/day|1|false", "50/day|0|true"}, policyLines(report))
	assert.Len(r, report.Replicas.List, 3)
	assert.Empty(r, report.Keys)
	assert.ElementsMatch(r, []string{"false|org|Acme|5000/s by \"Org\"|12h0m0s", "true|||7/s global|1h0m0s"},
		settingLines(report.Overrides))
	require.Equal(r, []string{"false||long||2h0m0s"}, settingLines(report.Pauses))
	host, _ := os.Hostname()
	pause := report.Pauses[0]
	assert.Equal(r, host, pause.Host)
	assert.Equal(r, os.Getpid(), pause.PID)
	assert.WithinDuration(r, start, pause.Set, adminPatience)
	assert.WithinDuration(r, start.Add(2*time.Hour), pause.Until, adminPatience)
}

func (r adminRig) steers() {
	l, ctx := r.replica("10/day; 20/day by org; 30/day global"), r.Context()
	acme, globex := limiter.Scope("org", "acme"), limiter.Scope("org", "globex")
	for rule, c := range []struct {
		target   limiter.Target
		override string
	}{{limiter.Key("k"), "99/day"}, {limiter.Scoped("ORG", "acme"), "99/day"}, {limiter.Everyone(), "99/day global"}} {
		// shows waits for the replica to have the target's rule in that state.
		shows := func(limit, used int64, paused bool) {
			r.Helper()
			require.EventuallyWithT(r, func(t *assert.CollectT) {
				statuses, err := l.Peek(ctx, "k", acme)
				require.NoError(t, err)
				s := statuses[rule]
				assert.Equal(t, []any{limit, used, paused}, []any{s.Limit, s.Used, s.Paused})
			}, adminPatience, 5*time.Millisecond, "%v", c.target)
		}
		require.NoError(r, r.On(limiter.Everyone()).Reset(ctx))
		r.take(l, "k", 3, acme)
		on := r.On(c.target)
		require.NoError(r, on.Override(ctx, r.policy(c.override), time.Hour))
		shows(99, 3, false)
		require.NoError(r, on.Pause(ctx, time.Hour))
		shows(99, 3, true)
		if c.target != limiter.Everyone() {
			others := r.take(l, "other", 1, globex).Statuses()
			assert.Equal(r, []int64{10, 20}, []int64{others[0].Limit, others[1].Limit})
		}
		require.NoError(r, on.Reset(ctx))
		shows(99, 0, true)
		require.NoError(r, on.Resume(ctx))
		shows(99, 0, false)
		require.NoError(r, on.Revert(ctx))
		shows(int64(10*(rule+1)), 0, false)
	}
}

func (r adminRig) inspectsATarget() {
	l, acme := r.replica("10/day; 2 concurrent; 70/day by org; 80/day global; 1000000/s by model"), limiter.Scope("org", "acme")
	r.take(l, "k", 2, acme, limiter.Scope("model", "m"))
	fast := r.target(limiter.Scoped("model", "m")).Keys[0]
	assert.Zero(r, fast.Rules[0].Used)
	assert.True(r, fast.Active, "a bucket that has just filled up again")

	r.take(l, "k", 4, limiter.Using(r.policy("5/h fixed")))
	r.take(l, "other", 1, limiter.Using(r.policy("5/h sliding")))
	require.NoError(r, r.Pause(r.Context(), "k", time.Minute))
	r.until(func(report *distributed.Report) bool { return len(report.Policies) == 3 })
	report := r.target(limiter.Key("k"))
	assert.Equal(r, []string{"|k|10/day|2 of 10", "|k|2 concurrent|2 of 2", "|k|5/h fixed|4 of 5"}, usageLines(report))
	assert.InDelta(r, time.Minute, report.Keys[0].Paused, float64(adminPatience))
	assert.InDelta(r, 2*24*time.Hour/10, report.Keys[0].Rules[0].ResetAfter, float64(adminPatience))
	assert.Equal(r, []string{"org|acme|70/day by org|2 of 70"}, usageLines(r.target(limiter.Scoped("Org", "acme"))))
	assert.Equal(r, []string{"||80/day global|2 of 80"}, usageLines(r.target(limiter.Everyone())))
	assert.False(r, r.target(limiter.Key("acme")).Keys[0].Active)

	require.NoError(r, r.On(limiter.Scoped("org", "acme")).Override(r.Context(), r.policy("700/day; 9/min"), time.Hour))
	assert.Equal(r, []string{"org|acme|700/day by org|2 of 700", "org|acme|9/min by org|0 of 9"}, usageLines(r.target(limiter.Scoped("org", "acme"))))
}

func (r adminRig) doubtsLimits() {
	l, keys := r.replica("60/day; 60/h fixed"), wire.NewKeys(r.name)
	r.take(l, "free", 2)
	r.take(l, "pro", 29, limiter.Using(r.policy("600/day")))
	r.until(func(report *distributed.Report) bool { return len(report.Policies) == 2 })
	assert.Contains(r, usageLines(r.one("pro")), "|pro|600/day|29 of 600")

	require.NoError(r, r.client.ZRem(r.Context(), keys.Policies(), " 600/day").Err())
	assert.Contains(r, usageLines(r.one("pro")), "|pro|?/day|29 of -1", "under a plan that is not listed")
	assert.Equal(r, []string{"|free|60/day|2 of 60", "|free|60/h fixed|2 of 60"}, usageLines(r.one("free")))

	older := redis.Z{Score: float64(time.Now().Add(time.Hour).UnixMicro()), Member: "older/1/x"}
	require.NoError(r, r.client.ZAdd(r.Context(), keys.Roster(), older).Err())
	assert.Equal(r, []string{"|free|60/day|2 of 60", "|free|?/h fixed|2 of -1"}, usageLines(r.one("free")), "beside a replica that lists no plans")
}

func (r adminRig) prefersTheLiving() {
	first, second := r.replica("5/h fixed"), r.replica("1/h fixed")
	r.take(first, "k", 3)
	require.NoError(r, second.Close())
	assert.Equal(r, []string{"5/h fixed|1|false"}, policyLines(r.summary()))
	assert.Equal(r, "5/h fixed", r.summary().Policy.String())
	assert.Equal(r, []string{"|k|5/h fixed|3 of 5"}, usageLines(r.one("k")))

	require.NoError(r, first.Close())
	report := r.one("k")
	require.Len(r, report.Policies, 1)
	assert.Zero(r, report.Policies[0].Replicas)
	assert.Equal(r, []string{"|k|?/h fixed|3 of -1"}, usageLines(report), "the last policy need not be the one that it was used under")
}

func (r adminRig) resetsUnlisted() {
	l, keys := r.replica("10/day; 70/day by org"), wire.NewKeys(r.name)
	r.take(l, "acme", 1, limiter.Scope("org", "acme"))
	r.take(l, "k", 1, limiter.Scope("org", "globex"))
	require.NoError(r, l.Close())
	require.NoError(r, r.client.Del(r.Context(), keys.Witness(), keys.Policies()).Err()) // as ten minutes do
	require.NoError(r, r.On(limiter.Scoped("org", "acme")).Pause(r.Context(), time.Hour))

	cleared, err := r.ResetTarget(r.Context(), limiter.Scoped("org", "acme"))
	require.NoError(r, err)
	assert.EqualValues(r, 1, cleared)
	assert.ElementsMatch(r, []string{"|acme|?/day|1 of -1", "|k|?/day|1 of -1", "org|globex|?/day by org|1 of -1"}, usageLines(r.all()))
	cleared, err = r.ResetTarget(r.Context(), limiter.Everyone())
	require.NoError(r, err)
	assert.EqualValues(r, 3, cleared)
	assert.Empty(r, usageLines(r.all()))
	assert.Positive(r, r.target(limiter.Scoped("org", "acme")).Keys[0].Paused)
}

func (r adminRig) lists() {
	r.replica("10/day")
	r.replica("10/day")
	ours := []string{r.name}
	for i := range 20 { // on every master, and more than are read at once
		name := fmt.Sprintf("%s:{%d}", r.name, i)
		admin, err := distributed.NewAdmin(r.client, name, adminPatience)
		require.NoError(r, err)
		require.NoError(r, admin.On(limiter.Everyone()).Pause(r.Context(), time.Hour))
		require.NoError(r, admin.Close())
		ours = append(ours, name)
	}
	all, err := r.List(r.Context())
	require.NoError(r, err)
	assert.NotContains(r, all, "")
	for _, name := range ours {
		require.Contains(r, all, name)
	}
	assert.Equal(r, []string{"10/day|2|false"}, policyLines(all[r.name]))
	assert.Empty(r, all[r.name].Pauses)
	assert.Equal(r, []string{"true||||1h0m0s"}, settingLines(all[ours[1]].Pauses))
	assert.Empty(r, all[ours[1]].Replicas.List)
}

func (r adminRig) ranksDenials() {
	const policy = "1 concurrent; 2 concurrent by Org as pool"
	ctx, acme := r.Context(), limiter.Scope("org", "acme")
	a, b, hidden := r.replica(policy), r.replica(policy), r.replica(policy, distributed.WithoutTopKeys())
	top, err := r.Top(ctx, 10)
	require.NoError(r, err)
	assert.Empty(r, top)

	r.take(a, "\xff k", 1, limiter.Scope("org", "globex"))
	r.take(a, "x", 1, acme)
	r.take(a, "y", 1, acme)
	require.NoError(r, r.Pause(ctx, "banned", time.Minute))
	deny := func(l limiter.Limiter, times int, key string, scope limiter.Arg) {
		for range times {
			_, err := l.TryAcquire(ctx, key, 1, scope)
			require.ErrorIs(r, err, limiter.ErrLimited)
		}
	}
	deny(a, 4, "u", acme)
	deny(b, 5, "v", acme)
	deny(a, 3, "\xff k", limiter.Scope("org", "globex"))
	deny(hidden, 2, "\xff k", limiter.Scope("org", "globex"))
	deny(b, 1, "banned", limiter.Scope("org", "initech"))
	for _, l := range []*distributed.Limiter{a, b, hidden} {
		require.NoError(r, l.Close()) // which reports at once
	}
	want := []distributed.Denials{
		{Key: "acme", Scope: "org", Rule: "pool", Count: 9}, {Key: "\xff k", Rule: "1 concurrent", Count: 3},
		{Hidden: true, Rule: "1 concurrent", Count: 2}, {Key: "banned", Paused: true, Count: 1},
	}
	for _, most := range []int{10, 2} {
		top, err = r.Top(ctx, most)
		require.NoError(r, err)
		assert.Equal(r, want[:min(most, len(want))], top)
	}
}

func ExampleAdmin_On() {
	addr, stop := exampleRedis()
	defer stop()
	ctx, rdb := context.Background(), redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()

	admin, err := distributed.NewAdmin(rdb, "api", 2*time.Second)
	if err != nil {
		panic(err)
	}
	defer admin.Close()

	acme := admin.On(limiter.Scoped("org", "acme"))
	if err := acme.Override(ctx, limiter.TokenBucket(5000, time.Second), 12*time.Hour); err != nil {
		panic(err)
	}
	report, err := admin.Summary(ctx)
	if err != nil {
		panic(err)
	}
	for _, o := range report.Overrides {
		fmt.Println(o.Key, "has", o.Policy, "for", o.Left.Round(time.Minute))
	}
	// Output: acme has 5000/s by org for 12h0m0s
}

func FuzzAdminReadsAnyStoredName(f *testing.F) {
	for _, seed := range []string{"q", "q@", "q@org", "c", "b1s", "f366d/tokens@", "s=a+b/u@o", "b0s", "h%/1/r/2 s 3,4"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r := wire.RuleOf(text); r != nil {
			require.Equal(t, text, r.ID)
			require.Equal(t, r.Queue.ID, wire.RuleOf(r.Queue.ID).ID)
		}
		require.Equal(t, 2, strings.Count(wire.ParseMember(text).Replica, "/"))
	})
}
