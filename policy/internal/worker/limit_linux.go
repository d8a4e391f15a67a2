package worker

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"syscall"
)

// command names this very program, even if its file has been replaced since.
func command() (*exec.Cmd, error) {
	cmd := exec.Command("/proc/self/exe")
	// A terminal's signals are for the parent.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd, nil
}

// limitMemory limits the address space. A limit on data would let one allocation
// of any size through, since Go maps it over space that it has reserved.
func limitMemory() error {
	// If the host runs short all the same, this is the process to end. Not every host lets it say so.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	var pages uint64
	if _, err := fmt.Sscan(string(statm), &pages); err != nil {
		return err
	}
	// Go reserves its heap in arenas, and has the first already. It needs a little besides.
	const arenaBytes, otherBytes = 64 << 20, 48 << 20
	room := uint64(MaxMemory - arenaBytes + otherBytes)
	if hasRaceDetector() {
		// It keeps a shadow of each byte.
		room *= 4
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_AS, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Cur, pages*uint64(os.Getpagesize())+room)
	limit.Max = limit.Cur
	return errors.Join(syscall.Setrlimit(syscall.RLIMIT_AS, &limit), syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}))
}

func hasRaceDetector() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
