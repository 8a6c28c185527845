package distributed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/wire"
)

const (
	scanPage    = 1000
	maxListed   = 100 // replicas, holders of a rule, or waiters on a key
	maxRules    = 4 * core.MaxRules
	readsAtOnce = 8
)

// Admin examines and steers a limiter from outside its fleet. It is not a
// replica, so it takes no share in an outage, and it needs no policy.
//
// All its methods but Pause walk the whole database with SCAN, in small steps and
// under the client's own timeouts. They are for operators, not for each request.
type Admin struct{ l *Limiter }

// Report is a limiter's state, read piece by piece while it runs.
type Report struct {
	Policy   limiter.Policy // of the replica that Redis heard from last, or the zero Policy
	Replicas Processes
	Keys     []KeyReport
	Partial  bool // there are more keys or rules than these
}

// KeyReport is the state of a key, of a scope's value, or of the global rules.
type KeyReport struct {
	Key     string
	Scope   string // in lower case, if Key is a scope's value
	Global  bool
	Paused  time.Duration // for how much longer
	Rules   []Usage
	Waiters Processes // from the head of the queue
	Err     error     // Redis holds something unreadable for this key
}

// Usage is a key's state under one rule.
type Usage struct {
	Rule       string        // its name or text, with "?" for a limit that is unknown
	Used       int64         // over Capacity when in debt
	Capacity   int64         // the limit, or a bucket's burst; -1 if the rule is not in the report's policy
	ResetAfter time.Duration // until nothing of a rate is used
	Holders    Processes     // the oldest first
}

// Processes lists up to 100 replicas, holders or waiters, and counts the rest.
type Processes struct {
	List []Process
	More int64
}

// Process is a replica, a holder or a waiter.
type Process struct {
	Host     string
	PID      int
	Age      time.Duration // of the permit, which may include its wait, or of the wait; as far as the process's clock agrees with Redis's
	Weight   int64         // the slots held, or the cost of a waiter that has only one
	Fallback bool          // a replica with WithFallback
}

// NewAdmin returns an Admin of the limiter called name. It waits up to timeout
// for each script. The client stays the caller's to close, after the Admin.
func NewAdmin(client redis.UniversalClient, name string, timeout time.Duration) (*Admin, error) {
	l, err := connect(client, name, limiter.Unlimited(), []Option{WithTimeout(timeout)})
	if err != nil {
		return nil, err
	}
	return &Admin{l}, nil
}

// Close stops the Admin's goroutines.
func (a *Admin) Close() error { return a.l.Close() }

// Pause is [limiter.Managed.Pause].
func (a *Admin) Pause(ctx context.Context, key string, d time.Duration) error {
	return a.l.Pause(ctx, key, d)
}

// Reset is [limiter.Managed.Reset] under every policy that key has been used with.
// It returns the number of rates that had usage to forget.
func (a *Admin) Reset(ctx context.Context, key string) (int64, error) {
	if _, err := a.l.policy.Load().CheckPause(ctx, key, 0); err != nil {
		return 0, err
	}
	var rates []string
	err := a.scan(ctx, a.l.keys.PatternOf(key), func(r *core.Rule, found string) {
		if found == key && r.Own() && r.IsRate() {
			rates = append(rates, a.l.keys.Of(r, key))
		}
	})
	if err != nil {
		return 0, err
	}
	var cleared int64
	for some := range slices.Chunk(rates, maxRules) {
		n, err := a.l.template.Client.Unlink(ctx, some...).Result()
		if cleared += n; err != nil {
			return cleared, adminError(ctx, err)
		}
	}
	return cleared, a.l.Reset(ctx, key) // ends the pause, and wakes the waiters
}

// Inspect reports on up to most keys that have any state. Those with holders,
// waiters or a pause come first.
func (a *Admin) Inspect(ctx context.Context, most int) (*Report, error) {
	if most < 1 {
		return nil, core.Invalid("the number of keys to report is %d, and must be at least 1", most)
	}
	return a.inspect(ctx, nil, most)
}

// InspectKey reports on key, on any scope that has it as a value, and on the
// global rules.
func (a *Admin) InspectKey(ctx context.Context, key string) (*Report, error) {
	return a.inspect(ctx, &key, maxListed)
}

func (a *Admin) inspect(ctx context.Context, only *string, most int) (*Report, error) {
	s, pattern, key := survey{most: most, subjects: map[subjectID]*subject{}}, a.l.keys.Pattern(), ""
	if only != nil {
		key, pattern = *only, a.l.keys.PatternOf(*only)
		s.add(core.KeyLine, key)
	}
	if _, err := a.l.policy.Load().CheckPause(ctx, key, 0); err != nil {
		return nil, err
	}
	report, err := a.readFleet(ctx)
	if err != nil {
		return nil, err
	}
	var known []*core.Rule
	if plan, err := core.Policy(report.Policy).Plan(); err == nil {
		known = plan.Rules
	}
	for _, r := range known {
		if r.Spec.Global {
			s.add(r, "")
		}
	}
	err = a.scan(ctx, pattern, func(r *core.Rule, found string) {
		if only == nil || found == key || r.Line.ID == globalLine {
			s.add(r, found)
		}
	})
	if err != nil {
		return nil, err
	}

	chosen := s.choose()
	report.Keys, report.Partial = make([]KeyReport, len(chosen)), s.partial
	errs := make([]error, readsAtOnce)
	var readers sync.WaitGroup
	for first := range readsAtOnce {
		readers.Go(func() {
			for i := first; i < len(chosen) && errs[first] == nil; i += readsAtOnce {
				report.Keys[i], errs[first] = a.readKey(ctx, chosen[i], known)
			}
		})
	}
	readers.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return report, nil
}

// scan calls visit, one call at a time, for each rule or line that has a Redis key
// under pattern. It may visit one twice.
func (a *Admin) scan(ctx context.Context, pattern string, visit func(r *core.Rule, key string)) error {
	var mu sync.Mutex
	rules := map[string]*core.Rule{}
	walk := func(node redis.Cmdable) error {
		keys := node.Scan(ctx, 0, pattern, scanPage).Iterator()
		for redisKey := range keys.Vals(ctx) {
			id, key := a.l.keys.Split(redisKey)
			mu.Lock()
			if rules[id] == nil {
				rules[id] = wire.RuleOf(id)
			}
			if rules[id] != nil {
				visit(rules[id], key)
			}
			mu.Unlock()
		}
		return keys.Err()
	}
	type masters interface {
		ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
	}
	if c, ok := a.l.template.Client.(masters); ok {
		return adminError(ctx, c.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error { return walk(node) }))
	}
	return adminError(ctx, walk(a.l.template.Client))
}

func (a *Admin) readFleet(ctx context.Context) (*Report, error) {
	ping := a.l.newOp(wire.Request{Verb: wire.Ping, Tag: a.l.keys.Home()}, nil)
	if err := a.l.do(ctx, ping); err != nil {
		return nil, err
	}
	witness, err := a.l.template.Client.Get(ctx, a.l.keys.Witness()).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, adminError(ctx, err)
	}
	report := &Report{}
	_, text, _ := strings.Cut(witness, " ")
	_ = report.Policy.Set(text) // or else it stays unknown

	members, more, err := a.readSet(ctx, a.l.keys.Roster(), ping.Now)
	slices.Sort(members)
	report.Replicas.More = more
	for _, text := range members {
		m := wire.ParseMember(text)
		report.Replicas.List = append(report.Replicas.List, Process{Host: m.Host, PID: m.PID, Fallback: strings.HasSuffix(text, sharerMark)})
	}
	return report, err
}

// readKey reads s under the known rules that count by it, and any others that it has.
func (a *Admin) readKey(ctx context.Context, s *subject, known []*core.Rule) (KeyReport, error) {
	claims := core.Claims{{Rule: s.queue, Key: s.key}}
	for _, r := range known {
		if r.Line.ID == s.line && r.Kind != algo.Unlimited {
			claims = append(claims, core.Claim{Rule: r, Key: s.key})
			delete(s.rules, r.ID)
		}
	}
	firstUnknown := len(claims)
	for _, id := range slices.Sorted(maps.Keys(s.rules)) {
		claims = append(claims, core.Claim{Rule: s.rules[id], Key: s.key})
	}
	// A peek each, so that one unreadable value hides no other.
	k := KeyReport{Key: s.key, Scope: s.scope, Global: s.line == globalLine}
	for i, c := range claims {
		peek := a.l.newOp(wire.Request{Verb: wire.Peek}, claims[i:i+1])
		err := a.l.do(ctx, peek)
		switch {
		case err != nil && !errors.Is(err, limiter.ErrUnavailable) && ctx.Err() == nil && peek.Verdict < 0:
			k.Err, err = err, nil
		case err != nil:
		case i == 0:
			k.Paused = core.Micros(peek.Paused)
			k.Waiters, err = a.readWaiters(ctx, a.l.keys.Of(c.Rule, c.Key), peek.Now)
		default:
			var u Usage
			u, err = a.readUsage(ctx, c, peek.Usage[0], i < firstUnknown)
			k.Rules = append(k.Rules, u)
		}
		if err != nil {
			return k, err
		}
	}
	return k, nil
}

func (a *Admin) readUsage(ctx context.Context, c core.Claim, state wire.Usage, known bool) (Usage, error) {
	u, key := Usage{Rule: c.Rule.Label, Used: state.Used, Capacity: c.Rule.Capacity}, a.l.keys.Of(c.Rule, c.Key)
	if !known {
		if u.Capacity = -1; c.Rule.Spec.Name == "" {
			u.Rule = "?" + strings.TrimLeft(u.Rule, "0123456789")
		}
	}
	switch {
	case u.Used == 0:
		return u, nil
	case c.Rule.IsRate():
		left, err := a.l.template.Client.PTTL(ctx, key).Result()
		u.ResetAfter = max(left, 0)
		return u, adminError(ctx, err)
	}
	members, more, err := a.readSet(ctx, key, state.Now)
	u.Holders.More = more
	for _, text := range members {
		u.Holders.add(wire.ParseMember(text), state.Now)
	}
	slices.SortFunc(u.Holders.List, func(a, b Process) int { return cmp.Compare(b.Age, a.Age) })
	return u, err
}

// readWaiters leaves out those of dead replicas, whose marks in the line have run out.
func (a *Admin) readWaiters(ctx context.Context, key string, now int64) (Processes, error) {
	members, more, err := a.readSet(ctx, key, 0)
	if err != nil || len(members) == 0 {
		return Processes{}, err
	}
	replicas := make([]string, len(members))
	for i, text := range members {
		replicas[i] = wire.ParseMember(text).Replica
	}
	marks, err := a.l.template.Client.ZMScore(ctx, key, replicas...).Result()
	waiters := Processes{More: more}
	for i, mark := range marks {
		if int64(-mark) > now {
			waiters.add(wire.ParseMember(members[i]), now)
		}
	}
	return waiters, adminError(ctx, err)
}

// readSet returns the first members with a score above floor, and how many follow.
func (a *Admin) readSet(ctx context.Context, key string, floor int64) (members []string, more int64, err error) {
	client, above := a.l.template.Client, "("+strconv.FormatInt(floor, 10)
	members, err = client.ZRangeArgs(ctx, redis.ZRangeArgs{Key: key, ByScore: true, Start: above, Stop: "+inf", Count: maxListed}).Result()
	if len(members) == maxListed {
		more, err = client.ZCount(ctx, key, above, "+inf").Result()
	}
	return members, max(more-maxListed, 0), adminError(ctx, err)
}

func (ps *Processes) add(m wire.Member, now int64) {
	ps.List = append(ps.List, Process{Host: m.Host, PID: m.PID, Age: core.Micros(max(now-m.Number, 0)), Weight: m.Weight})
}

// adminError tells a refusal of a plain command from a Redis that is away.
func adminError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if _, refused := errors.AsType[redis.Error](err); refused {
		return fmt.Errorf("limiter: Redis refused the call: %w", err)
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", limiter.ErrUnavailable, err))
}

var globalLine = core.NewRule(core.Spec{Global: true}, 0).Line.ID
