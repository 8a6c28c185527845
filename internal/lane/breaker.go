package lane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/internal/wire"
)

// tolerated is how many round trips in a row fail before the breaker opens.
const tolerated = 3

// Outage returns the error for callers while the breaker is open, or else nil.
func (ln *Lane) Outage() error {
	if err := ln.outage.Load(); err != nil {
		return *err
	}
	return nil
}

// Mend lets chores through an open breaker, or stops doing so.
func (ln *Lane) Mend(on bool) { ln.mending.Store(on) }

// TakesChores reports whether a chore would be sent.
func (ln *Lane) TakesChores() bool { return ln.Outage() == nil || ln.mending.Load() }

// Restore closes the breaker.
func (ln *Lane) Restore() {
	ln.mu.Lock()
	defer ln.mu.Unlock()
	ln.failures = 0
	ln.outage.Store(nil)
	ln.mending.Store(false)
}

// failLocked counts a failed round trip, and reports whether it opened the
// breaker. Callers that are still queued then get their answer at once.
func (ln *Lane) failLocked(err error) bool {
	if ln.failures++; ln.failures < tolerated || ln.Outage() != nil {
		return false
	}
	ln.outage.Store(&err)
	for _, b := range ln.queue {
		b.endLocked(err)
	}
	ln.queue = nil
	return true
}

type failureKind uint8

const (
	silent    failureKind = iota // no answer, so the script may have run
	away                         // no connection, or a server that is not serving
	busy                         // the script did not run, and soon may
	exhausted                    // the server answers, but is out of memory
)

// failure is an ErrUnavailable.
type failure struct {
	cause error
	kind  failureKind
}

func (f *failure) Error() string { return fmt.Sprintf("%v: %v", core.ErrUnavailable, f.cause) }

// Is lets the cause show, except that the end of a batch's context must not pass
// for the end of the caller's.
func (f *failure) Is(target error) bool {
	return target == core.ErrUnavailable ||
		target != context.Canceled && target != context.DeadlineExceeded && errors.Is(f.cause, target)
}

// As lets the cause show.
func (f *failure) As(target any) bool { return errors.As(f.cause, target) }

// Silence returns the error for a timeout.
func Silence(timeout time.Duration) error {
	return &failure{fmt.Errorf("no answer from Redis within %v", timeout), silent}
}

// classify tells an outage from a refusal, such as a wrong password, that waiting
// does not cure and that fallback must not hide.
func classify(err error) error {
	if errors.Is(err, wire.ErrMalformed) {
		return err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("limiter: cannot trust Redis: %w", err)
	}
	if needsPassword(err) {
		return fmt.Errorf("limiter: Redis wants a password (NOAUTH): %w", err)
	}
	if redis.IsAuthError(err) || redis.IsPermissionError(err) {
		return fmt.Errorf("limiter: Redis refused the call: %w", err)
	}
	if _, answered := errors.AsType[redis.Error](err); !answered {
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			return &failure{err, away}
		}
		return &failure{err, silent}
	}
	// From inside a script, servers wrap these codes in words of their own.
	for word := range strings.FieldsSeq(err.Error()) {
		switch strings.TrimPrefix(word, "-") {
		case "TRYAGAIN", "ASK", "MOVED":
			return &failure{err, busy}
		case "OOM":
			return &failure{err, exhausted}
		case "LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS", "MISCONF", "BUSY", "NOSCRIPT":
			return &failure{err, away}
		}
	}
	if redis.IsMaxClientsError(err) {
		return &failure{err, away}
	}
	return fmt.Errorf("limiter: Redis refused the call: %w", err)
}

func needsPassword(err error) bool {
	return redis.HasErrorPrefix(err, "Protocol error: unauthenticated")
}

func kindOf(err error) (failureKind, bool) {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.kind, true
	}
	return 0, false
}

// IsOutage reports whether err counts against the breaker.
func IsOutage(err error) bool {
	kind, ok := kindOf(err)
	return ok && (kind == silent || kind == away)
}

// Busy reports whether err is a passing refusal of an operation that did not run.
func Busy(err error) bool {
	kind, ok := kindOf(err)
	return ok && kind == busy
}

// Ambiguous reports whether err leaves open whether an operation that was sent ran.
func Ambiguous(err error) bool {
	kind, ok := kindOf(err)
	return ok && kind == silent || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
