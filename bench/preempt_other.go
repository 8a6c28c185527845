//go:build !unix

package main

// preemptions cannot be counted here, so every call passes for undisturbed.
func preemptions() int64 { return 0 }
