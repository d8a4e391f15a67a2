//go:build linux

package envd

import (
	"bytes"
	"testing"

	"postern/internal/server/e2b"
	"postern/test/want"
)

func TestOutputThatNobodyTookWaitsForTheNextWatcher(t *testing.T) {
	var f feed
	first := f.watch()
	go f.send(&e2b.Output{Stdout: []byte("seen")})
	want.Equal(t, string((<-first.output).Stdout), "seen")

	// The watcher leaves before or while this is offered to it.
	go f.leave(first)
	f.send(&e2b.Output{Stderr: []byte("missed")})
	want.Equal(t, f.watch().missed, []*e2b.Output{{Stderr: []byte("missed")}})
	want.Equal(t, len(f.watch().missed), 0)
}

func TestABacklogKeepsItsNewestMebibyte(t *testing.T) {
	var f feed
	for i := range 100 {
		f.send(&e2b.Output{Stdout: bytes.Repeat([]byte{byte(i)}, 32<<10)})
	}
	missed := f.watch().missed
	want.Equal(t, len(missed), 31)
	want.Equal(t, missed[30].Stdout[0], 99)
}

func TestAHistoryForgetsItsOldestRuns(t *testing.T) {
	for backlog, kept := range map[int]int{0: maxEndedRuns, maxBacklog: 16} {
		var h history
		for pid := 1; pid <= 300; pid++ {
			h = h.with(&run{pid: pid, feed: feed{size: backlog}})
		}
		var call e2b.Call
		call.Process.PID = 301 - kept
		want.Equal(t, h.find(call).pid, call.Process.PID)
		call.Process.PID--
		want.Equal(t, h.find(call) == nil, true)
	}
}
