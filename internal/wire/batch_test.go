package wire

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/fleet"
)

type ask struct {
	policy, key string
	n           int64
}

var sender = &Sender{Keys: NewKeys("batch"), Replica: "host/1/A", Lease: 1e7}

// send runs requests in one script.
func send(t *testing.T, client *redis.Client, requests ...Request) {
	for _, r := range requests {
		r.Head().From = sender
	}
	calls := Calls(t.Context(), Env{Markers: new(fleet.Markers)}, requests)
	require.Len(t, calls, 1)
	new(Uncached).Missed(t.Context(), calls[0])
	require.NoError(t, client.Process(t.Context(), calls[0]))
	require.NoError(t, calls[0].Finish(0))
}

func (a ask) take(t *testing.T, id string, waits bool) *Take {
	plan, err := core.Parse(a.policy).Plan()
	require.NoError(t, err)
	call := core.Call{Plan: plan, N: a.n, Least: a.n}
	take := &Take{N: a.n, Patience: algo.Forever}
	take.Claims, err = core.Resolve[core.Arg](nil, &call, core.ToCharge, a.key, nil)
	require.NoError(t, err)
	if plan.Slots {
		take.Lease = id
	}
	if waits {
		take.Waiter, take.General = NewWaiter(id, &call, take.Claims, false), true
	}
	return take
}

// inOneBatch returns for each call its verdict and what remains under each rule.
func inOneBatch(t *testing.T, asks ...ask) (answers []string) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer client.Close()
	var requests []Request
	for i, a := range asks {
		requests = append(requests, a.take(t, fmt.Sprint("host/1/A/", i), false))
	}
	send(t, client, slices.Clone(requests)...)
	for _, r := range requests {
		take := r.(*Take)
		if take.Declined {
			answers = append(answers, "declined")
			continue
		}
		take.Answer(take.Claims)
		answer := map[bool]string{true: "ok", false: "denied"}[take.Passed]
		for _, c := range take.Claims {
			answer += fmt.Sprint(" ", c.Room)
		}
		answers = append(answers, answer)
	}
	return answers
}

// An error in a fraction of a token seldom shows in an answer, so this compares states.
func TestLuaRefillsLargeBucketsExactly(t *testing.T) {
	mini, random := miniredis.RunT(t), rand.New(rand.NewPCG(1, 2))
	client := redis.NewClient(&redis.Options{Addr: mini.Addr()})
	defer client.Close()
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for range 20 {
		limit, period := core.MaxLimit-random.Int64N(1e9), core.MaxPeriod.Microseconds()-random.Int64N(1e9)
		r := rules(t, fmt.Sprintf("%d/%dus", limit, period))[0]
		var want algo.State
		for _, cost := range []int64{limit, 1, 1, 1} {
			now = now.Add(core.Micros(1e6 + random.Int64N(period/4)))
			mini.SetTime(now)
			m := algo.Open(&want, &r.Rule, &r.Rule, now.UnixMicro(), 0)
			m.Charge(cost)
			take := &Take{General: true, Claims: core.Claims{{Rule: r, Cost: cost}}}
			send(t, client, take)
			require.Equal(t, want, take.Usage[0].State)
		}
	}
}

func TestMergedCallsKeepTheirOwnCostsAndAnswers(t *testing.T) {
	for _, rule := range []string{"10/h", "10/h fixed", "10/h sliding"} {
		require.Equal(t, []string{"ok 7", "ok 4", "ok 8"},
			inOneBatch(t, ask{rule, "a", 3}, ask{rule, "a", 3}, ask{rule, "b", 2}), rule)
		require.Equal(t, []string{"ok 4", "denied 4", "ok 8"},
			inOneBatch(t, ask{rule, "a", 6}, ask{rule, "a", 6}, ask{rule, "b", 2}), rule)
		require.Equal(t, []string{"ok 4", "ok 3", "denied 3"},
			inOneBatch(t, ask{rule, "a", 6}, ask{rule, "a", 1}, ask{rule, "a", 5}), rule)
	}
}

func TestOfEqualCallsOnOneKeyOnlyThoseThatFitAreCharged(t *testing.T) {
	for _, rule := range []string{"10/h", "10/h fixed", "10/h sliding"} {
		require.Equal(t, []string{"ok 9", "ok 5", "ok 1", "denied 1", "denied 1", "denied 1"},
			inOneBatch(t, ask{rule, "a", 1}, ask{rule, "a", 4}, ask{rule, "a", 4}, ask{rule, "a", 4}, ask{rule, "a", 4},
				ask{rule, "a", 2}), rule)
	}
}

func TestMergedCallsOnOneSemaphoreEachKeepTheirLimit(t *testing.T) {
	const rule = "5 concurrent"
	require.Equal(t, []string{"ok 2", "ok 3", "ok 4", "ok 1", "denied -1", "ok 1"},
		inOneBatch(t, ask{rule, "a", 3}, ask{"9 concurrent", "a", 3}, ask{rule + " as other", "a", 1},
			ask{rule, "b", 4}, ask{rule, "a", 3}, ask{"9 concurrent", "a", 2}))
}

func TestMergedCallsShareAWiderRuleUnderOneLimitOnly(t *testing.T) {
	const small, large = "5/h; 8/h global", "5/h; 80/h global"
	require.Equal(t, []string{"ok 2 5", "ok 1 1", "denied 5 1", "declined"},
		inOneBatch(t, ask{small, "a", 3}, ask{small, "b", 4}, ask{small, "c", 2}, ask{large, "d", 5}))
}

func TestMergedCallsUnderSeveralBucketsAreChargedWholeOrNotAtAll(t *testing.T) {
	const policy = "5/day; 7/h; 12/h global"
	require.Equal(t, []string{"ok 2 4 9", "ok 4 6 8", "ok 2 4 5", "ok 0 2 3"},
		inOneBatch(t, ask{policy, "a", 3}, ask{policy, "b", 1}, ask{policy, "c", 3}, ask{policy, "a", 2}), "all fit")
	require.Equal(t, []string{"ok 2 4 9", "ok 4 6 8", "denied 2 4 8"},
		inOneBatch(t, ask{policy, "a", 3}, ask{policy, "b", 1}, ask{policy, "a", 3}), "a key is short")
	require.Equal(t, []string{"ok 0 2 7", "ok 0 2 2", "denied 5 7 2"},
		inOneBatch(t, ask{policy, "a", 5}, ask{policy, "b", 5}, ask{policy, "c", 3}), "the last rule is short")
}

// While its cluster slot moves, such a script would stop there, half done.
func TestAScriptUsesNoKeyAfterDeletingIt(t *testing.T) {
	mini := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: mini.Addr()})
	defer client.Close()
	take := func(number int) *Take {
		return ask{"1 concurrent", "k", 1}.take(t, fmt.Sprint("host/1/A/", number), true)
	}
	release := func(number int) *Release {
		held := take(number)
		return &Release{General: true, Claims: held.Claims, Lease: held.Lease, Waiter: Waiter{Shape: held.Waiter.Shape}}
	}
	send(t, client, take(1), take(2))

	var deleted, reused []string
	mini.Server().SetPreHook(func(_ *server.Peer, cmd string, args ...string) bool {
		if cmd == "UNLINK" {
			deleted = append(deleted, args[0])
		} else if len(args) > 0 && slices.Contains(deleted, args[0]) {
			reused = append(reused, args[0])
		}
		return false
	})
	newcomer := take(3)
	send(t, client, release(1), newcomer) // the queue empties, and starts again
	require.NotZero(t, newcomer.Ticket)
	send(t, client, release(2))
	require.Len(t, deleted, 2, "the queue and its gate")
	require.Empty(t, reused)
}
