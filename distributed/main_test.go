package distributed_test

import (
	"flag"
	"os"
	"runtime/debug"
	"testing"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(400)             // miniredis makes a new Lua state for every script, and little of it lives
	_ = flag.Set("test.parallel", "16") // those that are parallel mostly wait for beats
	os.Exit(m.Run())
}
