// Package scripts holds the Lua that package distributed runs in Redis. It is
// exported for review and for servers that allow only known scripts. Its
// arguments and replies may change in any release.
//
// A script is its files joined in order. They keep to what Redis 6.2, Valkey
// and miniredis all run alike: integers below 2^53, no struct or bit library,
// and one assignment per statement to variables that already exist.
package scripts

import _ "embed" // for the Lua files

var (
	//go:embed common.lua
	common string
	//go:embed rules.lua
	rules string
	//go:embed bucket.lua
	bucket string
	//go:embed fixed.lua
	fixed string
	//go:embed sliding.lua
	sliding string
	//go:embed quick_bucket.lua
	quickBucket string
	//go:embed quick_fixed.lua
	quickFixed string
	//go:embed joint.lua
	joint string
	//go:embed sets.lua
	sets string
	//go:embed leases.lua
	leases string
	//go:embed gate.lua
	gate string
	//go:embed epoch.lua
	epoch string
	//go:embed replica.lua
	replica string
	//go:embed quick_slots.lua
	quickSlots string
	//go:embed verbs.lua
	verbs string
	//go:embed run.lua
	run string
	//go:embed fleet.lua
	fleet string
	//go:embed ops.lua
	ops string
)

// Bucket returns the script that decides ordinary calls under one token bucket each.
func Bucket() string { return common + quickBucket }

// Fixed is Bucket for fixed windows.
func Fixed() string { return common + quickFixed }

// Joint returns the script that decides calls under any rates, on keys without a queue.
func Joint() string { return common + rules + bucket + fixed + sliding + joint }

// Slots returns the script that takes and releases slots in ordinary calls under one semaphore each.
func Slots() string { return common + replica + epoch + quickSlots }

// Ops returns the script that does everything else.
func Ops() string {
	return common + rules + bucket + fixed + sliding + replica + epoch + sets + leases + gate + ops + verbs + fleet + run
}
