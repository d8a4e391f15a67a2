//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

// pausedMemory pauses a sandbox and resumes it. It returns the MiB that its memory and devices took on the disk.
func (w *world) pausedMemory(s *server, id string) int64 {
	w.t.Helper()
	s.expect("POST /sandboxes/"+id+"/pause", 204)
	var blocks int64
	want.NoError(w.t, filepath.WalkDir(filepath.Join(w.audit, "../serve/local/paused", id), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Name() == "memory" || entry.Name() == "state") {
			blocks += fixture.Must(entry.Info()).Sys().(*syscall.Stat_t).Blocks
		}
		return err
	}))
	s.expect("POST /sandboxes/"+id+`/connect {"timeout": 3000}`, 200)
	return blocks * 512 >> 20
}

func TestSnapshotOfALargeGuestHoldsOnlyWhatItUses(t *testing.T) {
	const idle, freed = 256, 192 // MiB
	w := guestWorld(t)
	s := w.serve("--memory 2G --cold-boot")
	id := s.create(`{"timeout": 3000}`)
	s.in(id, counter)
	const sum = "md5sum </dev/shm/kept"
	fill := fmt.Sprintf("yes $RANDOM | head -c 4M >/dev/shm/kept; for i in $(seq %d); do cat /dev/shm/kept; done >/dev/shm/freed; ", freed/4)
	kept := s.in(id, fill+sum)
	want.Equal(t, strings.Index(kept, "  -"), 32)
	want.Equal(t, s.in(id, count), "1")

	busy := w.pausedMemory(s, id)
	if busy < freed || busy > idle+freed {
		t.Errorf("a guest that holds %d MiB was stored in %d MiB", freed, busy)
	}
	want.Equal(t, s.in(id, count+"rm /dev/shm/freed"), "2")

	// The guest reports its free pages bit by bit, and only while it runs.
	var small int64
	fixture.Eventually(t, "a pause leaves out the memory that was freed", func() bool {
		time.Sleep(5 * time.Second)
		small = w.pausedMemory(s, id)
		return small < busy-freed/2
	})
	t.Logf("pause: a guest of 2048 MiB took %d MiB with a file of %d MiB in its memory, and %d MiB after deleting it", busy, freed, small)
	want.Equal(t, s.in(id, count), "3")

	// One process is stored twice here: for the fork, and for the pause.
	fork := strings.TrimSpace(w.postern("sandbox", "fork", id).stdout)
	want.Equal(t, s.in(id, count), "4")
	w.pausedMemory(s, id)
	want.Equal(t, s.in(id, count+sum), "5\n"+kept)
	want.Equal(t, s.in(fork, count+sum), "4\n"+kept)
}

func TestSnapshotWaitsForItsVMMAfterAnUpgrade(t *testing.T) {
	w := guestWorld(t)
	// A VMM runs as another user, who cannot enter the test's own folders.
	programs := fixture.Must(os.MkdirTemp("", "programs-"))
	t.Cleanup(func() { os.RemoveAll(programs) })
	want.NoError(t, os.Chmod(programs, 0o755))
	name := "qemu-system-x86_64"
	if w.machine[1] == "firecracker" {
		name = "firecracker"
		want.NoError(t, os.Symlink(fixture.Must(exec.LookPath("jailer")), programs+"/jailer"))
	}
	usual, installed := filepath.Join(programs, name), fixture.Must(exec.LookPath(name))
	want.NoError(t, os.Symlink(installed, usual))
	cache := t.TempDir()
	want.NoError(t, os.Mkdir(cache+"/postern", 0o755))
	want.NoError(t, os.Symlink(fixture.Must(os.UserCacheDir())+"/postern/images", cache+"/postern/images"))
	w.env = append(w.env, "PATH="+programs, "XDG_CACHE_HOME="+cache)
	s := w.serve("--cold-boot")
	id := s.create(`{"timeout": 3000}`)
	s.in(id, counter)
	want.Equal(t, s.in(id, count), "1")
	s.expect("POST /sandboxes/"+id+"/pause", 204)

	want.NoError(t, os.Remove(usual))
	want.Equal(t, w.sh(`printf '#!/bin/sh\necho v99.0.0\n' >`+usual+"; chmod 755 "+usual).status, 0)
	resume := "POST /sandboxes/" + id + `/connect {"timeout": 3000}`
	s.expect(resume, 409, "this host has v99.0.0", "PATH as "+name+"-v")
	s.expect("GET /sandboxes/"+id, 200, `"state":"paused"`)

	want.NoError(t, os.Symlink(installed, usual+"-v1"))
	s.expect(resume, 200)
	want.Equal(t, s.in(id, count), "2")
	w.pausedMemory(s, id)
	want.Equal(t, s.in(id, count), "3")
}

func TestLifecycleHoldsTheGuestToItsRates(t *testing.T) {
	w := guestWorld(t)
	w.expect(w.run("", "true"), 0) // The next guest is then restored, and must get rates other than its template's.
	sh := w.shell("--disk-rate 8M --network-rate 1M")
	atLeast := func(least time.Duration, script, output string) {
		began := time.Now()
		want.Equal(t, sh.do(script), output)
		if took := time.Since(began); took < least {
			t.Errorf("%.40q took only %s", script, took)
		}
	}
	// Up to two seconds' worth passes at once, since Firecracker refills a bucket only once it is empty.
	atLeast(2500*time.Millisecond, "dd if=/dev/vda of=/dev/null bs=1M count=40 iflag=direct status=none && echo read", "read")
	if w.machine[1] == "firecracker" {
		atLeast(3500*time.Millisecond, "head -c 6M /dev/zero", string(make([]byte, 6<<20)))
	} else {
		sh.awaitStderr("it ignores --network-rate")
	}
}
