//go:build linux && cgo

package stored

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// asUserOnBtrfs runs the other tests again, in a mount namespace whose loop device goes with it.
const asUserOnBtrfs = `truncate -s 256M disk; mkfs.btrfs -q disk >/dev/null; mount -o loop disk /mnt || exit 77
	chmod 1777 /mnt; install "$0" /mnt/test; cd /mnt
	TMPDIR=/mnt setpriv --reuid 1234 --regid 1234 --clear-groups ./test -test.skip Format
	btrfs subvolume list /mnt`

func TestOnBtrfsAnyUserKeepsAndRemovesReadOnlySnapshots(t *testing.T) {
	if !isOnBtrfs(t.TempDir()) {
		runOnBtrfs(t)
		return
	}
	dir := keepSome(t)
	want.Equal(t, []bool{isSubvolume(dir), isNoted(dir + "/disk")}, []bool{true, true})
	want.Equal(t, errors.Is(os.WriteFile(dir+"/disk", nil, 0o600), syscall.EROFS), true)
	want.Equal(t, len(fixture.Must(os.ReadDir(dir+"/.."))), 1)

	partial := t.TempDir() + "/partial"
	want.NoError(t, errors.Join(MakePartial(partial), Share(partial+"/disk", dir+"/disk")))
	want.Equal(t, isNoted(partial+"/disk"), true)
	want.Equal(t, errors.Is(Keep(partial, dir), fs.ErrExist), true)

	// A crash may come just after a folder has lost its name.
	parent := t.TempDir()
	want.NoError(t, errors.Join(Keep(partial, parent+"/"+removedPrefix+"x"), Sweep(parent)))
	want.Equal(t, len(fixture.Must(os.ReadDir(parent))), 0)

	// A resumed guest still reads a disk of the folder that it came from.
	disk := fixture.Must(os.Open(dir + "/disk"))
	defer disk.Close()
	want.NoError(t, Remove(dir))
	want.Equal(t, isNoted(fmt.Sprint("/proc/self/fd/", disk.Fd())), true)
}

func runOnBtrfs(t *testing.T) {
	if _, err := exec.LookPath("mkfs.btrfs"); err != nil || os.Getuid() != 0 {
		t.Skip("it needs root and mkfs.btrfs")
	}
	cmd := exec.Command("sh", "-ec", asUserOnBtrfs, fixture.Must(os.Executable()))
	cmd.Dir, cmd.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil || cmd.ProcessState.ExitCode() == 77 {
		t.Skipf("this host cannot mount btrfs on a loop device: %v %s", err, output)
	}
	want.Equal(t, string(output), "PASS\n")
	want.NoError(t, err)
}
