//go:build linux

package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"postern/internal/guest/agentproto"
	"postern/vmm"
)

// SaveChanges copies the disk that holds all that the guest wrote to the file path, for Config.Changes.
// The host never reads what is in it. With kill, the guest's processes end first.
// The guest stays paused, until Wake or Close.
func (m *Machine) SaveChanges(ctx context.Context, path string, kill bool) error {
	if m.info.VMM == None {
		return ErrNoSnapshots
	}
	if err := m.checkRoomForCopy(filepath.Dir(path), 0); err != nil {
		return err
	}
	done, err := m.rouse()
	if err != nil {
		return err
	}
	defer done()
	if err := m.freeze(ctx, agentproto.Request{Op: agentproto.Flush, Kill: kill}); err != nil {
		return err
	}
	if err := m.Pause(); err != nil {
		return err
	}
	// Only now is all that the guest wrote on its disk.
	release, err := m.claimForCopy(filepath.Dir(path), 0)
	if err != nil {
		return err
	}
	defer release()
	return vmm.Clone(path, filepath.Join(m.keeper.Folder(), vmm.ScratchFile))
}

// sizeOfChanges refuses a disk that is larger than config allows, since a stored one cannot shrink.
func sizeOfChanges(config Config) (int64, error) {
	info, err := os.Stat(config.Changes)
	if err != nil {
		return 0, errors.Join(errors.New("the stored disk is gone"), err)
	}
	if allowed := cmp.Or(config.DiskBytes, DefaultDiskBytes); info.Size() > allowed {
		return 0, fmt.Errorf("the stored disk has %s, and --disk is now %s: raise that, or build the template again",
			humanize.IBytes(uint64(info.Size())), humanize.IBytes(uint64(allowed)))
	}
	return info.Size(), nil
}
