package main

import (
	"encoding/xml"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/internal/redistest"
)

func TestRunWritesTableAndChart(t *testing.T) {
	redistest.NewServer(t) // skips where there is no Redis
	root := t.TempDir()
	require.NoError(t, errors.Join(os.Mkdir(filepath.Join(root, "bench"), 0o700), os.Mkdir(filepath.Join(root, "docs"), 0o700)))

	var out strings.Builder
	args := []string{"-run", "^(local-one|redis-one-key)$", "-time", "20ms", "-rounds", "2", "-write"}
	require.NoError(t, command(args, root, &out, io.Discard))

	require.Regexp(t, `\| x/time/rate \| .* \| [\d.]+× \([\d.]+–[\d.]+\) \| 3× \|`, out.String())
	require.Regexp(t, `\| redis_rate, tuned \| [\d.]+k?/s \| .* \| [\d.]+× \([\d.]+–[\d.]+\) \| 12× \|`, out.String())
	require.Equal(t, "# Results\n\n"+out.String(), string(must(os.ReadFile(filepath.Join(root, "bench", "results.md")))))
	var svg struct {
		Bars []struct{} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal(must(os.ReadFile(filepath.Join(root, "docs", "speed.svg"))), &svg))
	require.Len(t, svg.Bars, 2)
}

func TestOnlyRightAnswersCount(t *testing.T) {
	for flood, right := range map[bool]int64{false: 3, true: 7} {
		r := run{callers: 2, stride: 1, flood: flood}
		tally := r.drive(func(_ *caller, key string) error {
			if key == "x" {
				return io.EOF
			}
			return verdict(key == "y")
		}, strings.Split("yyynnnnnnnx", ""), 0)
		require.Equal(t, right, tally.right.Load())
		require.Equal(t, 11-right, tally.wrong.Load())
	}
}

func TestInvertedCountsPairs(t *testing.T) {
	turns := []turn{{0, 50}, {1, 49}, {10, 20}, {30, 60}}
	require.Equal(t, 3, inverted(turns))
}
