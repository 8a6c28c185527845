package sim

import (
	"os"
	"runtime/debug"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // miniredis makes a new Lua state for every script, and little of it lives
	logging.Disable()
	os.Exit(m.Run())
}
