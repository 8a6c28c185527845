package wire

import (
	"sync"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

var encoders = sync.Pool{New: func() any { return &encoder{index: map[place]int{}} }}

// encoder collects the keys, the rules and the work of one script call.
type encoder struct {
	keys  Keys
	index map[place]int // into the keys, from 1
	names []byte        // the keys, end to end
	ends  []int
	rules []agedRule
	work  []byte
	json  []byte
	spare []byte
	argv  []any
}

type agedRule struct {
	algo.Rule
	age int64
}

func (e *encoder) reset(keys Keys) {
	clear(e.index)
	e.keys, e.names, e.ends, e.rules, e.argv = keys, e.names[:0], e.ends[:0], e.rules[:0], e.argv[:0]
	e.work = append(e.work[:0], '[')
}

// add appends a key, and returns its index.
func (e *encoder) add(tag Tag, id, key string) int {
	e.names = e.keys.append(e.names, tag, id, key)
	e.ends = append(e.ends, len(e.names))
	return len(e.ends)
}

// key returns the index of a key, adding it if it is new.
func (e *encoder) key(r *core.Rule, key string) int64 {
	p := placeOf(r, key)
	i := e.index[p]
	if i == 0 {
		i = e.add(e.keys.Tag(key), r.ID, key)
		e.index[p] = i
	}
	return int64(i)
}

// rule returns the index of a rule, adding it if it is new. Calls under one
// policy differ in its age only by when they joined the batch.
func (e *encoder) rule(r *core.Rule, age int64) int64 {
	for i := range e.rules {
		if has := &e.rules[i]; has.Rule == r.Rule && (has.age == 0) == (age == 0) {
			return int64(i + 1)
		}
	}
	e.rules = append(e.rules, agedRule{r.Rule, age})
	return int64(len(e.rules))
}

// request adds the first argument of the scripts that start with rules.lua.
func (e *encoder) request() {
	b := e.json[:0]
	b = append(b, "[["...)
	for _, r := range e.rules {
		b = append(b, '[')
		b = appendInts(b, int64(r.Kind), min(r.Capacity, core.MaxLimit), r.Period, r.Num, r.Den, bit(r.Aligned), r.age-1)
		b = append(closeList(b), ',')
	}
	b = append(closeList(b), ',')
	e.json = append(append(b, closeList(e.work)...), ']')
	e.argv = append(e.argv, string(e.json))
}

// command returns the call of s with the keys and the arguments collected.
func (e *encoder) command(s scriptID) []any {
	args := append(make([]any, 0, 3+len(e.ends)+len(e.argv)), "evalsha", lua[s].sha, len(e.ends))
	names, start := string(e.names), 0
	for _, end := range e.ends {
		args = append(args, names[start:end])
		start = end
	}
	return append(args, e.argv...)
}
