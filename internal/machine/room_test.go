//go:build linux

package machine

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAGuestThatStaysHeldWhileItStartsIsEndedWithTheReason(t *testing.T) {
	t.Parallel()
	started, _ := withAgent(t, agree)
	started.Starting()()
	started.room.setShortage(unix.ENOSPC)

	released, _ := withAgent(t, agree)
	defer released.Starting()()
	released.room.setShortage(unix.ENOSPC)
	released.room.setShortage(nil)

	held, _ := withAgent(t, func(*yamux.Stream, *agentproto.Stream) {})
	defer held.Starting()()
	held.room.setShortage(unix.ENOSPC)
	want.Error(t, held.Prepare(t.Context(), Setup{}), "no space")
	time.Sleep(100 * time.Millisecond)
	want.NoError(t, errors.Join(started.Err(), released.Err()))
}

func TestACopyGivesUpOnAGuestThatIsHeldWhileItFreezesAndThawsItLater(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	room := make(chan struct{})
	m, _ := withAgent(t, func(conn *yamux.Stream, stream *agentproto.Stream) {
		calls.Add(1)
		<-room
		agree(conn, stream)
	})
	request := agentproto.Request{Op: agentproto.Flush}
	defer fixture.Must(m.rouse())()
	m.room.setShortage(unix.ENOSPC)
	want.Error(t, m.freeze(t.Context(), request), "no space")
	want.NoError(t, m.Wake())

	// A greeting that overtook the first call would leave the guest frozen.
	time.Sleep(100 * time.Millisecond)
	want.Equal(t, calls.Load(), 1)
	m.room.setShortage(nil)
	close(room)
	fixture.Eventually(t, "the greeting", func() bool { return calls.Load() == 2 })
	want.NoError(t, m.freeze(t.Context(), request))
}

func TestADiskThatASnapshotHasAlreadyCostsNothing(t *testing.T) {
	elsewhere, err := os.MkdirTemp("/dev/shm", "")
	if err != nil {
		t.Skip("it needs a second file system:", err)
	}
	defer os.RemoveAll(elsewhere)
	m, dir := &Machine{disks: map[string]string{"root": filepath.Join(elsewhere, "disk")}}, t.TempDir()
	want.NoError(t, os.WriteFile(m.disks["root"], make([]byte, 1<<20), 0o600))
	if m.disksCost(dir) == 0 && os.Link(m.disks["root"], dir+"/link") == nil {
		t.Skip("it needs a second file system")
	}
	want.Equal(t, m.disksCost(dir) >= 1<<20, true)
	want.NoError(t, os.WriteFile(dir+"/root", nil, 0o600))
	want.Equal(t, m.disksCost(dir), 0)
}
