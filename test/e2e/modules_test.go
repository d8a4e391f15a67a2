//go:build linux

package e2e

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"postern/test/fixture"
	"postern/test/want"
)

func TestTheKernelLoadsItsModulesOnDemand(t *testing.T) {
	w := guestWorld(t)
	w.write("tools/busybox", busybox(t))
	sh := w.shell("--workspace tools")
	sh.do("install busybox /usr/local/bin")
	const loaded = `cut -d' ' -f1 /proc/modules | grep -xE 'bridge|veth|tun|fuse|loop|nf_tables' | sort | xargs`
	want.Equal(t, sh.do(loaded), "")
	want.Equal(t, sh.do(`ip link add br0 type bridge; ip link add v0 master br0 type veth peer v1; ip tuntap add t0 mode tun
		setpriv --reuid agent sh -c ': <>/dev/fuse'
		cd /var/lib/docker; mkdir low up work both; busybox mount -t overlay -o lowerdir=low,upperdir=up,workdir=work overlay both
		truncate -s 1M disk; busybox losetup -f disk; ls -d /sys/block/loop0/loop; modprobe -a nf-tables ext4; `+loaded), "/sys/block/loop0/loop\nbridge fuse loop nf_tables tun veth")
	want.Has(t, sh.do("modprobe -r nf_tables; modprobe nonesuch || "+loaded), `has no module "nonesuch"`, "loop tun")
}

func TestAnImageThatWasImportedWithoutModulesGetsThem(t *testing.T) {
	w, images := imageWorld(t)
	want.NoError(t, fixture.Must(layout.Write(w.dir+"/layout", empty.Index)).AppendImage(container(v1.Config{}, layer("ip", busybox(t)))))
	w.expect(w.postern("image", "import", "layout", "old"), 0)
	// The release kept neither file with an imported image. The default image's build has the same kernel.
	w.expect(w.sh("cd "+images+"; rm -f old/modules.ext4 old/kernel.deb; ln -s $(readlink default) ../builds/default"), 0)
	w.expect(w.postern(w.runArgs([]string{"--image", "old", "--cold-boot"}, "/ip", "link", "add", "br0", "type", "bridge")...), 0)
}
