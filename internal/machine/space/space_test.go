//go:build linux

package space

import (
	"bytes"
	"io"
	"os"
	"runtime"
	"syscall"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

const mib = 1 << 20

// smallDisk mounts 16 MiB that only this goroutine sees. Its reserve is 2 MiB, so 13 can be claimed.
func smallDisk(t *testing.T) Disk {
	dir := t.TempDir()
	runtime.LockOSThread() // Never unlocked, so the thread and its mounts end with the test.
	if err := syscall.Unshare(syscall.CLONE_NEWNS); err != nil {
		t.Skip("it needs root")
	}
	want.NoError(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	want.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=16m"))
	t.Cleanup(func() { want.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return Disk{Dir: dir}
}

func TestClaimsTogetherLeaveTheReserve(t *testing.T) {
	disk := smallDisk(t)
	release := fixture.Must(disk.Claim("one", 10*mib))
	_, err := Disk{Dir: disk.Dir + "/not/made/yet"}.Claim("another", 3*mib+1)
	want.Error(t, err, "too full for another", "2.0 MiB are kept for the audit log")
	want.Equal(t, IsFull(err), true)
	release()
	fixture.Must(disk.Claim("all", 13*mib))()
}

func TestAGuardedStreamStopsBeforeTheReserve(t *testing.T) {
	disk := smallDisk(t)
	file := fixture.Must(os.Create(disk.Dir + "/file"))
	defer file.Close()
	n, err := io.Copy(file, disk.Guard("a download", bytes.NewReader(make([]byte, 20*mib))))
	want.Error(t, err, "too full for a download")
	want.Equal(t, n/mib, 13)
}

func TestALinkCostsRoomOnlyOnAnotherFileSystem(t *testing.T) {
	disk := smallDisk(t)
	files := fixture.Files{"folder/file": string(bytes.Repeat([]byte{1}, mib))}
	here, elsewhere := files.Write(t, disk.Dir), files.Write(t, t.TempDir())
	want.Equal(t, []int64{disk.LinkCost(here) / mib, disk.LinkCost(elsewhere) / mib, disk.CopyCost(here+"/folder/file") / mib}, []int64{0, 1, 1})
}
