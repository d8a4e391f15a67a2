//go:build linux

package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

var kept [][]byte

func init() {
	if !IsChild() {
		return
	}
	Serve(func(request []byte) []byte {
		var count, size int
		if _, err := fmt.Sscanf(string(request), "keep %d of %d", &count, &size); err == nil {
			for range count {
				kept = append(kept, bytes.Repeat([]byte{1}, size))
			}
		}
		switch string(request) {
		case "environment":
			return []byte(strings.Join(os.Environ(), " "))
		case "long reply":
			return make([]byte, maxReplyBytes+1)
		case "never":
			time.Sleep(time.Hour)
		}
		return request
	})
}

func start(t *testing.T) *Worker {
	w, reply, err := Start(t.Context(), []byte("setup"))
	want.NoError(t, err)
	t.Cleanup(w.Stop)
	want.Equal(t, string(reply), "setup")
	return w
}

func ask(ctx context.Context, w *Worker, request string) (string, error) {
	reply, err := w.Ask(ctx, func() [][]byte { return [][]byte{[]byte(request[:1]), []byte(request[1:])} })
	return string(reply), err
}

func TestAChildThatPassesALimitFailsOnlyThatRequest(t *testing.T) {
	if hasRaceDetector() {
		t.Skip("the race detector needs a higher cap than the one that is checked here")
	}
	w := start(t)
	for request, cause := range map[string]string{
		"keep 1 of 1000000000": "more than 256 MB", "keep 300 of 1000000": "more than 256 MB", "long reply": "more than 1 MB",
	} {
		fixture.Must(ask(t.Context(), w, "keep 1 of 1"))
		child := w.child
		_, err := ask(t.Context(), w, request)
		want.Error(t, err, cause)
		if peak := child.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10; peak > MaxMemory+32<<20 {
			t.Errorf("%s: the child held %d bytes", request, peak)
		}
	}
	want.Equal(t, fixture.Must(ask(t.Context(), w, "keep 150 of 1000000")), "keep 150 of 1000000")
}

func TestAChildThatDoesNotAnswerIsEnded(t *testing.T) {
	child := fixture.Must(startProcess())
	_, err := child.exchange(t.Context(), 50*time.Millisecond, []byte("never"))
	want.Error(t, err, "took longer than 50ms")
	want.Equal(t, child.hasEnded(), true)

	w := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = ask(ctx, w, "never")
	want.Equal(t, errors.Is(err, context.DeadlineExceeded), true)
	want.Equal(t, fixture.Must(ask(t.Context(), w, "again")), "again")
}

func TestABusyChildEndsWhenItsParentsPipeCloses(t *testing.T) {
	child := fixture.Must(startProcess())
	defer child.stop()
	fixture.Must(child.requests.Write([]byte("\x00\x00\x00\x00\x00\x00\x00\x05never")))
	want.NoError(t, child.requests.Close())
	<-child.ended
	want.Equal(t, child.cmd.ProcessState.ExitCode(), 0)
}

func TestAChildGetsNoSecrets(t *testing.T) {
	t.Setenv("POSTERN_API_KEY", "secret")
	t.Setenv("TZ", "UTC")
	environment := fixture.Must(ask(t.Context(), start(t), "environment"))
	want.Lacks(t, environment, "secret", "HOME", "PATH")
	want.Has(t, environment, "TZ=UTC")
}

func TestIdleChildrenAreEndedAndStartedAgain(t *testing.T) {
	usual := idle
	t.Cleanup(func() { idle = usual })
	idle = &idlePool{limit: 100 << 20, timeout: time.Hour}
	first, second := start(t), start(t)
	fixture.Must(ask(t.Context(), first, "keep 50 of 1000000"))
	want.Equal(t, second.child.hasEnded(), false)
	fixture.Must(ask(t.Context(), second, "keep 50 of 1000000"))
	<-first.child.ended
	want.Equal(t, second.child.hasEnded(), false)

	idle.timeout = time.Millisecond
	want.Equal(t, fixture.Must(ask(t.Context(), first, "again")), "again")
	<-first.child.ended
}
