//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

const logLimit = 256 << 10

// largePolicy returns one of many policies of about 100 KB.
func largePolicy(n int) Narrowing {
	return Narrowing{Rego: []string{allowAll + strings.Repeat(fmt.Sprintf("# %097d\n", n), 1000)}}
}

// fill takes the log past its limit, as a last large record of the gateway can.
func fill(t *testing.T, s *Sandbox) {
	want.NoError(t, s.log.Write(&audit.Record{Kind: audit.KindLifecycle, Event: strings.Repeat("x", logLimit)}))
}

func (w *world) folderBytes() (total int64) {
	want.NoError(w.t, filepath.Walk(w.profile.options.Audit.Dir, func(_ string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return err
	}))
	return total
}

func TestWhatACallerAddsCountsTowardTheLogsLimit(t *testing.T) {
	large := strings.Repeat("x", 100_000)
	for name, add := range map[string]func(s *Sandbox, n int) error{
		"policies":         func(s *Sandbox, n int) error { return s.Narrow(t.Context(), largePolicy(n)) },
		"commands":         func(s *Sandbox, _ int) error { return s.RecordCommand([]string{large}, nil) },
		"variables' names": func(s *Sandbox, _ int) error { return s.RecordCommand([]string{"true"}, []string{large + "=1"}) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, logLimit)
			s := w.start(Order{})
			want.NoError(t, add(s.Sandbox, 0))
			want.NoError(t, add(s.Sandbox, 1))
			for n := 2; n < 8; n++ {
				want.Error(t, add(s.Sandbox, n), "limits.log_size is 262144")
			}
			want.NoError(t, s.RecordCommand([]string{"true"}, nil))
			want.NoError(t, s.end())

			want.Equal(t, w.folderBytes() < logLimit, true)
			refusals := w.records(audit.KindLimit)
			want.Equal(t, fmt.Sprint(len(refusals), refusals[0].Count, refusals[1].Count), "2 1 5")
		})
	}
}

func TestCommandsAtOnceCannotAllTakeTheLastRoom(t *testing.T) {
	w := newWorld(t, logLimit)
	s := w.start(Order{})
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() { _ = s.RecordCommand([]string{strings.Repeat("x", 200_000)}, nil) })
	}
	callers.Wait()
	want.Equal(t, len(w.records(audit.KindCommand)), 1)
}

func TestAPolicyThatCannotFitStopsTheStartAndLeavesNothing(t *testing.T) {
	w := newWorld(t, 50_000)
	_, err := w.open(Order{Narrowing: largePolicy(0)})
	want.Equal(t, errors.Is(err, ErrLogFull), true)
	_, err = os.Stat(w.profile.options.Audit.Dir)
	want.Equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestAResumeCountsEarlierRunsAndItsPolicyOnlyOnce(t *testing.T) {
	w := newWorld(t, logLimit)
	order := Order{Narrowing: largePolicy(0)}
	for range 4 {
		s := w.start(order)
		want.Equal(t, s.status(), http.StatusOK)
		want.NoError(t, s.end())
		want.Equal(t, s.LogUse().Bytes > max(order.LogUse.Bytes, 100_000), true)
		order.IsResume, order.LogUse = true, s.LogUse()
	}
	order.LogUse.Bytes = logLimit
	want.Equal(t, w.start(order).status(), http.StatusForbidden)
}

func TestAFullLogAllowsSoManyResumesAndCopies(t *testing.T) {
	w := newWorld(t, logLimit)
	s := w.start(Order{})
	for range 2 * maxStepsAtLimit {
		want.NoError(t, s.AdmitStep())
	}
	fill(t, s.Sandbox)
	for range maxStepsAtLimit - 1 {
		want.NoError(t, s.AdmitStep())
	}
	resumed := w.start(Order{IsResume: true, LogUse: s.LogUse()})
	want.Error(t, resumed.AdmitStep(), "32 times", "limits.log_size")
	_, err := w.open(Order{IsResume: true, LogUse: resumed.LogUse()})
	want.Error(t, err, "32 times")
}

func TestAFullLogStillTakesTheOperatorsPolicyAndTheEnding(t *testing.T) {
	w := newWorld(t, logLimit)
	s := w.start(Order{})
	fill(t, s.Sandbox)
	want.Error(t, s.Narrow(t.Context(), Narrowing{}), "limits.log_size")

	w.reload(denyAll)
	fixture.Eventually(t, "the reload", func() bool { return w.timesPrinted("the new policy is in force") == 1 })
	want.Equal(t, w.records(audit.KindPolicy)[0].Policy, w.profile.policy().Digest())
	want.NoError(t, s.Guest.life.Err())

	want.NoError(t, s.end())
	want.Equal(t, w.records(audit.KindEnd)[0].Outcome, audit.Killed)
	want.Equal(t, len(w.records(audit.KindSeal)), 1)
}

func TestGivingUpEndsASandboxWithAFullLogAndOutranksAKill(t *testing.T) {
	w := newWorld(t, logLimit)
	s := w.start(Order{})
	fill(t, s.Sandbox)
	want.Equal(t, s.status(), http.StatusForbidden)
	answer, err := s.client.Post("http://postern.internal/give-up", "text/plain", strings.NewReader("no room"))
	want.NoError(t, err)
	answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		t.Fatal("giving up was answered with ", answer.Status)
	}
	want.Equal(t, s.Guest.Wait().Outcome, audit.GaveUp)
	want.NoError(t, s.end())
	end := w.records(audit.KindEnd)[0]
	want.Equal(t, fmt.Sprintln(end.Outcome, end.Reasons), "gave_up [no room]\n")
}
