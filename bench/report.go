package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const legend = `A ratio is how many times better limiter did than that line, in speed unless it says otherwise.
The range after it holds the middle half of the rounds. A target is the least ratio that we aim at.
Only right answers count, and allocations, Redis CPU and commands are per right answer.
Peers have a connection for each caller, and "tuned" adds go-redis's AutoPipeline.
A line-up is 32 callers who come 5 ms apart and are then served through one slot.
p50 and p99 include one reading of the clock. The longest script, from SLOWLOG, includes any time that Redis waited for a core.
`

func header(c config, s *servers, args string) string {
	return fmt.Sprintf("%s, Redis %s, %s, %d cores, %s/%s. Medians of %d to %d × %v a side, from `%s` in `bench/`.\n\n%s",
		runtime.Version(), info(s.single.Client(), "server")["redis_version"], cpuName(), runtime.NumCPU(),
		runtime.GOOS, runtime.GOARCH, c.rounds, moreRounds*c.rounds, c.time, strings.TrimSpace("go run . "+args), legend)
}

func cpuName() string {
	text, _ := os.ReadFile("/proc/cpuinfo") // Linux alone has it
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(text); m != nil {
		return string(m[1])
	}
	return "an unnamed CPU"
}

var titles = []string{"Work", "Side", "Speed", "p50", "p99", "Allocations", "Redis CPU", "Script, longest (mean)", "Also", "Ratio", "Target"}

// tables returns a table for each section.
func tables(results []*result) string {
	var b strings.Builder
	var lines [][]string
	for i, r := range results {
		lines = append(lines, r.lines()...)
		if i == len(results)-1 || results[i+1].section != r.section {
			fmt.Fprintf(&b, "\n## %s\n\n%s", r.section, table(lines))
			lines = nil
		}
	}
	return b.String()
}

// table leaves out the columns that are empty.
func table(lines [][]string) string {
	var b strings.Builder
	for _, line := range append([][]string{titles, slices.Repeat([]string{"---"}, len(titles))}, lines...) {
		for i, cell := range line {
			if slices.ContainsFunc(lines, func(l []string) bool { return l[i] != "" }) {
				fmt.Fprintf(&b, "| %s ", cell)
			}
		}
		b.WriteString("|\n")
	}
	return b.String()
}

func (r *result) lines() (lines [][]string) {
	for i, s := range r.sides {
		if r.samples[s.name] == nil {
			continue
		}
		cell := func(m *metric) string {
			if v, ok := r.value(s.name, m); ok {
				return m.format(v)
			}
			return ""
		}
		work, peer, pace, script := "", s.name, cell(speed), cell(longestScript)
		if i == 0 {
			work, peer = fmt.Sprintf("**%s**: %s", r.name, r.describe()), ""
		}
		if v, ok := r.value(s.name, speed); ok && r.stride == nsStride && r.callers == 1 {
			pace = duration(1e9 / v)
		}
		if mean := cell(meanScript); mean != "" {
			script += " (" + mean + ")"
		}
		lines = append(lines, []string{work, s.name, pace, cell(p50), cell(p99), cell(allocs), cell(redisCPU), script,
			r.also(s.name), r.lead(peer, r.by), r.targets(peer)})
	}
	return lines
}

func (r *result) also(side string) string {
	var parts []string
	for _, m := range append([]*metric{wrong, added, keyBytes}, r.show...) {
		if v, ok := r.value(side, m); ok && (m != wrong || v > 0) {
			parts = append(parts, m.name+": "+m.format(v))
		}
	}
	return strings.Join(parts, "; ")
}

func (r *result) lead(peer string, m *metric) string {
	v, ok := r.ratio(peer, m)
	if !ok {
		return ""
	}
	all := r.ratios(peer, m)
	if quarter := len(all) / 4; len(all) > 1 {
		return fmt.Sprintf("%s (%s–%s)", times(v, m), number(all[quarter]), number(all[len(all)-1-quarter]))
	}
	return times(v, m)
}

func times(v float64, m *metric) string {
	if m == speed {
		return number(v) + "×"
	}
	return number(v) + "× in " + m.name
}

// targets gives the goals against peer, or for "" those on our own figures.
func (r *result) targets(peer string) string {
	var parts []string
	for _, g := range r.goals {
		switch v, measured := r.ratio(peer, g.metric); {
		case g.peer != peer:
		case peer == "":
			parts = append(parts, g.metric.name+" ≤ "+g.metric.format(g.bound))
		case measured && g.metric != r.by:
			parts = append(parts, times(g.bound, g.metric)+" (is "+number(v)+"×)")
		default:
			parts = append(parts, times(g.bound, g.metric))
		}
	}
	return strings.Join(parts, "; ")
}

// publish writes the tables and the chart into the repository at root. Results at ten
// times the size have a page of their own, and no chart.
func publish(root, text string, results []*result, x10 bool) error {
	if x10 {
		return os.WriteFile(filepath.Join(root, "bench", "results-x10.md"), []byte("# Results at ten times the size\n\n"+text), 0o644)
	}
	return errors.Join(
		os.WriteFile(filepath.Join(root, "bench", "results.md"), []byte("# Results\n\n"+text), 0o644),
		os.WriteFile(filepath.Join(root, "docs", "speed.svg"), []byte(chart(results)), 0o644),
	)
}
