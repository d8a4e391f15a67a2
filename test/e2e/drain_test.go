//go:build linux

package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// signalMonitor sends a signal to the virtual machine of a sandbox that this test started.
func signalMonitor(t *testing.T, id string, signal syscall.Signal) {
	t.Helper()
	for _, line := range leftovers(id) {
		if program := strings.Fields(line)[1]; strings.Contains(program, "qemu-system") || strings.Contains(program, "firecracker") {
			want.NoError(t, syscall.Kill(fixture.Must(strconv.Atoi(strings.Split(line, "/")[2])), signal))
			return
		}
	}
	t.Fatalf("%s has no monitor among %q", id, leftovers(id))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// atOnce returns the sorted answers to calls that are made side by side.
func atOnce(count int, call func(i int) string) []string {
	answers := make([]string, count)
	var calls sync.WaitGroup
	for i := range answers {
		calls.Go(func() { answers[i] = call(i) })
	}
	calls.Wait()
	slices.Sort(answers)
	return answers
}

func TestNoLimitAndNoStuckGuestCostsAnotherItsLife(t *testing.T) {
	w := guestWorld(t)
	const flags = "--max-stored 1 --drain 1ms"
	paused := filepath.Join(w.audit, "../serve/local/paused")
	s := w.serve(flags)
	first, automatic, counting, stuck := s.create("{}"), s.create(`{"auto_pause": true}`), s.create("{}"), s.create("{}")
	s.in(counting, counter)
	want.Equal(t, s.in(counting, count), "1")
	s.expect("POST /sandboxes/"+first+"/pause", 204)
	s.expect("POST /sandboxes/"+counting+"/pause", 429, "delete one")
	s.expect("POST /sandboxes/"+automatic+`/timeout {"timeout": 1}`, 204)
	fixture.Eventually(t, "the automatic pause", func() bool { return exists(filepath.Join(paused, automatic)) })

	signalMonitor(t, stuck, syscall.SIGSTOP)
	want.NoError(t, s.Process.Signal(syscall.SIGTERM))
	fixture.Eventually(t, "the healthy one is stored", func() bool { return exists(filepath.Join(paused, counting)) })
	want.Lacks(t, s.stderr.String(), "is lost")
	signalMonitor(t, stuck, syscall.SIGKILL)
	want.Equal(t, s.wait(), 125)
	want.Has(t, s.stderr.String(), "sandbox "+stuck+" is lost", "are lost: "+stuck+"\n")

	record := filepath.Join(paused, first, "sandbox.json")
	want.NoError(t, os.Truncate(record, 20))
	s = w.serve(flags)
	s.expect("POST /sandboxes/"+counting+"/connect", 200)
	want.Equal(t, s.in(counting, count), "2")
	s.expect("GET /sandboxes/"+automatic, 200, `"state":"paused"`)
	s.expect("POST /sandboxes/"+first+"/connect", 409, "cannot be read", "delete it")
	s.expect("DELETE /sandboxes/"+first, 204)
	s.expect("DELETE /sandboxes/"+automatic, 204)

	// The pause is under way, and cannot finish, when the kill arrives.
	signalMonitor(t, counting, syscall.SIGSTOP)
	answers := atOnce(2, func(i int) string {
		if i == 0 {
			return s.ask("POST /sandboxes/" + counting + "/pause")
		}
		fixture.Eventually(t, "the pause", func() bool { return field(s.ask("GET /sandboxes/"+counting), "state") == "paused" })
		return s.ask("DELETE /sandboxes/" + counting)
	})
	want.Has(t, answers[0], "status 204")
	want.Has(t, answers[1], "status 404")
	want.Equal(t, fixture.Must(filepath.Glob(paused+"/*")), nil)
}

func TestCreatesWithOneIdempotencyKeyMakeOneSandbox(t *testing.T) {
	s := hostWorld(t).serve("")
	create := func(key string) string {
		request := fixture.Must(http.NewRequest(http.MethodPost, s.URL+"/sandboxes", strings.NewReader("{}")))
		request.Header = http.Header{"X-Api-Key": {s.Key}, "Idempotency-Key": {key}}
		response, err := s.HTTP.Do(request)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		return response.Status + " " + field(string(fixture.Must(io.ReadAll(response.Body))), "sandboxID")
	}
	answers := slices.Compact(atOnce(6, func(int) string { return create("one") }))
	want.Equal(t, len(answers), 1)
	want.Has(t, answers[0], "201 Created local-")
	want.Lacks(t, create("two"), answers[0])
	want.Has(t, create(strings.Repeat("k", 1025)), "400")
	want.Equal(t, s.metric("postern_sandboxes_running"), 2)
}
