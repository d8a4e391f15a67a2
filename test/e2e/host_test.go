//go:build linux

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestOnBtrfsWhatIsStoredIsAReadOnlySnapshotThatSharesItsBlocks(t *testing.T) {
	needRoot(t)
	needProgram(t, "mkfs.btrfs")
	w := guestWorld(t)
	probe := w.sh("truncate -s 4G disk; mkfs.btrfs -q disk; mkdir state; unshare -m mount -o loop disk state")
	if probe.status != 0 {
		t.Skip("this host cannot mount btrfs on a loop device: ", probe.stderr)
	}
	const script = `mount -o loop disk state; export XDG_STATE_HOME=$PWD/state POSTERN_URL=127.0.0.1:3130; postern=$1; shift
		folder=state/postern/serve/local
		serve() {
			$postern serve --listen $POSTERN_URL "$@" & trap "kill -9 $!" EXIT
			until $postern sandbox ls 2>/dev/null | grep -q .; do kill -0 $!; sleep 0.1; done
		}
		serve "$@"; id=$($postern sandbox create)
		$postern sandbox exec $id -- sh -c 'head -c 32M /dev/urandom >/big; sync'
		copy=$($postern sandbox fork $id); $postern sandbox pause $id; $postern sandbox pause $copy; sync -f state
		btrfs filesystem du --raw -s $folder/paused/$copy/scratch* | tail -1
		echo own bytes of its root: $(btrfs filesystem du --raw -s $folder/paused/$id/root | awk 'END { print $2 }').
		echo read-only: $(btrfs subvolume list -rs state | grep -c -e /paused/ -e /images/) of $(btrfs subvolume list state | wc -l)

		kill -9 $!; wait $! || true
		btrfs -q subvolume create $folder/partial/half; mv $folder/paused/$id $folder/paused/.removed-half
		serve "$@"; $postern sandbox resume $copy
		echo resumed: $($postern sandbox exec $copy -- wc -c /big)
		$postern sandbox pause $copy; $postern sandbox rm $copy
		echo left: $(btrfs subvolume list state | wc -l)`
	cmd := exec.Command("unshare", append([]string{"-m", "sh", "-ec", script, "sh", postern}, w.machine...)...)
	w.env = append(w.env, "POSTERN_API_KEY="+apiKey)
	cmd.Dir, cmd.Env = w.dir, w.env
	got := finish(cmd)
	w.expect(got, 0, "own bytes of its root: 0.", "read-only: 3 of 3", "resumed: 33554432", "left: 0")
	if got.status == 0 {
		sizes := strings.Fields(got.stdout)
		exclusive, shared := fixture.Must(strconv.Atoi(sizes[1])), fixture.Must(strconv.Atoi(sizes[2]))
		if exclusive > 4<<20 || shared < 32<<20 {
			t.Errorf("the copy has %d bytes of its own, and shares %d", exclusive, shared)
		}
	}
}

// cgroupWorld starts each command alone in the cgroup that it returns.
func cgroupWorld(t *testing.T) (*world, string) {
	needRoot(t)
	if offered, _ := os.ReadFile("/sys/fs/cgroup/cgroup.subtree_control"); !regexp.MustCompile("cpu .*memory .*pids").Match(offered) {
		t.Skip("this host offers no cgroups of version 2: `make test-firecracker` runs it on one that does")
	}
	w, dir := guestWorld(t), fixture.Must(os.MkdirTemp("/sys/fs/cgroup", "postern-test-"))
	t.Cleanup(func() { want.NoError(t, errors.Join(os.Remove(dir+"/server"), os.Remove(dir))) })
	w.attributes = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: fixture.Must(syscall.Open(dir, syscall.O_RDONLY|syscall.O_CLOEXEC, 0))}
	return w, dir
}

func TestLifecycleGivesARunACgroupOnlyIfOneIsDelegated(t *testing.T) {
	w, dir := cgroupWorld(t)
	machines := func() int {
		sh := w.shell("")
		defer sh.end()
		return len(fixture.Must(filepath.Glob(dir + "/vm-*")))
	}
	want.Equal(t, machines(), 0)
	want.NoError(t, syscall.Setxattr(dir, "trusted.delegate", []byte("1"), 0))
	want.Equal(t, machines(), 1)
	want.Equal(t, fixture.Must(filepath.Glob(dir+"/vm-*")), nil)
}

func TestLifecycleGivesEachMachineACgroup(t *testing.T) {
	w, dir := cgroupWorld(t)
	s := w.serve("")
	id := s.create("{}")
	want.Has(t, w.sh("cd "+dir+"/vm-"+id+"; cat memory.max pids.max; for pid in $(cat cgroup.procs); do cat /proc/$pid/comm; done").stdout, "1073741824\n256\n", w.machine[1])
	s.expect("DELETE /sandboxes/"+id, 204)
	want.Equal(t, fixture.Must(filepath.Glob(dir+"/vm-*")), nil)
}
