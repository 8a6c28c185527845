package wire

import (
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/internal/core"
	"github.com/limiter/limiter/scripts"
)

type scriptID uint8

const (
	bucketScript scriptID = iota
	fixedScript
	jointScript
	slotsScript
	opsScript
)

// script is Lua and the name by which Redis caches it.
type script struct{ source, sha any }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

var lua = [...]script{
	bucketScript: newScript(scripts.Bucket()), fixedScript: newScript(scripts.Fixed()),
	jointScript: newScript(scripts.Joint()), opsScript: newScript(scripts.Ops()), slotsScript: newScript(scripts.Slots()),
}

// Sender is what every script call of one replica has in common.
type Sender struct {
	Keys    Keys
	Replica string
	Lease   int64
	Cluster bool
	Trusted func() string // the epochs in which slots may be granted, or "" for any
}

// Call is one script call for some operations. It is a redis.Cmder that go-redis
// does not send again by itself, which could charge twice.
type Call struct {
	*redis.Cmd
	Ops   []*Op
	Epoch string // after Finish: the store's epoch, if the script looked
	News  string // after Finish: for the sender's own waiters

	script  scriptID
	groups  []group  // for a quick script
	shared  []shared // for the joint script
	members []uint16 // the next operation in its group, or the shared key of each claim
}

// NoRetry implements redis.Cmder.
func (*Call) NoRetry() bool { return true }

// WithSource makes c carry its script, for a server that has not cached it.
func (c *Call) WithSource(ctx context.Context) {
	args := append([]any{"eval", lua[c.script].source}, c.Args()[2:]...)
	c.Cmd = redis.NewCmd(ctx, args...)
}

// Calls merges ops into as few script calls as can be.
func (s *Sender) Calls(ctx context.Context, ops []*Op) []*Call {
	var calls []*Call
	var byTag [Tags][len(lua)]uint16 // one more than the place in calls, for each script
	for _, op := range ops {
		tag, kind := op.Tag, op.script()
		if !s.Cluster {
			tag = 0
		}
		if byTag[tag][kind] == 0 {
			c := &Call{script: kind}
			if !s.Cluster {
				c.Ops = make([]*Op, 0, len(ops))
			}
			calls = append(calls, c)
			byTag[tag][kind] = uint16(len(calls))
		}
		c := calls[byTag[tag][kind]-1]
		c.Ops = append(c.Ops, op)
	}
	e := encoders.Get().(*encoder)
	for _, c := range calls {
		e.reset(s.Keys)
		switch c.script {
		case bucketScript, fixedScript:
			c.Cmd = redis.NewCmd(ctx, e.quick(c)...)
		case jointScript:
			c.Cmd = redis.NewCmd(ctx, e.joint(c)...)
		case slotsScript:
			c.Cmd = redis.NewCmd(ctx, e.slots(c, s)...)
		case opsScript:
			c.Cmd = redis.NewCmd(ctx, e.ops(c, s)...)
		}
	}
	encoders.Put(e)
	return calls
}

// Finish gives each operation its reply, or else returns why the call failed.
func (c *Call) Finish() error {
	values, err := c.Slice()
	if err != nil {
		return err
	}
	r := reader{values: values}
	switch c.script {
	case bucketScript, fixedScript:
		c.finishQuick(&r)
	case jointScript:
		c.finishJoint(&r)
	case opsScript, slotsScript:
		c.finishOps(&r)
	}
	return r.err
}

func appendInts(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = append(strconv.AppendInt(b, n, 10), ',')
	}
	return b
}

// closeList ends a JSON list whose items each end in a comma.
func closeList(b []byte) []byte {
	if b[len(b)-1] == ',' {
		b = b[:len(b)-1]
	}
	return append(b, ']')
}

func bit(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// place is a rule, or a line, with a key.
type place struct {
	id, key string
}

func placeOf(r *core.Rule, key string) place { return place{r.ID, key} }
