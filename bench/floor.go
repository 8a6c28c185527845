package main

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/scripts"
)

// floorScript makes the bucket script's commands and reply from a constant value.
const floorScript = `
local call, count, value = redis.call, #KEYS / 2, '1 0 665172898c000 1 83d600'
local reply = {call('TIME')[1] * 1e6}
call('MGET', unpack(KEYS, 1, count))
call('EXISTS', unpack(KEYS, count + 1))
for r = 1, #ARGV, 7 do
  for i = ARGV[r] + 0, ARGV[r + 1] + 0 do
    call('PSETEX', KEYS[i], '90000', value)
    reply[#reply + 1] = value
  end
end
return reply`

// bucketFloor is our limiter with a script that admits everything. No tuning of the
// real script's arithmetic could be faster.
var bucketFloor = side{"limiter's commands alone", func(r *run) call {
	client := r.client(0)
	client.AddHook(swapScript{redis.NewScript(scripts.Bucket()).Hash(), must(client.ScriptLoad(ctx, floorScript).Result())})
	l := must(distributed.New(client, "api", r.parsed))
	r.closes(l)
	return try(r, l)
}}

// swapScript is a hook that calls one script in place of another.
type swapScript struct{ from, to string }

func (s swapScript) swap(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if args := cmd.Args(); len(args) > 1 && args[1] == s.from {
			args[1] = s.to
		}
	}
}

func (swapScript) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s swapScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		s.swap(cmd)
		return next(ctx, cmd)
	}
}

func (s swapScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		s.swap(cmds...)
		return next(ctx, cmds)
	}
}
