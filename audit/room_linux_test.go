package audit

import (
	"crypto/ed25519"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

// smallDisk mounts a file system that only this goroutine sees.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	runtime.LockOSThread() // Never unlocked, so the thread and its mounts end with the test.
	if err := syscall.Unshare(syscall.CLONE_NEWNS); err != nil {
		t.Skip("it needs root")
	}
	want.NoError(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	want.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { want.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

func TestAFullDiskRefusesRecordsAndLeavesAChainThatGoesOnAndIsSealed(t *testing.T) {
	dir, key := smallDisk(t), filepath.Join(t.TempDir(), "key")
	s := fixture.Must(Create(Options{Dir: dir + "/audit", Sandbox: "box", KeyFile: key, CheckpointInterval: time.Hour}))
	var written int64
	write := func() error {
		err := s.Write(&Record{Kind: KindHTTP, Reasons: []string{strings.Repeat("x", 5000)}})
		if err == nil {
			written++
		}
		return err
	}
	fill := func() {
		want.Error(t, os.WriteFile(dir+"/filler", make([]byte, 1<<20), 0o600), "no space")
		err := write()
		for err == nil {
			err = write()
		}
		want.Error(t, err, "the disk that holds "+dir+"/audit is full")
		want.Equal(t, errors.Is(err, syscall.ENOSPC), true)
	}
	want.NoError(t, write())
	fill()
	want.NoError(t, s.Write(&Record{Kind: KindLifecycle, Reasons: []string{strings.Repeat("x", 5000)}}))
	// This one is let in, and breaks off where the room ends.
	want.Error(t, s.Write(&Record{Kind: KindLifecycle, Reasons: []string{strings.Repeat("x", 2*lastRoom)}}), "is full")
	want.NoError(t, os.Remove(dir+"/filler"))
	want.NoError(t, write())
	fill()
	want.NoError(t, s.Write(&Record{Kind: KindEnd}))
	want.NoError(t, s.Close())

	// Verify reads on other threads.
	copied := t.TempDir()
	want.NoError(t, os.CopyFS(copied, os.DirFS(dir+"/audit")))
	var found, lost int64
	report := fixture.Must(Verify(t.Context(), copied, VerifyOptions{Keys: []ed25519.PublicKey{fixture.Must(HostKey(key))}}))
	want.Equal(t, report.Alterations, nil)
	want.Equal(t, report.Streams[0].State, Sealed)
	for record, err := range Read(copied) {
		want.NoError(t, err)
		lost += record.Lost
		if record.Kind == KindHTTP {
			found++
		}
	}
	want.Equal(t, []int64{found, lost}, []int64{written, 3})
	info := fixture.Must(os.Stat(dir + "/audit/box.jsonl"))
	want.Equal(t, info.Sys().(*syscall.Stat_t).Blocks*512-info.Size() < 4096, true)
}
