//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"postern/audit"
	"postern/internal/dirs"
	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/machine/space"
)

const (
	// callPatience is how long a call waits for a guest that is held for lack of room. The SDKs wait twice as long.
	callPatience = 30 * time.Second
	// favorPatience is enough for a guest to be released that needed only a favor.
	favorPatience = 2 * time.Second
	retryInterval = 250 * time.Millisecond
)

// HostDisk is the file system that holds the disks of the profile's guests.
func (p *Profile) HostDisk() space.Disk {
	disk := space.Disk{Dir: p.Folder, Reserve: p.options.Machine.DiskReserve}
	if disk.Dir == "" {
		disk.Dir, _ = dirs.Cache() // A boot fails if there is none.
	}
	return disk
}

// CheckRoom says whether the host's disk has room for one more guest.
func (p *Profile) CheckRoom() error {
	if p.options.Machine.VMM == machine.None {
		return nil
	}
	return p.HostDisk().Check("a new guest")
}

// LinkImage is [image.Image.LinkTo], if there is room for the copy that another file system needs.
func (p *Profile) LinkImage(source image.Image, dir string) (image.Image, error) {
	disk := p.HostDisk()
	release, err := disk.Claim("a copy of the image", disk.LinkCost(source.Dir))
	if err != nil {
		return image.Image{}, err
	}
	defer release()
	return source.LinkTo(dir)
}

// LinkImage is its profile's.
func (g *Guest) LinkImage(source image.Image, dir string) (image.Image, error) {
	return g.profile.LinkImage(source, dir)
}

// AwaitRoom comes before a call to the guest. It fails if the guest stays held for lack of room.
func (s *Sandbox) AwaitRoom(ctx context.Context) error {
	return s.Guest.Machine().AwaitRoom(ctx, callPatience)
}

// reportHolds tells the operator and the log when the guest is held for lack of room, and when it goes on.
func (s *Sandbox) reportHolds(m *machine.Machine) {
	// A guest that is ending has its files or its protected paths to hand over.
	defer context.AfterFunc(s.Guest.life, func() { m.Favor() })()
	for wasHeld := false; ; {
		changed, shortage := m.Shortage()
		if isHeld := shortage != nil; isHeld != wasHeld {
			wasHeld = isHeld
			s.reportHold(shortage)
		}
		select {
		case <-changed:
		case <-m.Done():
			return
		}
	}
}

func (s *Sandbox) reportHold(shortage error) {
	event, reason := "disk_room", "the host's disk that holds "+s.profile.HostDisk().Dir+" has room for it"
	line := "sandbox %s goes on: %s"
	if shortage != nil {
		event, reason = "disk_full", shortage.Error()
		line = "sandbox %s is held until there is room: %s"
	}
	s.notifier.Always(fmt.Sprintf(line, s.Guest.ID, reason))
	_ = s.log.Write(&audit.Record{Kind: audit.KindLifecycle, Event: event, Reasons: []string{reason}}) // The stream counts what it loses.
}

// awaitRoomToFinish waits, after a task, for the room that its guest needs to hand over its work. The operator can end the wait.
func (s *Sandbox) awaitRoomToFinish() error {
	m, ctx := s.Guest.Machine(), s.Guest.uninterrupted
	if m.AwaitRoom(ctx, favorPatience) == nil {
		return nil
	}
	s.notifier.Always(fmt.Sprintf("the task's files come back when the disk has room: waiting up to %s, or until Ctrl-C is pressed twice", copyOutTimeout))
	return m.AwaitRoom(ctx, copyOutTimeout)
}

// onceThereIsRoom repeats a change of the rules that a full disk kept out of the log. The guest is held
// meanwhile, so that it does nothing under the old ones.
func (s *Sandbox) onceThereIsRoom(change func() error) error {
	err := change()
	m := s.Guest.Machine()
	if !space.IsFull(err) || m == nil {
		return err
	}
	release, holdErr := m.Hold()
	if holdErr != nil {
		return errors.Join(err, holdErr)
	}
	s.notifier.Always(fmt.Sprintf("sandbox %s is held until its policy can be recorded: %v", s.Guest.ID, err))
	for space.IsFull(err) {
		time.Sleep(retryInterval)
		err = change()
	}
	if err == nil {
		release()
	}
	return err
}

// noteDisk records when the log's own disk starts to refuse records, and when it takes them again.
// The stream keeps some room for such notes.
func (l *logMeter) noteDisk(r *audit.Record, err error) {
	note := audit.Record{Kind: audit.KindLifecycle}
	switch {
	case space.IsFull(err) && l.isDiskFull.CompareAndSwap(false, true):
		note.Event, note.Reasons = "log_disk_full", []string{err.Error()}
	case err == nil && (r.Kind.IsDecision() || r.Kind == audit.KindCommand) && l.isDiskFull.CompareAndSwap(true, false):
		note.Event = "log_disk_room"
		l.notice("the disk of the audit log has room again")
	default:
		return
	}
	_ = l.stream.Write(&note) // The stream counts what it loses.
}

// A diskGuard fails downloads before they fill a disk.
type diskGuard struct {
	next http.RoundTripper
	disk space.Disk
}

func (g diskGuard) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{g.disk.Guard("a download", response.Body), response.Body}
	return response, nil
}
