// Limiter runs commands under a fleet-wide limit, shows and steers the limiters
// in a Redis, and has a demo that needs no Redis. See "limiter --help".
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"
	_ "time/tzdata" // policies name time zones, and an operator's container may have no zone data

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/limiter/limiter"
)

// The exit codes are those of sysexits.h, as in flock, and of the shell.
const (
	exitUnchanged   = 1 // as when grep finds nothing
	exitUsage       = 64
	exitUnavailable = 69
	exitLeaseLost   = 75
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128
)

// exit ends the program with a code, and with a message unless err is nil.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string { return fmt.Sprint(e.err) }

func usagef(format string, args ...any) error { return exit{exitUsage, fmt.Errorf(format, args...)} }

func signalled(sig os.Signal) error {
	number, _ := sig.(syscall.Signal)
	return exit{code: exitSignal + int(number)}
}

func main() {
	logging.Disable()
	cobra.EnableCommandSorting = false
	err := newRoot().Execute()
	if err == nil {
		return
	}
	e, ok := errors.AsType[exit](err)
	if !ok {
		e = exit{exitUnavailable, err}
		if errors.Is(err, limiter.ErrInvalid) || errors.Is(err, limiter.ErrExceedsCapacity) {
			e.code = exitUsage
		}
	}
	if e.err != nil {
		say("%s", plainText(err))
	}
	os.Exit(e.code)
}

// say writes a line of the program's own to standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "limiter:", printable(fmt.Sprintf(format, args...)))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "limiter",
		Short: "Rate and concurrency limits that a fleet shares through Redis",
		Long: `Rate and concurrency limits that a fleet shares through Redis.

Give the Redis with --redis or, to keep its password out of ps, in REDIS_URL:

  one node   redis://[USER:PASSWORD@]HOST[:PORT][/DB]     rediss:// for TLS
  socket     unix://[USER:PASSWORD@]/PATH[?db=DB]
  Cluster    redis://[USER:PASSWORD@]NODE:PORT[?addr=NODE:PORT&addr=...]
  Sentinel   redis://SENTINEL:PORT?master_name=NAME[&addr=...][&password=...]`,
		Example: `  limiter demo
  limiter run --policy "3 concurrent" backups -- ./backup.sh
  limiter top api
  limiter override api --scope org=acme --policy 5000/s --for 12h`,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("unknown command %q: perhaps you mean %s; see limiter --help", args[0], some(distinct(near), " or "))
			}
			return usagef("unknown command %q; see limiter --help", args[0])
		},
		SuggestionsMinimumDistance: 2,
	}
	// Unless it knows that a flag takes no value, cobra takes "list" in "limiter --json list" for one.
	for _, name := range []string{"json", "all", "force", "watch"} {
		root.Flags().Bool(name, false, "")
		root.Flags().Lookup(name).Hidden = true
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usagef("%w; see %s --help", err, cmd.CommandPath())
	})
	s := &server{timeout: duration(2 * time.Second)}
	root.PersistentFlags().StringVar(&s.url, "redis", "", "the Redis `URL`; except for the demo, the default is $REDIS_URL")
	root.PersistentFlags().Var(&s.timeout, "redis-timeout", "the longest wait for an answer from Redis")
	root.AddCommand(newDemo(s), newRun(s), newList(s), newTop(s), newInspect(s),
		newOverride(s), newRevert(s), newPause(s), newResume(s), newReset(s), newReplica())
	return root
}

var redisURL = regexp.MustCompile(`(?i)^\s*(rediss?|unix)://`)

// takes accepts from least to most arguments, of which the first is a limiter's name.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if slices.ContainsFunc(args[:min(len(args), 1)], redisURL.MatchString) {
			return usagef("give the Redis URL with --redis or in REDIS_URL")
		}
		usage := fmt.Sprintf("usage: limiter %s; see %s --help", cmd.Use, cmd.CommandPath())
		switch {
		case len(args) < least:
			return usagef("%s", usage)
		case len(args) > most:
			return usagef("%.80q is an argument too many (a value with a space needs quotes); %s", args[most], usage)
		}
		return nil
	}
}
