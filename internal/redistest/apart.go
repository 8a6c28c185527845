package redistest

import (
	"bytes"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Apart runs a long test that needs a process to itself. When a whole package is tested, the
// test gets a new process and runs beside those that follow it. In any other run it has this one.
func Apart(t *testing.T, test func(*testing.T)) {
	chosen := flag.Lookup("test.run").Value.String() != "" // as it is in the new process
	if chosen || testing.Short() || testing.CoverMode() != "" || os.Getenv("CI") != "" {
		test(t)
		return
	}
	var out bytes.Buffer
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	flag.Visit(func(f *flag.Flag) {
		if f.Name == "test.timeout" || !strings.HasPrefix(f.Name, "test.") {
			child.Args = append(child.Args, "-"+f.Name+"="+f.Value.String())
		}
	})
	child.Stdout, child.Stderr = &out, &out
	require.NoError(t, child.Start())
	t.Parallel()
	err := child.Wait()
	t.Log("\n", &out)
	require.NoError(t, err)
	if strings.Contains(out.String(), "--- SKIP: "+t.Name()+" ") {
		t.SkipNow()
	}
}
