//go:build linux

package machine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// FindFormatter returns the path of mke2fs, which is often not on an ordinary user's PATH.
func FindFormatter() (string, error) {
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mke2fs is not installed: run `sudo apt-get install e2fsprogs`")
}

// formatScratch makes an empty file a sparse ext4 disk. Its size is the limit
// on what the guest can store.
func formatScratch(ctx context.Context, path string, size int64) error {
	program, err := FindFormatter()
	if err != nil {
		return err
	}
	disk, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := disk.Truncate(size &^ 0xfff); err != nil {
		return fmt.Errorf("make the guest's disk: %w", err)
	}
	// Features are named, because the host's defaults may be newer than the guest's kernel.
	cmd := exec.CommandContext(ctx, program, "-q", "-F", "-b", "4096", "-m", "0", "-I", "256", "-i", "16384",
		"-O", "none,extent,dir_index,filetype,ext_attr,sparse_super2,large_file,huge_file,flex_bg,uninit_bg,dir_nlink,extra_isize",
		"-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", "/proc/self/fd/3")
	cmd.Env, cmd.ExtraFiles = []string{}, []*os.File{disk}
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("format the guest's disk: %w: %s", err, bytes.TrimSpace(said))
	}
	return nil
}
