package wire

import (
	"errors"

	"github.com/limiter/limiter/internal/algo"
	"github.com/limiter/limiter/internal/core"
)

// Sender is one replica of one limiter, as the scripts know it.
type Sender struct {
	Keys    Keys
	Replica string
	Lease   int64
	Hold    int64 // how long slots are withheld after a loss of data
	Sharer  bool  // it has a fallback, and so must learn of a loss before it adds usage

	Owner any // for the store to find the limiter by

	// Floor returns the lowest serial number that a change may still come with: for one
	// tag, or for all.
	Floor func(tag Tag, all bool) int64
}

// Request is one operation for Redis. Its reply is written into it.
type Request interface {
	Head() *Header
	// Weight is roughly the time that it takes in Redis, in plain decisions.
	Weight() int

	script() scriptID
	encode(*encoder) // for the general script
	decode(*reader)
}

// MaxWeight is the weight that keeps a script to half a millisecond on an idle server,
// which leaves a busy one with millions of keys room to take four times as long.
const MaxWeight = 128

// Header is what all requests have.
type Header struct {
	From    *Sender
	Tag     Tag
	General bool // a fast script is not to be tried
	Dropped bool // its caller has left, and it need not be sent

	// If Checked is set, it is declined once more Losses are known than it was made under.
	Checked bool
	Losses  uint32

	// The reply.
	Declined bool // it did not run, and can be sent again with General
	Err      error
	Now      int64 // on the server's clock
	Sent     int64 // on this process's, after any wait in a backlog

	choice scriptID
	chosen bool
}

// Rearm readies a request to be sent, which may not be for the first time.
func (h *Header) Rearm() { h.Declined, h.Dropped, h.Err, h.chosen = false, false, nil, false }

// Head implements Request.
func (h *Header) Head() *Header { return h }

// ErrBroken is a key that holds something other than a limiter's state.
var ErrBroken = errors.New("limiter: cannot use the Redis key")

// Usage is a claim's state as a script left it.
type Usage struct {
	algo.State
	Now      int64 // on the clock of the server that has it
	Later    int64 // how much of it the same script charged after this call
	Num, Den int64 // a bucket's rate, if it is known to be another than its rule's
	Refunded int64 // the total of a bucket's ledger
}

// Under returns the numbers that u is in the terms of.
func (u *Usage) Under(r *core.Rule) *algo.Rule {
	if u.Den != 0 {
		return r.AtRateOf(&algo.Rule{Num: u.Num, Den: u.Den})
	}
	return &r.Rule
}

// stored reports whether a rule has a key in Redis.
func stored(r *core.Rule) bool { return r.Kind != algo.Unlimited && r.Capacity > 0 }

// weigh returns the weight of reading and writing the usage of claims.
func weigh(claims core.Claims) (weight int) {
	for i := range claims {
		weight += len(claims[i].Key) / 384
		switch claims[i].Rule.Kind {
		case algo.Sliding, algo.Slots:
			weight += 2
		default:
			weight++
		}
	}
	return weight
}

// Wrote reports whether a request that was answered is sure to have written something.
func Wrote(r Request) bool {
	switch r := r.(type) {
	case *Take:
		return r.Passed
	case *Beat:
		return r.Member != ""
	case *Watch:
		return r.Write
	}
	return false
}
