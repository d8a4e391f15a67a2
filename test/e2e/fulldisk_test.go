//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"postern/audit"
	"postern/internal/dirs"
	"postern/test/fixture"
	"postern/test/want"
)

// A smallDisk holds a world's state folder and its cache.
type smallDisk struct {
	t   *testing.T
	dir string
}

func (w *world) useSmallDisk() smallDisk {
	d := smallDisk{w.t, filepath.Dir(filepath.Dir(w.audit))}
	want.NoError(w.t, syscall.Mount("tmpfs", d.dir, "tmpfs", 0, "size=2g"))
	w.t.Cleanup(func() { _ = syscall.Unmount(d.dir, syscall.MNT_DETACH) })
	want.NoError(w.t, os.Mkdir(d.dir+"/postern", 0o755))
	for _, shared := range []string{"images", "bin"} {
		want.NoError(w.t, os.Symlink(filepath.Join(fixture.Must(dirs.Cache()), shared), filepath.Join(d.dir, "postern", shared)))
	}
	w.env = append(w.env, "XDG_CACHE_HOME="+d.dir)
	return d
}

func (d smallDisk) measure() (usedMiB, freeMiB uint64) {
	var stat syscall.Statfs_t
	want.NoError(d.t, syscall.Statfs(d.dir, &stat))
	return (stat.Blocks - stat.Bfree) >> 8, stat.Bavail >> 8
}

// leave makes the disk so large that about that much is free. With 0, nothing is.
func (d smallDisk) leave(freeMiB uint64) {
	_ = os.Remove(d.dir + "/filler")
	used, _ := d.measure()
	want.NoError(d.t, syscall.Mount("", d.dir, "", syscall.MS_REMOUNT, fmt.Sprintf("size=%dm", used+freeMiB+4)))
	if freeMiB == 0 {
		want.Error(d.t, os.WriteFile(d.dir+"/filler", make([]byte, 16<<20), 0o600), "no space")
	}
}

func (w *world) lifecycle() string {
	var events []string
	for _, record := range w.records(audit.KindLifecycle) {
		events = append(events, record.Event)
	}
	return strings.Join(events, " ")
}

func TestARunGoesOnWhenTheDiskHasRoomAgain(t *testing.T) {
	w := guestWorld(t)
	disk := w.useSmallDisk()
	p := w.shell("--cold-boot --disk-reserve 16M")
	disk.leave(0)
	p.awaitStderr("is held until there is room: the host's disk that holds " + disk.dir)
	w.expect(w.run("--disk-reserve 16M", "true"), 125, "the disk that holds "+w.audit+" is full")
	disk.leave(100)
	want.Equal(t, p.do("head -c 9M /dev/zero >/a; sync; wc -c </a"), "9437184")
	want.Equal(t, p.end(), 0)
	want.Equal(t, w.lifecycle(), "disk_full disk_room")
	w.expect(w.postern("audit", "verify"), 0)
}

func TestQEMUGoesOnAfterAWriteThatFoundTheDiskFull(t *testing.T) {
	if os.Getenv("POSTERN_TEST_KVM") == "1" {
		t.Skip("it is about QEMU")
	}
	w := guestWorld(t)
	disk := w.useSmallDisk()
	p := w.shell("--cold-boot --disk-reserve 16M")
	id := w.sandboxID()
	// While Postern is stopped, nothing holds the guest.
	p.do("(sleep 2; head -c 40M /dev/zero >/a; sync; touch /done) &")
	want.NoError(t, p.Process.Signal(syscall.SIGSTOP))
	disk.leave(1)
	fixture.Eventually(t, "a full disk", func() bool {
		_, free := disk.measure()
		return free == 0
	})
	w.sh("sleep 1")
	disk.leave(200)
	want.NoError(t, p.Process.Signal(syscall.SIGCONT))
	want.Equal(t, p.do("until test -e /done; do sleep 0.1; done; dd if=/a iflag=direct bs=1M status=none | wc -c"), "41943040")
	want.Has(t, p.stderr.String(), id+" is held", "refused a write of this guest")
}

func TestAGuestThatFillsTheDiskIsHeldAloneAndNoPauseLosesASandbox(t *testing.T) {
	w := guestWorld(t)
	w.http("a.example", fixture.OK)
	mayWrite, letWrite := context.WithCancel(t.Context())
	defer letWrite()
	w.http("gate.example", func(http.ResponseWriter, *http.Request) { <-mayWrite.Done() })
	disk := w.useSmallDisk()
	flags := "--allow a.example --allow gate.example --disk-reserve 32M --drain 1ms --cold-boot"
	s := w.serve(flags)
	greedy := s.create(`{"timeout": 3000}`)
	modest := field(s.expect(`POST /sandboxes {"templateID": "base", "timeout": 3000, "autoPause": true}`, 201), "sandboxID")
	disk.leave(120)
	// The gate lets the call end, which it cannot once the guest is held. At full speed, a guest on a busy
	// host could take the other's room between two looks.
	const slowly = "for i in {1..30}; do head -c 4M /dev/zero; sleep 0.1; done"
	s.in(greedy, "(curl gate.example; "+slowly+" | dd of=/a bs=1M iflag=fullblock oflag=direct) &>/dev/null &")
	letWrite()
	s.awaitStderr(greedy + " is held until there is room")
	want.Equal(t, s.in(modest, "head -c 1M /dev/zero >~/a; sync; code a.example"), "200")
	_, free := disk.measure()
	want.Equal(t, free >= 32, true)

	for _, call := range []string{modest + "/pause", modest + "/snapshots", greedy + "/pause"} {
		s.expect("POST /sandboxes/"+call, 507, "the host's disk that holds "+disk.dir)
	}
	s.expect("POST /sandboxes/"+modest+`/timeout {"timeout": 1}`, 204)
	s.awaitStderr(modest + " will be paused when there is room")
	// No try of that pause may show.
	for until := time.Now().Add(1500 * time.Millisecond); time.Now().Before(until) && !t.Failed(); {
		s.expect("GET /sandboxes/"+modest, 200, `"running"`)
	}
	want.Equal(t, s.in(modest, "code a.example"), "200")
	want.Lacks(t, s.stderr.String(), modest+" is held")
	disk.leave(10)
	s.expect("POST "+own+" {}", 507, "too full for a new guest")

	want.NoError(t, s.Process.Signal(syscall.SIGTERM))
	s.awaitStderr(greedy + " waits up to")
	disk.leave(3000)
	want.Equal(t, s.wait(), 0)
	s = w.serve(flags)
	s.expect("GET /sandboxes/"+modest, 200, `"paused"`)
	s.expect("POST /sandboxes/"+greedy+`/connect {"timeout": 3000}`, 200)
	want.Equal(t, s.in(greedy, "until test $(stat -c %s /a) = 125829120; do sleep 0.1; done; echo whole"), "whole")
}

func TestRequestsFailClosedWhileTheLogsDiskIsFullAndANewPolicyWaits(t *testing.T) {
	w := hostWorld(t)
	origin := w.http("a.example", fixture.OK)
	disk := w.useSmallDisk()
	p := w.shell("--policy " + w.write("p.rego", allowAll))
	disk.leave(0)
	codes := p.do(`curl -s -o /dev/null -w '%{http_code} ' 'a.example/[1-200]'`)
	want.Has(t, codes, "200 200 ", "403 403")
	want.Equal(t, len(origin.Seen()), strings.Count(codes, "200"))
	p.awaitStderr("the disk that holds " + w.audit + " is full")

	w.write("p.rego", "package postern.http\nallow if input.raw_path == \"/new\"\n")
	want.NoError(t, p.Process.Signal(syscall.SIGHUP))
	p.awaitStderr("is held until its policy can be recorded")
	disk.leave(10)
	want.Equal(t, p.do("code a.example/new; code a.example/old"), "200 403")
	want.Equal(t, p.end(), 0)
	want.Equal(t, w.lifecycle(), "log_disk_full log_disk_room")
	w.expect(w.postern("audit", "verify"), 0)
}
