package local

import (
	"context"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/engine"
)

// wait decides a call as a waiter, which may turn out not to have to wait.
func (l *Limiter) wait(ctx context.Context, key string, n int64, args []limiter.Arg) (limiter.Permit, error) {
	w, ok := l.spare.Get().(*engine.Waiter)
	if !ok {
		w = engine.NewWaiter()
	}
	claims, err := l.rules.Resolve(&w.Call, w.Claims[:0], core.ToCharge, key, n, args)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return limiter.Permit{}, err
	}
	w.Ctx, w.Key, w.Ticket = ctx, key, 0
	w.Claims, w.Args = claims, append(w.Args[:0], args...)
	if l.queues.Join(w) {
		defer l.observers.Queued()()
	}
	if done := ctx.Done(); done == nil {
		<-w.Ready
	} else {
		select {
		case <-w.Ready:
		case <-done:
			l.queues.Retry(w)
			<-w.Ready
		}
	}
	p, err := w.Permit, w.Err
	if err == nil {
		l.observers.Held(w.Claims, 1)
	}
	w.Ctx = nil
	l.spare.Put(w)
	return p, err
}
