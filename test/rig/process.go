//go:build linux

package rig

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"postern/test/fixture"
)

// Megabytes reads a line such as VmHWM or Pss from a process's file in /proc. It is 0 once the process has ended.
func Megabytes(pid int, file, line string) float64 {
	text, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/", file))
	kibibytes, _ := strconv.ParseFloat(string(regexp.MustCompile(line + `:\s+(\d+)|$`).FindSubmatch(text)[1]), 64)
	return kibibytes * 1024 / 1e6
}

// CPUTime is what a process has used, in user space and in the kernel, to the nearest 10 ms.
func CPUTime(pid int) time.Duration {
	stat := fixture.Must(os.ReadFile(fmt.Sprint("/proc/", pid, "/stat")))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	ticks := fixture.Must(strconv.Atoi(fields[11])) + fixture.Must(strconv.Atoi(fields[12]))
	return time.Duration(ticks) * 10 * time.Millisecond
}

// IsIdle watches a process for a moment, and reports whether it neither used a processor nor waited for one.
func IsIdle(pid int) bool {
	before, runnable := CPUTime(pid), 0
	for range 10 {
		time.Sleep(25 * time.Millisecond)
		if isRunnable(pid) {
			runnable++
		}
	}
	return runnable <= 1 && CPUTime(pid)-before <= 10*time.Millisecond
}

func isRunnable(pid int) bool {
	return slices.ContainsFunc(fixture.Must(filepath.Glob(fmt.Sprint("/proc/", pid, "/task/*/stat"))), func(path string) bool {
		stat, _ := os.ReadFile(path) // The thread may have ended.
		return bytes.Contains(stat, []byte(") R "))
	})
}

// A MemoryWatch follows the peak of a process's resident memory.
type MemoryWatch struct {
	// Stop ends the watch. It returns by how many megabytes the peak lies above what the process had at the start.
	Stop func() float64
}

// WatchMemory kills the process if its memory rises by more than fatal megabytes.
func WatchMemory(process *os.Process, fatal float64) MemoryWatch {
	before := Megabytes(process.Pid, "status", "VmRSS")
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		rise := 0.0
		for stopped := false; !stopped; {
			select {
			case <-stop:
				stopped = true
			case <-time.After(20 * time.Millisecond):
			}
			rise = max(rise, Megabytes(process.Pid, "status", "VmHWM")-before)
			if rise > fatal && !stopped {
				fmt.Fprintf(os.Stderr, "ending process %d, whose memory rose by %.0f MB\n", process.Pid, rise)
				_ = process.Kill() // It may have ended already.
				<-stop
				stopped = true
			}
		}
		result <- rise
	}()
	return MemoryWatch{Stop: sync.OnceValue(func() float64 {
		close(stop)
		return <-result
	})}
}
