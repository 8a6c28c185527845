package wire

import (
	"errors"
	"strconv"
	"strings"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// ErrMalformed is a reply that cannot be read.
var ErrMalformed = errors.New("limiter: Redis holds or returned a value that is not a limiter's")

// reader takes values off a reply. After a surprise it gives zeros, and has an err.
type reader struct {
	values []any
	err    error
}

func next[T any](r *reader) (value T) {
	ok := len(r.values) > 0
	if ok {
		value, ok = r.values[0].(T)
		r.values = r.values[1:]
	}
	if !ok {
		r.err = ErrMalformed
	}
	return value
}

func (r *reader) int() int64     { return next[int64](r) }
func (r *reader) string() string { return next[string](r) }
func (r *reader) list() []any    { return next[[]any](r) }

// skip takes the next value off if it is the one given.
func (r *reader) skip(value any) bool {
	found := len(r.values) > 0 && r.values[0] == value
	if found {
		r.values = r.values[1:]
	}
	return found
}

func (r *reader) negative() bool {
	if len(r.values) == 0 {
		return false
	}
	n, ok := r.values[0].(int64)
	return ok && n < 0
}

// hex takes a hexadecimal number off text.
func (r *reader) hex(text *string) int64 {
	var field string
	field, *text, _ = strings.Cut(*text, " ")
	n, err := strconv.ParseUint(field, 16, 62)
	if err != nil {
		r.err = ErrMalformed
	}
	return int64(n)
}

// state reads what the algorithm's encode returned. For slots, it also returns
// when the first lease expires.
func (r *reader) state(rule *core.Rule) (s algo.State, due int64) {
	switch v := next[any](r).(type) {
	case int64:
		if s.Used, s.At = v, r.int(); rule.Kind == algo.Slots {
			return algo.State{Used: v}, s.At
		}
	case string:
		if s.Used = r.hex(&v); rule.Kind == algo.Sliding {
			r.log(&s, v)
			break
		}
		if s.Part, s.At = r.hex(&v), r.hex(&v); rule.Kind == algo.Fixed {
			r.int()
		}
	}
	if r.err != nil || rule.Kind == algo.Sliding && s.Log == nil {
		return algo.State{}, 0
	}
	return s, 0
}

func (r *reader) log(s *algo.State, text string) {
	s.At, _ = r.hex(&text), r.hex(&text)
	newest := algo.Entry{Expiry: r.hex(&text), Count: r.hex(&text)}
	log, sum := make([]algo.Entry, 0, strings.Count(text, " ")/2+2), newest.Count
	for text != "" {
		e := algo.Entry{Expiry: r.hex(&text), Count: r.hex(&text)}
		log, sum = append(log, e), sum+e.Count
	}
	if s.Used > 0 {
		log = append(log, newest)
	}
	if s.Log = &log; sum != s.Used {
		r.err = ErrMalformed
	}
}
