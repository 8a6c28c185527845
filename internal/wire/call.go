package wire

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/fleet"
)

// Env is what is known of Redis when requests are sent.
type Env struct {
	Layout  Layout
	Now     int64 // a time that the server's clock has reached
	Arrival int64 // about what it will show when the requests arrive
	Markers *fleet.Markers
}

// MarkerTag returns the tag of the data marker that stands for the keys of a tag.
func (l Layout) MarkerTag(tag Tag) Tag {
	if l == Single {
		return 0
	}
	return tag
}

// Call is one script call for some requests of one sender. It is a redis.Cmder that
// go-redis does not send again by itself, which could charge twice.
type Call struct {
	*redis.Cmd
	From      *Sender
	Requests  []Request
	MarkerTag Tag
	Knew      string // the marker's incarnation when it was sent

	// After Finish.
	Now    int64
	Marker string // if the script read it
	News   string // for the sender's own waiters

	script  scriptID
	weight  int
	next    *Call    // the previous one with the same tag
	groups  []group  // for a fast single script
	shared  []shared // for the fast multi script
	order   []uint16 // of those as they are sent
	members []uint16 // the next request in its group, or the shared claim of each claim
}

// NoRetry implements redis.Cmder.
func (*Call) NoRetry() bool { return true }

// Calls merges requests into as few script calls as keep each one short.
func Calls(ctx context.Context, env Env, requests []Request) []*Call {
	calls := merge(env, requests)
	e := encoders.Get().(*encoder)
	for _, c := range calls {
		e.reset(env, c)
		switch c.script {
		case bucketScript, fixedScript:
			e.fastSingle(c)
		case multiScript:
			e.fastMulti(c)
		case slotsScript, generalScript:
			e.general(c)
		case fleetScript:
			c.Requests[0].encode(e)
		}
		c.Cmd = redis.NewCmd(ctx, e.command(c.script)...)
	}
	encoders.Put(e)
	return calls
}

func merge(env Env, requests []Request) (calls []*Call) {
	var (
		latest [Tags]uint16 // one more than the place in calls
		last   Request
	)
	for i, r := range requests {
		h, kind := r.Head(), r.script()
		tag := env.Layout.MarkerTag(h.Tag)
		if h.Checked && h.Losses != env.Markers.Losses(tag) {
			h.Declined = true
			continue
		}
		if h.From.Sharer && kind < slotsScript {
			// Only the general script makes the marker. It also renews it, for the calls behind it too.
			if m := env.Markers.Get(tag); m.Incarnation == "" || m.Due <= env.Arrival && latest[tag] == 0 {
				kind = generalScript
			}
		}
		var c, newest *Call
		if latest[tag] > 0 {
			newest = calls[latest[tag]-1]
		}
		for c = newest; c != nil && c.From == h.From && c.script != kind; {
			c = c.next
		}
		weight := r.Weight()
		if c != nil && last != nil && kind <= fixedScript && Repeats(r, last) {
			weight = 0
		}
		if c == nil || c.From != h.From || kind == fleetScript || c.weight+weight > MaxWeight {
			c = &Call{From: h.From, script: kind, MarkerTag: tag, next: newest}
			if env.Layout == Single && len(calls) == 0 {
				c.Requests = make([]Request, 0, len(requests)-i)
			}
			calls = append(calls, c)
			latest[tag] = uint16(len(calls))
		}
		c.Requests, c.weight, last = append(c.Requests, r), c.weight+weight, r
	}
	for _, c := range calls {
		if c.script >= slotsScript {
			// Releases make room for the rest. Besides, a server that is out of memory runs
			// a script that starts by removing something.
			slices.SortStableFunc(c.Requests, func(a, b Request) int { return int(isRelease(b) - isRelease(a)) })
		}
	}
	return calls
}

func isRelease(r Request) int64 {
	_, is := r.(*Release)
	return bit(is)
}

// Finish gives each request its reply, or else returns why the call failed. Sent is when it left.
func (c *Call) Finish(sent int64) error {
	values, err := c.Slice()
	if err != nil {
		return err
	}
	if len(values) == 0 {
		for _, request := range c.Requests {
			request.Head().Declined = true
		}
		return nil
	}
	r := reader{values: values}
	c.Now = r.int()
	for _, request := range c.Requests {
		h := request.Head()
		h.Now, h.Sent = c.Now, sent
	}
	switch c.script {
	case bucketScript, fixedScript:
		c.finishSingle(&r)
	case multiScript:
		c.finishMulti(&r)
	case slotsScript, generalScript:
		c.Marker, c.News = r.string(), r.string()
		for _, request := range c.Requests {
			request.decode(&r)
		}
	case fleetScript:
		c.Marker = r.string()
		c.Requests[0].decode(&r)
	}
	return r.err
}
