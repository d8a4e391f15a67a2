//go:build linux

package agent

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
)

// export sends the root file system as a tar, after taking back what the task has left of the agent's changes.
func (a *Agent) export(stream *agentproto.Stream) error {
	if a.system.Shared {
		return errors.New("--vmm none has no disk to save")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	takeBack(a.changes)
	// A copy of the root's mount has none of those below it, such as a FUSE mount whose server is frozen.
	tree, err := unix.OpenTree(unix.AT_FDCWD, "/", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("export the disk: %w", err)
	}
	defer unix.Close(tree)
	out := bufio.NewWriterSize(stream, agentproto.MaxData)
	e := exporter{root: fmt.Sprintf("/proc/self/fd/%d/", tree), archive: tar.NewWriter(out), links: map[[2]uint64]string{}}
	if err := errors.Join(a.freeze(), filepath.WalkDir(e.root, e.add), e.archive.Close()); err != nil {
		return fmt.Errorf("export the disk: %w", err)
	}
	return out.Flush()
}

type exporter struct {
	root    string
	archive *tar.Writer
	// links maps each file that has several names to the first.
	links map[[2]uint64]string
}

func (e exporter) add(path string, entry fs.DirEntry, err error) error {
	if err != nil || path == e.root || entry.Type()&(fs.ModeSocket|fs.ModeDevice) != 0 {
		return err
	}
	info, err := entry.Info()
	if err != nil {
		return err
	}
	target, _ := os.Readlink(path) // Most files are no link.
	if strings.HasPrefix(target, agentproto.MachineDir+"/") {
		return nil
	}
	header, err := tar.FileInfoHeader(withoutOwnerNames{info}, target)
	if err != nil {
		return err
	}
	header.Name, header.Format = strings.TrimPrefix(path, e.root), tar.FormatPAX
	const capabilities = "security.capability"
	var value [64]byte
	if n, err := unix.Lgetxattr(path, capabilities, value[:]); err == nil {
		header.PAXRecords = map[string]string{"SCHILY.xattr." + capabilities: string(value[:n])}
	}
	if stat := info.Sys().(*syscall.Stat_t); stat.Nlink > 1 && header.Typeflag == tar.TypeReg {
		if first, seen := e.links[[2]uint64{stat.Dev, stat.Ino}]; seen {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
		} else {
			e.links[[2]uint64{stat.Dev, stat.Ino}] = header.Name
		}
	}
	if err := e.archive.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(e.archive, file, header.Size)
	return err
}

// withoutOwnerNames spares a look-up of each file's owner.
type withoutOwnerNames struct{ fs.FileInfo }

func (withoutOwnerNames) Uname() (string, error) { return "", nil }
func (withoutOwnerNames) Gname() (string, error) { return "", nil }
