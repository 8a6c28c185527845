package httplimit

import (
	"math"
	"time"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// quota is what a client is told of one rule.
type quota struct {
	limiter.Status
	rule *core.Rule // nil if the permit is a wrapper's or another back end's
	text *ruleText
}

// quotasOf returns p's rules and, among them, the one that binds. Unlimited rules are
// left out. One rule, the usual case, is put in one so that nothing is allocated.
func quotasOf(p limiter.Permit, one *[1]quota) (quotas []quota, binding *quota) {
	source := core.Permit(p).Source()
	if source == nil {
		return nil, nil
	}
	if source.Rule != nil {
		q := &one[0]
		q.Status, q.rule = limiter.Status(core.Permit(p).Status()), source.Rule
		if !q.complete() {
			return nil, nil
		}
		return one[:], q
	}
	statuses, strictest := p.Statuses(), p.Status()
	rules, _ := source.Grant.(ruled)
	quotas = make([]quota, 0, len(statuses))
	at := -1
	for i, s := range statuses {
		q := quota{Status: s}
		if rules != nil {
			q.rule = rules.RuleAt(i)
		}
		if !q.complete() {
			continue
		}
		if at < 0 || s == strictest {
			at = len(quotas)
		}
		quotas = append(quotas, q)
	}
	if at < 0 {
		return nil, nil
	}
	return quotas, &quotas[at]
}

// ruled is a grant of this module's back ends. A Status does not say which algorithm its
// rule has, and untilMore needs to know.
type ruled interface{ RuleAt(index int) *core.Rule }

// complete fills in the rest of q from its Status, and reports whether it has a limit to tell of.
func (q *quota) complete() bool {
	if q.Limit <= 0 || q.Limit == math.MaxInt64 {
		return false
	}
	if q.Paused {
		q.Remaining = 0 // the quota is unspent, but none of it can be used
	}
	q.text = textOf(&q.Status)
	return true
}

// untilMore returns how long the client has to make do with Remaining, or 0 if that is
// not known.
func (q *quota) untilMore() time.Duration {
	switch {
	case q.Denied:
		return retryAfter(&q.Status)
	case q.Used == 1 || q.rule != nil && q.rule.Kind == algo.Fixed:
		return q.ResetAfter
	case q.rule != nil && q.rule.Kind == algo.Bucket && q.Used > 0:
		// The next token comes first, and the others that are used follow at the rule's rate.
		each := float64(q.rule.Den) / float64(q.rule.Num) * float64(time.Microsecond)
		next := float64(q.ResetAfter) - float64(min(q.Used, q.Burst)-1)*each
		return max(time.Duration(min(next, each)), 1)
	case q.Remaining > 0:
		return q.ResetAfter // a sliding window may have more before then, and that harms no client
	}
	return 0 // a client would stand still for longer than it has to
}

// resetTime returns the Unix time of X-RateLimit-Reset, which is never too early.
func (q *quota) resetTime() int64 {
	wait, now := q.untilReset(), time.Now()
	if q.endsOnASecond() && wait == q.ResetAfter {
		// The wait was measured a moment ago, so from now it reaches just past the window's
		// end, and midnight would be rounded up to 00:00:01.
		return now.Add(wait).Round(time.Second).Unix()
	}
	return now.Unix() + roundUp(time.Duration(now.Nanosecond())+wait, time.Second)
}

// endsOnASecond reports whether q's windows are known to end on whole seconds.
func (q *quota) endsOnASecond() bool {
	if q.rule != nil && q.rule.Calendar != nil {
		return q.rule.Calendar.Clock%time.Second == 0 // an anchor can have a fraction
	}
	return q.rule != nil && q.rule.Spec.Aligned && q.Window%time.Second == 0
}

// untilReset returns the wait that X-RateLimit-Reset announces. Clients take it for the
// time to retry if nothing is left, and otherwise for the time when all is back.
func (q *quota) untilReset() time.Duration {
	if q.Denied || q.Remaining == 0 {
		if d := q.untilMore(); d > 0 {
			return d
		}
	}
	return q.ResetAfter
}

// retryAfter returns the wait after a denial. A concurrency rule cannot know it, and a
// wait of 0 would invite a busy loop.
func retryAfter(s *limiter.Status) time.Duration {
	if s.RetryAfter <= 0 {
		return time.Second
	}
	return s.RetryAfter
}
