// Bench runs this module's limiters and their peers in turn on the same work,
// and prints the results as Markdown. It starts its own servers, so it needs
// redis-server on PATH. Run it in this directory:
//
//	go run .                          # every row, in 10 to 20 minutes
//	go run . -run '^redis-bucket' -time 2s -rounds 9
//	go run . -run local-keys -cpuprofile cpu.out
//	go run . -write                   # also update results.md and the chart
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

type config struct {
	time     time.Duration
	rounds   int
	oursOnly bool
}

func main() {
	if err := command(os.Args[1:], "..", os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func command(args []string, root string, out, progress io.Writer) error {
	var c config
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.DurationVar(&c.time, "time", 150*time.Millisecond, "length of one run of one side")
	flags.IntVar(&c.rounds, "rounds", 7, "least runs of each side; a row takes more until its ratios settle")
	pattern := flags.String("run", "", "only the rows whose name matches this `regexp`")
	list := flags.Bool("list", false, "list the rows instead of running them")
	x10 := flags.Bool("x10", false, "ten times the keys, callers, waiters and leases")
	profile := flags.String("cpuprofile", "", "run our side alone, and write its CPU profile to `file`")
	write := flags.Bool("write", false, "put the tables in results.md or results-x10.md, and the chart in ../docs/speed.svg")
	if err := flags.Parse(args); err != nil {
		return err
	}
	match, err := regexp.Compile(*pattern)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	scale := 1
	if *x10 {
		scale = 10
	}
	rows := slices.DeleteFunc(allRows(scale), func(r *row) bool { return !match.MatchString(r.name) })
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: choose rows with -run", flags.Arg(0))
	case len(rows) == 0:
		return fmt.Errorf("no row matches %q: see -list", *pattern)
	case c.time <= 0 || c.rounds < 1:
		return errors.New("-time and -rounds must be positive")
	case *write && *profile != "":
		return errors.New("-write needs the peers, and -cpuprofile leaves them out")
	case *list:
		for _, r := range rows {
			fmt.Fprintf(out, "%-24s %s\n", r.name, r.describe())
		}
		return nil
	}

	servers, err := startServers()
	if err != nil {
		return err
	}
	defer servers.close()
	if c.oursOnly = *profile != ""; c.oursOnly {
		f, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	var results []*result
	for i, r := range rows {
		start := time.Now()
		fmt.Fprintf(progress, "%d/%d %s", i+1, len(rows), r.name)
		results = append(results, r.compare(c, servers))
		fmt.Fprintf(progress, " (%.1f s)\n", time.Since(start).Seconds())
	}
	text := header(c, servers, strings.Join(args, " ")) + tables(results)
	fmt.Fprint(out, text)
	if *write {
		return publish(root, text, results, *x10)
	}
	return nil
}

// check ends the program if a side cannot be set up: no figure is better than a false one.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
