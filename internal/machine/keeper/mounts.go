//go:build linux

package keeper

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func mountTmpfs(target string, flags uintptr, options string) error {
	if err := unix.Mount("postern", target, "tmpfs", flags, options); err != nil {
		return fmt.Errorf("mount a private %s: %w", target, err)
	}
	return nil
}

func bind(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("bind a file to %s: %w", target, err)
	}
	return nil
}

// bindFile shows source at target, a new name in a private folder.
func bindFile(source, target string) error {
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		return err
	}
	return bind(source, target)
}

// makeReadOnly repeats the flags that a user namespace may not clear.
func makeReadOnly(target string) error {
	var mount unix.Statfs_t
	err := unix.Statfs(target, &mount)
	if err == nil {
		kept := uintptr(mount.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
		err = unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|kept, "")
	}
	if err != nil {
		return fmt.Errorf("make %s read-only: %w", target, err)
	}
	return nil
}

// openPath keeps hold of a file or folder that a mount is about to cover.
func openPath(path string) (*os.File, error) { return os.OpenFile(path, unix.O_PATH, 0) }
