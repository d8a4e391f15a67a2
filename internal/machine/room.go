//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/internal/machine/space"
	"postern/vmm"
)

// A guest's disk is a sparse file, so the host's disk can fill before it does. Firecracker then
// hands the guest an I/O error, and QEMU stops without a word. So a guest is held before that.

const (
	// The host's disk is looked at before a guest that writes fastestWriter bytes a second can use up its room.
	fastestWriter = 4 << 30
	shortestLook  = 10 * time.Millisecond
	longestLook   = 250 * time.Millisecond
	// shortestHold bounds how often a guest is held, and so the records of that.
	shortestHold = time.Second
	// savePatience is how long a guest that starts, or is to be stored, may take to be released.
	savePatience = 3 * shortestHold

	purposeRun  = "this guest to go on"
	purposeCopy = "a copy of this guest"
)

// room is a guest's standing on the host's disk.
type room struct {
	disk space.Disk
	// scratch is a path to the guest's disk.
	scratch string
	// errands counts the callers of Favor.
	errands atomic.Int32
	// isLastTry is set by TryHarderToSave.
	isLastTry atomic.Bool
	// needsGreeting is set once the guest may be frozen for a copy, and isGreeting while the call that undoes that is under way.
	needsGreeting, isGreeting atomic.Bool
	// freezing is held while a call that freezes the guest is under way.
	freezing sync.Mutex

	mu       sync.Mutex // guards what follows
	shortage error
	changed  chan struct{} // nil until somebody waits
}

// Shortage says why the guest is held for lack of room, and is nil if it is not. changed is closed when that changes.
func (m *Machine) Shortage() (changed <-chan struct{}, shortage error) {
	r := &m.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed, r.shortage
}

func (r *room) setShortage(shortage error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed != nil {
		close(r.changed)
	}
	r.shortage, r.changed = shortage, nil
}

// AwaitRoom returns the shortage if the guest is still held after patience, or when ctx ends.
func (m *Machine) AwaitRoom(ctx context.Context, patience time.Duration) error {
	changed, shortage := m.Shortage()
	if shortage == nil {
		return nil
	}
	select {
	case <-changed:
		return nil
	case <-m.life.Done():
		return m.Err()
	case <-ctx.Done():
	case <-time.After(patience):
	}
	return shortage
}

// Favor lets a guest with a large disk run closer to the reserve until done is called, so that it can hand over its work.
func (m *Machine) Favor() (done func()) {
	m.room.errands.Add(1)
	return func() { m.room.errands.Add(-1) }
}

// awaitLongHold returns the shortage once the guest has been held for savePatience, or nil when ended is closed.
func (m *Machine) awaitLongHold(ended <-chan struct{}) error {
	for {
		changed, shortage := m.Shortage()
		var tooLong <-chan time.Time
		if shortage != nil {
			tooLong = time.After(savePatience)
		}
		select {
		case <-ended:
			return nil
		case <-tooLong:
			return shortage
		case <-changed:
		}
	}
}

// Starting favors the guest until done is called, and ends it with the shortage if it stays held meanwhile.
// It has no work to lose yet, and nobody would hear why it waits.
func (m *Machine) Starting() (done func()) {
	endFavor, started := m.Favor(), make(chan struct{})
	go func() {
		if shortage := m.awaitLongHold(started); shortage != nil {
			m.stop(shortage)
		}
	}()
	return func() {
		close(started)
		endFavor()
	}
}

// A diskUse is what a guest's disk takes on the host.
type diskUse struct {
	bytes   int64
	written unix.Timespec
}

func (m *Machine) diskUse() diskUse {
	var stat unix.Stat_t
	_ = unix.Stat(m.room.scratch, &stat) // It fails only once the machine is closed.
	return diskUse{stat.Blocks * 512, stat.Mtim}
}

// neededToWrite is what must be free for a guest to write. It grows with what the guest has taken,
// so one that fills its disk stops while the others still have room.
func (r *room) neededToWrite(level space.Level, use diskUse) int64 {
	share := use.bytes / 4
	if r.errands.Load() > 0 {
		share = min(share, level.Reserve/4)
	}
	return level.Reserve + share
}

func (m *Machine) startWatchingRoom() {
	m.room.scratch = filepath.Join(m.keeper.Folder(), vmm.ScratchFile)
	go m.watchRoom()
}

// watchRoom holds the guest whenever the host's disk is too full for it, for as long as it lives.
func (m *Machine) watchRoom() {
	before := m.diskUse()
	for wait := shortestLook; m.sleep(wait); {
		level, err := m.room.disk.Measure()
		if err != nil {
			wait = longestLook
			continue
		}
		use := m.diskUse()
		toWrite := m.room.neededToWrite(level, use)
		var shortage error
		// An idle guest takes nothing. It is held only when its next write might fail.
		if use != before || level.Free < level.Reserve/2 {
			shortage = level.Require(purposeRun, toWrite)
		}
		if shortage == nil && m.isStalled() {
			shortage = fmt.Errorf("the host's disk that holds %s refused a write of this guest: %w", level.Dir, unix.ENOSPC)
		}
		if shortage != nil {
			m.holdUntilRoom(shortage)
			use = m.diskUse()
		}
		before = use
		wait = lookAfter(level.Free - toWrite)
	}
}

func lookAfter(spare int64) time.Duration {
	const perMillisecond = fastestWriter / 1000
	return max(time.Duration(min(spare/perMillisecond, longestLook.Milliseconds()))*time.Millisecond, shortestLook)
}

func (m *Machine) holdUntilRoom(shortage error) {
	release, err := m.Hold()
	if err != nil {
		m.stop(fmt.Errorf("%w, and it cannot be held: %w", shortage, err))
		return
	}
	m.room.setShortage(shortage)
	for wait := shortestHold; m.sleep(wait); wait = longestLook {
		level, err := m.room.disk.Measure()
		// The margin keeps a guest from being held again with its next write.
		if err == nil && level.Free >= m.room.neededToWrite(level, m.diskUse())+level.Reserve/8 {
			release()
			m.room.setShortage(nil)
			return
		}
	}
}

// isStalled finds a VMM that stopped by itself, because the disk was full between two looks.
func (m *Machine) isStalled() bool {
	monitor, canStall := m.control.(vmm.Staller)
	if !canStall || !m.missedBeat.Swap(false) {
		return false
	}
	ctx, cancel := context.WithTimeout(m.life, time.Second)
	defer cancel()
	return monitor.IsStalled(ctx)
}

// sleep is false once the machine has ended.
func (m *Machine) sleep(d time.Duration) bool {
	select {
	case <-m.life.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// claimForCopy admits a copy of the guest's disk into dir, with extra bytes beside it.
func (m *Machine) claimForCopy(dir string, extra int64) (release func(), err error) {
	if m.info.VMM == None {
		return nil, ErrNoSnapshots
	}
	target := m.room.disk
	if !strings.HasPrefix(dir, target.Dir+"/") {
		target.Dir = dir
	}
	return target.Claim(purposeCopy, extra+target.CopyCost(m.room.scratch))
}

// checkRoomForCopy spares the guest a flush for a copy that cannot fit.
func (m *Machine) checkRoomForCopy(dir string, extra int64) error {
	release, err := m.claimForCopy(dir, extra)
	if err == nil {
		release()
	}
	return err
}

// CheckRoomToSave foresees whether Save, or else SaveChanges, would be admitted below dir.
// hasDisks says that the read-only disks are on that file system already.
func (m *Machine) CheckRoomToSave(dir string, withMemory, hasDisks bool) error {
	var cost int64
	if withMemory {
		cost = m.memoryCost()
	}
	if !hasDisks {
		cost += m.disksCost(dir)
	}
	return m.checkRoomForCopy(dir, cost)
}

// rouse sees to it that a guest which is to be stored can answer, until done is called.
func (m *Machine) rouse() (done func(), err error) {
	done = m.Favor()
	if err := m.AwaitRoom(m.life, savePatience); err != nil {
		done()
		return nil, err
	}
	// A greeting that waited for the guest would thaw it in the middle of this copy.
	for deadline := time.Now().Add(controlTimeout); m.room.isGreeting.Load() && m.sleep(shortestLook); {
		if time.Now().After(deadline) {
			done()
			_, shortage := m.Shortage()
			return nil, cmp.Or(shortage, errors.New("the guest has not answered since it was last stored"))
		}
	}
	m.room.needsGreeting.Store(true)
	return done, nil
}

// freeze sends Freeze or Flush. It does not wait for a guest that is held before it answers, since its caller
// has a claim that may be what keeps others from making room. The call then goes on, and the next greeting follows it.
func (m *Machine) freeze(ctx context.Context, request agentproto.Request) error {
	var err error
	answered := make(chan struct{})
	m.room.freezing.Lock()
	go func() {
		defer close(answered)
		defer m.room.freezing.Unlock()
		ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
		defer cancel()
		err = m.call(ctx, request, nil)
	}()
	if shortage := m.awaitLongHold(answered); shortage != nil {
		return shortage
	}
	return err
}

// memoryCost is the most room that storing the guest's memory takes. Firecracker writes a file that is then copied.
func (m *Machine) memoryCost() int64 {
	if m.room.isLastTry.Load() {
		return 0
	}
	if m.info.VMM == Firecracker {
		return 2 * m.info.MemoryBytes
	}
	return m.info.MemoryBytes
}

// TryHarderToSave is for a guest that is lost unless it is saved now. Few guests use all their memory, so
// Save then writes it unasked, and fails afterwards if that took from the reserve.
func (m *Machine) TryHarderToSave() { m.room.isLastTry.Store(true) }

func (m *Machine) checkLastTry() error {
	if !m.room.isLastTry.Load() {
		return nil
	}
	level, err := m.room.disk.Measure()
	if err != nil {
		return err
	}
	return level.Require(purposeCopy, level.Reserve)
}

// disksCost is the room for those read-only disks that a snapshot in dir still lacks.
func (m *Machine) disksCost(dir string) (cost int64) {
	for name, source := range m.disks {
		if _, err := os.Lstat(filepath.Join(dir, name)); err != nil {
			cost += space.Disk{Dir: dir}.LinkCost(source)
		}
	}
	return cost
}

// greetUnlessHeld does not wait for a guest that is held, since its caller may have files to remove before there is room.
func (m *Machine) greetUnlessHeld() error {
	// A copy that was refused has frozen nothing, and may be tried each second.
	if !m.room.needsGreeting.Swap(false) {
		return nil
	}
	m.room.isGreeting.Store(true)
	greeted := make(chan error, 1)
	go func() {
		m.room.freezing.Lock()
		err := m.greet()
		m.room.freezing.Unlock()
		m.room.isGreeting.Store(false)
		greeted <- err
	}()
	if changed, shortage := m.Shortage(); shortage == nil {
		select {
		case err := <-greeted:
			return err
		case <-changed:
		}
	}
	go func() {
		if err := <-greeted; err != nil {
			m.stop(err)
		}
	}()
	return nil
}

func (c Config) hostDisk() space.Disk { return space.Disk{Dir: c.Folder, Reserve: c.ReserveBytes} }

// copyDisk gives a new guest a stored disk, if there is room for that.
func (c Config) copyDisk(scratch, stored string) error {
	disk := c.hostDisk()
	release, err := disk.Claim("this guest's disk", disk.CopyCost(stored))
	if err != nil {
		return err
	}
	defer release()
	return vmm.Clone(scratch, stored)
}
