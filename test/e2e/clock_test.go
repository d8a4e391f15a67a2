//go:build linux

package e2e

import (
	"strconv"
	"syscall"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

// A sleeping host runs neither Postern nor the guest's clock.
func TestTheGuestsClockCatchesUpAfterTheHostSlept(t *testing.T) {
	p := guestWorld(t).shell("")
	lag := func(script string) time.Duration {
		return time.Since(time.Unix(fixture.Must(strconv.ParseInt(p.do(script), 10, 64)), 0))
	}
	want.Equal(t, lag("date -s '3 hours ago' +%s").Round(time.Hour), 3*time.Hour)
	want.NoError(t, p.Process.Signal(syscall.SIGSTOP))
	time.Sleep(3500 * time.Millisecond)
	want.NoError(t, p.Process.Signal(syscall.SIGCONT))
	fixture.Eventually(t, "the right time", func() bool { return lag("date +%s").Abs() < 5*time.Second })
}
