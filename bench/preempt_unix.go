//go:build unix

package main

import "syscall"

// preemptions counts the times that the system has taken a core from this process.
func preemptions() int64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return int64(usage.Nivcsw) //nolint:unconvert // it is narrower on some systems
}
