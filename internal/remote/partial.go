package remote

import (
	"context"
	"slices"

	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/store"
	"github.com/limiter/limiter/internal/wire"
)

// takePart is take for a call that does not wait, and would accept less than its weight.
// Only the general script can work out a part. So the call first asks a fast script for all
// of its weight, unless its key has lately been short of that.
func (r *Remote) takePart(ctx context.Context, call *core.Call, terms *wire.Terms, claims core.Claims) (Result, error) {
	asked := terms.Asked
	tooSmall := func(c core.Claim) bool { return c.Rule.CountsN() && c.Rule.Capacity < call.N }
	if !r.short.has(claims[:1], asked) && !r.link.Spans(claims) && !slices.ContainsFunc(claims, tooSmall) {
		claims.Grant(call.N)
		res, err := r.take(ctx, store.Try, call, terms, claims, 0)
		if err == nil && res.Passed {
			return res, nil
		}
		claims.Grant(call.Least)
		if err != nil {
			return res, err
		}
		var cancel context.CancelFunc
		ctx, cancel = r.link.Within(ctx, asked)
		defer cancel()
	}
	res, err := r.take(ctx, store.Try, call, terms, claims, 0)
	if res.Granted < call.N {
		r.short.add(&claims[0], asked)
	}
	return res, err
}
