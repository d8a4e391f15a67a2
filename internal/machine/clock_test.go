//go:build linux

package machine

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"postern/internal/guest/agentproto"
	"postern/test/want"
)

func TestTheGuestIsSentTheTimeOnlyAfterItsClockStoodStill(t *testing.T) {
	var calls atomic.Int32
	m, _ := withAgent(t, func(_ *yamux.Stream, stream *agentproto.Stream) {
		calls.Add(1)
		_ = stream.Send(agentproto.Failed, []byte("request 13 is unknown"))
	})
	ticks, readings := make(chan time.Time), make(chan time.Time)
	go m.keepClock(ticks, func() time.Time { return <-readings })
	now := time.Now()
	readings <- now
	ticks <- now
	for _, step := range []struct {
		passed time.Duration
		paused bool
		calls  int32
	}{
		{time.Second, false, 0},
		{2 * time.Second, false, 0},
		{3 * time.Hour, false, 1},
		{time.Second, false, 1},
		{-time.Hour, false, 2},
		{time.Second, true, 2},
		{3 * time.Hour, true, 2},
		{time.Second, false, 3},
		{time.Second, false, 3},
	} {
		m.paused.Store(step.paused)
		now = now.Add(step.passed)
		readings <- now
		ticks <- now // It is taken once the reading is dealt with.
		want.Equal(t, calls.Load(), step.calls)
	}
	close(readings)
	want.NoError(t, m.Err())
}
