package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/distributed"
	"github.com/limiter/limiter/internal/link"
)

func TestTop(t *testing.T) {
	t.Parallel()
	const policy = "1 concurrent; 2 concurrent by org"
	f := newFixture(t, policy)
	assert.Equal(t, "No denials of api were reported in the last 4 to 5 minutes.\n", f.says(0, "top api"))
	f.spend("a b", 1, org("acme"))
	f.spend("c", 1, org("acme"))
	f.says(0, "pause api c 1m")
	f.deny(12, "d", org("acme"))
	f.deny(3, "a b", org("globex"))
	f.deny(2, "c", org("globex"))
	hidden := f.join(policy, distributed.WithoutTopKeys())
	_, err := hidden.TryAcquire(t.Context(), "e", 1, org("acme"))
	require.ErrorIs(t, err, limiter.ErrLimited)
	require.NoError(t, hidden.Close()) // which reports at once
	require.NoError(t, f.replica.Close())

	assert.Equal(t, `Denied most by api in the last 4 to 5 minutes. The counts are estimates.

DENIALS  KEY           RULE
12       org=acme      2 concurrent by org
3        "a b"         1 concurrent
2        c             (paused)
1        org=(hidden)  2 concurrent by org
`, f.says(0, "top api"))
	ranked := decode[topJSON](f.cli, 0, words("top api --max-keys 3")...)
	assert.True(t, ranked.Estimated)
	assert.Equal(t, []deniedJSON{
		{Key: "acme", Scope: "org", Rule: "2 concurrent by org", Count: 12},
		{Key: "a b", Rule: "1 concurrent", Count: 3},
		{Key: "c", Paused: true, Count: 2},
	}, ranked.Denials)
}

func TestTopNamesThePausedScopeAndNotItsKeys(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "10/h; 100/h by org")
	require.NoError(t, f.replica.On(limiter.Scoped("org", "acme")).Pause(t.Context(), time.Hour))
	f.deny(2, "a", org("acme"))
	f.deny(3, "b", org("acme"))
	require.NoError(t, f.replica.Close()) // which reports at once
	assert.Equal(t, []deniedJSON{{Key: "acme", Scope: "org", Paused: true, Count: 5}},
		decode[topJSON](f.cli, 0, words("top api")...).Denials)
}

func TestALongKeyIsMarkedAsCutAndSpreadsNoOtherRow(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1/day")
	long := strings.Repeat("k", 300)
	for key, times := range map[string]int{long: 2, "short": 1} {
		f.spend(key, 1)
		f.deny(times, key)
	}
	require.NoError(t, f.replica.Close()) // which reports at once
	shown := long[:topKeyBytes]
	assert.Contains(t, f.says(0, "top api"), "DENIALS  KEY    RULE\n2        "+shown+"…  1/day\n1        short  1/day\n")
	for _, copied := range []string{shown, shown + "…"} {
		assert.Contains(t, f.refuses("pause api "+copied+" 1h"), "may be the first 256 bytes")
	}
	assert.Contains(t, f.says(0, "inspect api"), "\n"+long+"  1/day")
}

func TestWatchOutlastsAnOutage(t *testing.T) {
	slow(t)
	t.Parallel()
	f := newFixture(t, "1 concurrent")
	wire, err := link.New(strings.TrimPrefix(f.url, "redis://"))
	require.NoError(t, err)
	defer wire.Close()
	far := cli{t, wire.Addr()}
	patient := "--redis-timeout=" + patience.String() // miniredis takes long over a script that is new to it
	chart, lines := far.start("top", "api", "--watch", patient), far.start("top", "api", "-w", "--json", patient)
	chart.out.await(t, "No denials")
	lines.out.await(t, "\n")
	wire.Cut()
	f.spend("k", 1)
	f.deny(3, "k")
	chart.out.await(t, "The counts are not known")
	lines.err.await(t, "unavailable")
	wire.Restore()
	chart.out.await(t, "█")
	lines.out.await(t, `"count":3}]}`)

	assert.NotContains(t, chart.out.String(), "\x1b", "in a pipe")
	for line := range strings.SplitSeq(strings.TrimSpace(lines.out.String()), "\n") {
		assert.True(t, json.Valid([]byte(line)), line)
	}
}

func TestTheChartIsToScaleAndFitsTheScreen(t *testing.T) {
	t.Parallel()
	r := ranking{name: "api", fleet: &distributed.Report{}, denials: []distributed.Denials{
		{Key: strings.Repeat("k", 256), Rule: "10/s", Count: 1000},
		{Key: "acme", Scope: "org", Rule: "50/s by org", Count: 500},
		{Key: "c", Paused: true, Count: 1},
		{Key: "no room", Paused: true, Count: 1},
	}}
	assert.Equal(t, `Denied most by api in the last 4 to 5 minutes. The counts are estimates.

DENIALS  KEY                  RULE
1000     kkkkkkkkkkkkkkkkkk…  10/s         ████████████████████████████████
500      org=acme             50/s by org  ████████████████
1        c                    (paused)     █
`, r.chart(screen{columns: 76, rows: 10}))
	assert.NotContains(t, r.chart(screen{columns: 1, rows: 1}), "acme")
}
