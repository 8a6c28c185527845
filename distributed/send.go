package distributed

import (
	"cmp"
	"context"
	"time"

	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/lane"
	"github.com/limiter/limiter/internal/wire"
)

// busyPause is the wait before asking again while a cluster moves a slot.
const busyPause = 2 * time.Millisecond

// newOp returns an operation on its own copy of claims.
func (l *Limiter) newOp(req wire.Request, claims core.Claims) *lane.Op {
	op := lane.NewOp()
	if op.Ask(req, claims); len(claims) > 0 {
		op.Tag = l.keys.Tag(claims[0].Key)
	}
	return op
}

func (l *Limiter) submit(op *lane.Op) { l.routes[op.Tag].Load().Submit(op) }

// await waits for a submitted op, and sends it again if it needs the general script.
func (l *Limiter) await(ctx context.Context, op *lane.Op) error {
	err := l.awaitRun(ctx, op)
	if err == nil && op.Verdict == wire.Diverted {
		op.General = true
		return l.do(ctx, op)
	}
	return err
}

// awaitRun sends op again while Redis is too busy to run it, for up to the timeout.
func (l *Limiter) awaitRun(ctx context.Context, op *lane.Op) error {
	err := op.Wait(ctx)
	if err == nil || !lane.Busy(err) {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	for busy := err; ; {
		if !sleep(patience, busyPause, nil) {
			return cmp.Or(ctx.Err(), busy)
		}
		l.submit(op)
		if err = op.Wait(patience); ctx.Err() == nil && patience.Err() != nil && lane.Ambiguous(err) {
			return lane.Silence(l.timeout)
		} else if !lane.Busy(err) {
			return err
		}
	}
}

// do runs an operation whose claims are all in one slot.
func (l *Limiter) do(ctx context.Context, op *lane.Op) error {
	l.submit(op)
	return l.await(ctx, op)
}

// doEach runs ops side by side, and returns the error of each.
func (l *Limiter) doEach(ctx context.Context, ops []*lane.Op) []error {
	for _, op := range ops {
		l.submit(op)
	}
	errs := make([]error, len(ops))
	for i, op := range ops {
		errs[i] = l.await(ctx, op)
	}
	return errs
}

// spans reports whether claims fall in different slots of a cluster.
func (l *Limiter) spans(claims core.Claims) bool {
	for i := 1; l.cluster != nil && i < len(claims); i++ {
		if claims.Opens(i) && l.keys.Tag(claims[i].Key) != l.keys.Tag(claims[0].Key) {
			return true
		}
	}
	return false
}

// split returns the operations that do req for claims: one, or one per line
// where they span slots.
func (l *Limiter) split(req wire.Request, claims core.Claims) []*lane.Op {
	if !l.spans(claims) {
		return []*lane.Op{l.newOp(req, claims)}
	}
	var parts []*lane.Op
	for start, end := 0, 1; end <= len(claims); end++ {
		if end == len(claims) || claims.Opens(end) {
			part := l.newOp(req, claims[start:end])
			if req.Labels != nil {
				part.Labels = req.Labels[start:end]
			}
			parts, start = append(parts, part), end
		}
	}
	return parts
}

// doSplit runs req for claims wherever they are, and joins the replies.
func (l *Limiter) doSplit(ctx context.Context, req wire.Request, claims core.Claims) (*lane.Op, error) {
	parts := l.split(req, claims)
	if err := cmp.Or(l.doEach(ctx, parts)...); err != nil {
		return nil, err
	}
	return join(parts), nil
}

// join returns an operation with one reply made of those to its parts.
func join(parts []*lane.Op) *lane.Op {
	if len(parts) == 1 {
		return parts[0]
	}
	whole := lane.NewOp()
	whole.Reply = parts[0].Reply
	whole.Usage = append([]wire.Usage(nil), whole.Usage...)
	for _, part := range parts[1:] {
		if whole.Verdict == wire.OK || part.Verdict == wire.Denied {
			whole.Verdict = part.Verdict
		}
		if whole.Ours.Label == "" {
			whole.Ours = wire.Head{Claim: part.Ours.Claim + len(whole.Usage), Label: part.Ours.Label}
		}
		whole.Queued |= part.Queued << len(whole.Usage)
		whole.Usage = append(whole.Usage, part.Usage...)
		whole.Expect(part.Due)
	}
	return whole
}
