//go:build linux

package machine

import (
	"time"

	"postern/internal/guest/agentproto"
)

const clockCheck = time.Second

// keepClock sends the guest the time after its clock has stood still. A tick
// that comes at the wrong time of day means that the host slept, or that its
// clock was set. So an undisturbed guest is never called.
func (m *Machine) keepClock(ticks <-chan time.Time, now func() time.Time) {
	// Round drops the monotonic reading, which does not count a sleep.
	last := now().Round(0)
	behind := false
	for {
		select {
		case <-m.life.Done():
			return
		case <-ticks:
		}
		current := now().Round(0)
		jumped := (current.Sub(last) - clockCheck).Abs() > agentproto.ClockTolerance
		last = current
		if m.paused.Load() {
			behind = true
		} else if behind || jumped {
			behind = false
			_ = m.call(m.life, agentproto.Request{Op: agentproto.SetClock, Time: current}, nil) // An older snapshot's agent does not know it.
		}
	}
}
