//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"postern/internal/machine/image"
	"postern/test/fixture"
	"postern/test/want"
)

// Each way installs into a tmpfs at /mnt, from a clone that is gone by the time that Postern runs.
// The user gets a tun node of its own, since some containers keep theirs for root.
const installed = `mount -t tmpfs tmpfs /mnt; cd /mnt; mkdir image home archive; mount --bind "$IMAGE" image; cp "$CA" ca.pem; chown 1234 home
	mknod -m 666 tun c 10 200; mount --bind tun /dev/net/tun
	git clone -q "file://$1" clone; git -C clone rev-parse --short=12 HEAD >commit; shift
	make -sC clone install dist PREFIX=/mnt/source DIST=/mnt/dist TARGETS=linux/$ARCH >&2; rm -rf clone
	(cd dist; sha256sum --quiet -c SHA256SUMS)
	tar -C archive --strip-components 1 -xf dist/*.tar.gz
	mkdir -p deb/var/lib/dpkg; dpkg --root deb --log /dev/null --force-depends -i dist/*.deb >&2
	for prefix in /mnt/source /mnt/archive /mnt/deb/usr; do
		$prefix/bin/postern version | grep -qf commit
		ls $prefix/share/man/man1/postern-run.1* $prefix/share/bash-completion/completions/postern $prefix/lib/systemd/system/postern.service >&2
		for user in 0 1234; do
			setpriv --reuid $user --regid $user --clear-groups env -i PATH=$prefix/bin:/usr/bin:/bin HOME=/mnt/home/$user TOKEN="$TOKEN" postern "$@"
		done
	done`

func TestEachWayToInstallRunsTheMainJobAsRootAndAsAUser(t *testing.T) {
	needRoot(t)
	needProgram(t, "dpkg-deb")
	checkout, err := exec.Command("git", "rev-parse", "--show-toplevel").Output()
	if err != nil {
		t.Skip("this is no git checkout")
	}
	w := guestWorld(t)
	origin := w.https("api.example", fixture.OK)
	job := "run --vmm qemu --accel tcg --memory 256M --image /mnt/image --allow api.example --secret TOKEN@api.example --upstream-ca /mnt/ca.pem --service api.example:443=" + origin.Addr.String()
	args := append([]string{"-m", "sh", "-ec", installed, "sh", strings.TrimSpace(string(checkout))}, strings.Fields(job)...)
	cmd := exec.Command("unshare", append(args, "--", "sh", "-c", `curl -s -H "Authorization: Bearer $TOKEN" https://api.example`)...)
	w.env = append(w.env, "IMAGE="+fixture.Must(image.Find("")).Dir, "CA="+w.network[3], "ARCH="+runtime.GOARCH, "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Env = w.env
	w.expect(finish(cmd), 0, strings.Repeat("ok\n", 6))
	want.Equal(t, len(origin.Seen()), 6)
	for _, request := range origin.Seen() {
		want.Equal(t, request.Header.Get("Authorization"), "Bearer "+secret)
	}
}
