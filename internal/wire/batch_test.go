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
)

type ask struct {
	policy, key string
	n           int64
}

func send(t *testing.T, client *redis.Client, ops ...*Op) {
	sender := Sender{Keys: NewKeys("batch"), Replica: "host/1/A", Lease: 1e7, Trusted: func() string { return "" }}
	calls := sender.Calls(t.Context(), slices.Clone(ops))
	require.Len(t, calls, 1)
	calls[0].WithSource(t.Context())
	require.NoError(t, client.Process(t.Context(), calls[0]))
	require.NoError(t, calls[0].Finish())
}

// inOneBatch returns for each call its verdict and what remains under each rule.
func inOneBatch(t *testing.T, asks ...ask) (answers []string) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	defer client.Close()
	var ops []*Op
	for _, a := range asks {
		plan, err := core.Parse(a.policy).Plan()
		require.NoError(t, err)
		claims, _, err := core.Resolve[core.Arg](nil, plan, core.ToCharge, a.key, a.n, nil)
		require.NoError(t, err)
		ops = append(ops, &Op{Request: Request{Verb: Take, Claims: claims}})
		if plan.Slots {
			ops[len(ops)-1].Text = fmt.Sprint("lease", len(ops))
		}
	}
	send(t, client, ops...)
	for _, op := range ops {
		answer := map[Verdict]string{OK: "ok", Denied: "denied", Diverted: "diverted"}[op.Verdict]
		if op.Verdict != Diverted {
			op.Answer(op.Claims, op.Verdict == OK)
			for _, c := range op.Claims {
				answer += fmt.Sprint(" ", c.Remaining)
			}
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
			want.Advance(&r.Rule, &r.Rule, now.UnixMicro(), 0)
			want.Charge(&r.Rule, cost, now.UnixMicro())
			op := &Op{Request: Request{Verb: Take, General: true, Claims: core.Claims{{Rule: r, Cost: cost}}}}
			send(t, client, op)
			require.Equal(t, want, op.Usage[0].State)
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

func TestMergedCallsShareASemaphoresGateUnderOneRuleOnly(t *testing.T) {
	const rule = "5 concurrent"
	require.Equal(t, []string{"ok 2", "diverted", "diverted", "ok 1", "denied 2", "ok 0"},
		inOneBatch(t, ask{rule, "a", 3}, ask{"9 concurrent", "a", 3}, ask{rule + " as other", "a", 1},
			ask{rule, "b", 4}, ask{rule, "a", 3}, ask{rule, "a", 2}))
}

func TestMergedCallsShareAWiderRuleUnderOneLimitOnly(t *testing.T) {
	const small, large = "5/h; 8/h global", "5/h; 80/h global"
	require.Equal(t, []string{"ok 2 5", "ok 1 1", "denied 5 1", "diverted"},
		inOneBatch(t, ask{small, "a", 3}, ask{small, "b", 4}, ask{small, "c", 2}, ask{large, "d", 5}))
}

// While its cluster slot moves, such a script would stop there, half done.
func TestTheSlotsScriptUsesNoKeyAfterDeletingIt(t *testing.T) {
	mini := miniredis.RunT(t)
	client := redis.NewClient(&redis.Options{Addr: mini.Addr()})
	defer client.Close()
	claims := core.Claims{{Rule: rules(t, "1 concurrent")[0], Key: "k", Cost: 1}}
	op := func(verb Verb, number int) *Op {
		id := fmt.Sprint("host/1/A/", number)
		return &Op{Request: Request{Verb: verb, Claims: claims, Text: id, Labels: []string{id + " " + HeirShape(claims) + " 1"}}}
	}
	send(t, client, op(Take, 1), op(Take, 2))

	var deleted, reused []string
	mini.Server().SetPreHook(func(_ *server.Peer, cmd string, args ...string) bool {
		if cmd == "UNLINK" {
			deleted = append(deleted, args[0])
		} else if len(args) > 0 && slices.Contains(deleted, args[0]) {
			reused = append(reused, args[0])
		}
		return false
	})
	newcomer := op(Take, 3)
	send(t, client, op(Release, 1), newcomer) // the line empties, and starts again
	require.NotZero(t, newcomer.Ticket)
	send(t, client, op(Release, 2))
	require.Len(t, deleted, 1)
	require.Empty(t, reused)
}
