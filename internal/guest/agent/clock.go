//go:build linux

package agent

import (
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
)

// correctClock leaves a clock that is nearly right, since the request's own delay would set it back.
func (a *Agent) correctClock(host time.Time) error {
	if a.system.Shared || time.Since(host).Abs() <= agentproto.ClockTolerance {
		return nil
	}
	return setClock(host)
}

func setClock(to time.Time) error { return unix.Settimeofday(new(unix.NsecToTimeval(to.UnixNano()))) }
