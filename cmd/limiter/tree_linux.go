package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// withDescendants adds to process groups those that their members' descendants
// have moved to, as timeout and shells with job control do.
func withDescendants(groups []int) []int {
	all, own := processes(), syscall.Getpgrp()
	for i := 0; i < len(groups); i++ {
		for _, p := range all {
			if all[p.parent].group == groups[i] && p.group > 1 && p.group != own && !slices.Contains(groups, p.group) {
				groups = append(groups, p.group)
			}
		}
	}
	return groups
}

type process struct {
	state         rune
	parent, group int
}

func processes() map[int]process {
	all := map[int]process{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		stat, _ := os.ReadFile(dir + "/stat") // "pid (name) state parent group ..."
		var (
			pid int
			p   process
		)
		_, afterName, _ := bytes.CutLast(stat, []byte(")"))
		fields := filepath.Base(dir) + string(afterName)
		if _, err := fmt.Sscanf(fields, "%d %c %d %d", &pid, &p.state, &p.parent, &p.group); err == nil {
			all[pid] = p
		}
	}
	return all
}
