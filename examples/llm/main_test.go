package main

import (
	"os"
	"runtime/debug"
	"testing"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // miniredis makes a new Lua state for every script, and little of it lives
	os.Exit(m.Run())
}
