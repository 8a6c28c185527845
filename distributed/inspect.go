package distributed

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/backend"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

const readsAtOnce = 8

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
	if err := core.CheckKey(key); err != nil {
		return nil, err
	}
	return a.inspect(ctx, &key, maxListed)
}

// InspectTarget reports on t alone, as the only one of the Keys, and for [limiter.Everyone]
// on the global rules. It takes a few round trips, however large the database is. In
// return it lists no holders or waiters, nor usage under a policy that no replica has.
func (a *Admin) InspectTarget(ctx context.Context, t limiter.Target) (*Report, error) {
	target := core.OpaqueTarget(t).Open()
	if err := target.Check(); err != nil {
		return nil, err
	}
	report, census, err := a.summary(ctx)
	if err != nil {
		return nil, err
	}
	s := survey{most: 1, subjects: map[subjectID]*subject{}}
	s.add(target.Queue, target.Value)
	for _, plan := range census.plans() {
		for _, rule := range plan.Rules {
			if rule.Queue.ID != target.Queue.ID {
				continue
			}
			s.add(rule, target.Value)
			if rule.UsageID != rule.ID { // a named window, which has a second key for each period
				s.add(cmp.Or(wire.RuleOf(rule.UsageID), rule), target.Value)
			}
		}
	}
	r := a.reader(report, &census)
	r.usageOnly = true
	return r.read(ctx, report, &s)
}

func (a *Admin) inspect(ctx context.Context, only *string, most int) (*Report, error) {
	s, pattern := survey{most: most, subjects: map[subjectID]*subject{}}, a.l.link.Sender.Keys.Pattern()
	if only != nil {
		pattern = a.l.link.Sender.Keys.PatternOf(*only)
		s.add(core.KeyQueue, *only)
	}
	report, census, err := a.summary(ctx)
	if err != nil {
		return nil, err
	}
	r := a.reader(report, &census)
	for _, rule := range r.usual {
		if rule.Spec.Global {
			s.add(rule.Queue, "")
		}
	}
	err = a.l.scanRules(ctx, pattern, func(rule *core.Rule, found string) error {
		if only == nil || found == *only || rule.Queue == core.GlobalQueue {
			s.add(rule, found)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r.read(ctx, report, &s)
}

// readEach returns what read does for each item, with a few reads under way at a time.
func readEach[Item, Result any](items []Item, read func(Item) (Result, error)) ([]Result, error) {
	results, errs := make([]Result, len(items)), make([]error, readsAtOnce)
	var readers sync.WaitGroup
	for first := range readsAtOnce {
		readers.Go(func() {
			for i := first; i < len(items) && errs[first] == nil; i += readsAtOnce {
				results[i], errs[first] = read(items[i])
			}
		})
	}
	readers.Wait()
	return results, cmp.Or(errs...)
}

// reader reads the state of keys.
type reader struct {
	*Limiter
	usual     []*core.Rule // of the report's policy
	plans     []*core.Plan // in use
	morePlans bool         // there may be others, of replicas that list none or have left
	usageOnly bool         // it leaves out holders and waiters
}

func (a *Admin) reader(report *Report, c *census) *reader {
	r := &reader{Limiter: a.l, plans: plansOf(c.policies), morePlans: c.unlisted > 0 || len(c.replicas) == 0}
	if plan, err := core.Policy(report.Policy).Plan(); err == nil {
		r.usual = plan.Rules
	}
	return r
}

// read completes a report with the keys that a survey has chosen.
func (r *reader) read(ctx context.Context, report *Report, s *survey) (*Report, error) {
	keys, err := readEach(s.choose(), func(chosen *subject) (KeyReport, error) { return r.readKey(ctx, chosen) })
	if err != nil {
		return nil, err
	}
	report.Keys, report.Partial = keys, s.partial
	return report, nil
}

// readKey reads s under the usual rules that count by it, its override's, and any others
// that it has usage under.
func (r *reader) readKey(ctx context.Context, s *subject) (KeyReport, error) {
	k := KeyReport{Key: s.target.Value, Scope: s.target.Scope, Global: s.target.Queue == core.GlobalQueue}
	shown, err := r.look(ctx, s.target.Queue, k.Key)
	if err == nil {
		k.Paused = core.Micros(shown.Outcome.Paused)
	}
	if err == nil && !r.usageOnly {
		k.Waiters, err = r.readWaiters(ctx, s.target, shown.Now)
	}
	overrides, lifted := r.overridesOf(s.target)
	always := slices.Concat(r.usual, overrides) // these are shown even if nothing is used
	var rules []*core.Rule
	for _, rule := range slices.Concat(always, slices.SortedFunc(maps.Values(s.rules), byID)) {
		if rule.Queue.ID == s.target.Queue.ID && rule.Kind != algo.Unlimited && withID(rules, rule.ID) == nil {
			rules = append(rules, rule)
		}
	}
	// One look each, so that an unreadable value hides no other.
	for _, rule := range rules {
		if errors.Is(err, wire.ErrBroken) {
			k.Err, err = err, nil
		}
		if err != nil {
			return k, err
		}
		l := limits{certain: withID(overrides, rule.ID)}
		if !lifted {
			l.candidates = r.candidates(rule.ID)
		}
		var (
			u      Usage
			stored bool
		)
		u, stored, err = r.readUsage(ctx, rule, k.Key, l)
		if err == nil && (u.Used > 0 || withID(always, rule.ID) != nil) {
			k.Rules = append(k.Rules, u)
		}
		k.Active = k.Active || stored
	}
	if errors.Is(err, wire.ErrBroken) {
		k.Err, err = err, nil
	}
	return k, err
}

// overridesOf returns the rules that operators have put over a target's, those that win
// first, and whether the policy's own have been lifted.
func (r *reader) overridesOf(target core.Target) (rules []*core.Rule, lifted bool) {
	for _, t := range []core.Target{target, backend.Everyone} {
		if o, _ := r.rules.Controls.Get(t); o != nil && !lifted {
			rules, lifted = append(rules, o.Rules...), o.Lifts()
		}
	}
	return rules, lifted
}

// withID returns the first of rules that has an ID, or nil.
func withID(rules []*core.Rule, id string) *core.Rule {
	if at := slices.IndexFunc(rules, func(r *core.Rule) bool { return r.ID == id }); at >= 0 {
		return rules[at]
	}
	return nil
}

func byID(a, b *core.Rule) int { return cmp.Compare(a.ID, b.ID) }

// candidates returns the different rules in use that have an ID.
func (r *reader) candidates(id string) (rules []*core.Rule) {
	for _, plan := range r.plans {
		for _, rule := range plan.Rules {
			if rule.ID == id && !slices.ContainsFunc(rules, rule.Equal) {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

func (r *reader) look(ctx context.Context, rule *core.Rule, key string) (*wire.Take, error) {
	t := &wire.Take{Header: r.link.Header(key), Action: wire.Look, Claims: core.Claims{{Rule: rule, Key: key}}}
	return t, r.link.Do(ctx, store.Wait, t)[0]
}

// limits is what is known of a key's limit under one rule. Redis holds usage and no limits.
type limits struct {
	certain    *core.Rule   // an override's, or nil
	candidates []*core.Rule // of the policies in use, any of which the key's calls may pass
}

// readUsage reads a key under a rule, and reports whether Redis has stored anything for that.
// It gives a limit only if no other is possible.
func (r *reader) readUsage(ctx context.Context, rule *core.Rule, key string, l limits) (u Usage, stored bool, err error) {
	known := l.certain
	if known == nil && len(l.candidates) == 1 && !r.morePlans {
		known = l.candidates[0]
	}
	// A bucket keeps the rate of its last charge, which tells the key's plan from the others.
	byRate := l.certain == nil && rule.Kind == algo.Bucket
	if known != nil && known.Capacity > 0 && !byRate {
		rule = known
	} else {
		rule = cmp.Or(wire.RuleOf(rule.ID), rule)
	}
	shown, err := r.look(ctx, rule, key)
	if err != nil {
		return u, false, err
	}
	state := &shown.Usage[0]
	if byRate && state.Used > 0 {
		known = onlyAtRate(l.candidates, state.Under(rule))
	}
	u = Usage{Rule: rule.Label, Used: state.Used, Capacity: -1}
	if known != nil {
		u.Rule, u.Capacity = known.Label, known.Capacity
	} else if rule.Spec.Name == "" {
		u.Rule = "?" + strings.TrimLeft(u.Rule, "0123456789")
	}
	redisKey := r.link.Sender.Keys.Of(r.link.Layout(), rule.ID, key)
	switch {
	case u.Used == 0 && rule.Kind == algo.Bucket: // whose Redis key lasts for whole seconds
		found, err := r.link.Client().Exists(ctx, redisKey).Result()
		return u, found > 0, plainError(ctx, err)
	case u.Used == 0:
	case rule.Kind == algo.Bucket:
		meter := algo.Meter{State: &state.State, Rule: state.Under(rule), Now: state.Now}
		u.ResetAfter = core.Micros(meter.Reset())
	case rule.IsRate():
		left, err := r.link.Client().PTTL(ctx, redisKey).Result()
		u.ResetAfter = max(left, 0)
		return u, true, plainError(ctx, err)
	case !r.usageOnly:
		u.Holders, err = r.readHolders(ctx, redisKey, state.Now)
	}
	return u, u.Used > 0, err
}

func (r *reader) readHolders(ctx context.Context, redisKey string, now int64) (Processes, error) {
	members, more, err := r.readPage(ctx, redisKey, above(now), "+inf")
	holders := Processes{More: more}
	for _, text := range members {
		holders.add(wire.ParseMember(text), now)
	}
	slices.SortFunc(holders.List, func(a, b Process) int { return cmp.Compare(b.Age, a.Age) })
	return holders, err
}

// onlyAtRate returns the one bucket among rules that refills at a rate, or else nil.
func onlyAtRate(rules []*core.Rule, rate *algo.Rule) *core.Rule {
	rules = slices.DeleteFunc(slices.Clone(rules), func(r *core.Rule) bool { return r.Num != rate.Num || r.Den != rate.Den })
	if len(rules) != 1 {
		return nil
	}
	return rules[0]
}

// readWaiters reads a queue, and then its gate, which has the waiters of older releases.
func (r *reader) readWaiters(ctx context.Context, t core.Target, now int64) (waiters Processes, _ error) {
	keys, layout := r.link.Sender.Keys, r.link.Layout()
	for _, scores := range wire.WaiterScores {
		members, more, err := r.readPage(ctx, keys.Queue(layout, t.Queue, t.Value), strconv.FormatInt(scores[0], 10), above(scores[1]))
		if err != nil {
			return waiters, err
		}
		waiters.More += more
		for _, text := range members {
			waiters.add(wire.ParseQueued(text), now)
		}
	}
	gate := keys.Of(layout, t.Queue.ID, t.Value)
	members, more, err := r.readPage(ctx, gate, above(0), "+inf")
	if err != nil || len(members) == 0 {
		return waiters, err
	}
	replicas := make([]string, len(members))
	for i, text := range members {
		replicas[i] = wire.ParseMember(text).Replica
	}
	aliveUntil, err := r.link.Client().ZMScore(ctx, gate, replicas...).Result()
	for i, negated := range aliveUntil {
		if int64(-negated) > now && replicas[i] != wire.FleetReplica {
			waiters.add(wire.ParseMember(members[i]), now)
		}
	}
	waiters.More += more
	return waiters, plainError(ctx, err)
}

// readPage returns the first members in a range of scores, and how many follow.
func (r *reader) readPage(ctx context.Context, key, from, to string) (members []string, more int64, err error) {
	client := r.link.Client()
	members, err = client.ZRangeArgs(ctx, redis.ZRangeArgs{Key: key, ByScore: true, Start: from, Stop: to, Count: maxListed}).Result()
	if len(members) == maxListed {
		more, err = client.ZCount(ctx, key, from, to).Result()
	}
	return members, max(more-maxListed, 0), plainError(ctx, err)
}

func (ps *Processes) add(m wire.Member, now int64) {
	if len(ps.List) == maxListed {
		ps.More++
		return
	}
	ps.List = append(ps.List, Process{Host: m.Host, PID: m.PID, Age: core.Micros(max(now-m.Number, 0)), Weight: m.Weight, Priority: m.Priority})
}
