// Package scripts holds the Lua that package distributed runs in Redis. It is
// exported for review and for servers that allow only known scripts. Its
// arguments and replies may change in any release.
//
// A script is its files joined in order. They keep to what Redis 6.2, Valkey,
// miniredis and Lua 5.4 all run alike: integers below 2^53, no struct or bit
// library, and one assignment per statement to variables that already exist.
package scripts

import (
	"embed"
	"strings"
)

//go:embed *.lua
var files embed.FS

func join(names string) string {
	var script []byte
	for name := range strings.FieldsSeq(names) {
		text, _ := files.ReadFile(name + ".lua") // a missing file fails every test
		script = append(script, text...)
	}
	return string(script)
}

// Redis runs a script from its first line on every call, and defining a function costs as
// much as a command does if the function has many locals around it. So files that are not
// needed are skipped, and the large ones are functions of their own.

// when joins files into a block that runs only if a condition holds.
func when(condition, names string) string {
	return "if " + condition + " then\n" + join(names) + "end\n\n"
}

// module makes a local of the table that a file returns.
func module(local, name string) string {
	return "local " + local + " = (function()\n" + join(name) + "end)()\n\n"
}

// rates is the rules of a request, and the algorithms that they need.
func rates(bucket string) string {
	return join("rules") + when("algorithms[BUCKET]", bucket) + when("algorithms[FIXED]", "fixed") +
		when("algorithms[SLIDING]", "sliding") + join("states")
}

func general() string {
	return join("keys marker request") + rates("bucket refunds") + when("algorithms[SLOTS]", "leases") +
		module("gates", "gate") + module("queues", "queue") +
		"return (function()\n" + join("waiting verbs") + when("CHANGES", "changes") + join("run") + "end)()\n"
}

// All returns every script.
func All() []string { return []string{Bucket(), Fixed(), Joint(), Slots(), Ops(), Fleet()} }

// Bucket returns the script that decides ordinary calls under one token bucket each.
func Bucket() string { return join("common fast single_buckets fast_bucket") }

// Fixed is Bucket for fixed windows.
func Fixed() string { return join("common fast fast_fixed") }

// Joint returns the script that decides calls under any rates, on keys without a queue.
func Joint() string {
	return join("common fast") + when("ARGV[4]", "multi_buckets fast_bucket multi_store") +
		join("keys multi_request") + rates("bucket") + join("fast_multi")
}

// Slots returns Ops behind a fast path for calls under one semaphore each.
func Slots() string { return join("common fast_slots") + general() }

// Ops returns the general script, which can decide any call.
func Ops() string { return join("common") + "local done = {now, '', ''}\n\n" + general() }

// Fleet returns the script that counts the replicas and keeps overrides and pauses.
func Fleet() string { return join("common keys marker controls fleet") }
