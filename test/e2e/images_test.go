//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"postern/internal/machine/image"
	"postern/test/fixture"
	"postern/test/want"
)

// imageWorld has a cache of its own, with the default image in it.
func imageWorld(t *testing.T) (w *world, images string) {
	w = guestWorld(t)
	cache := t.TempDir()
	w.env = append(w.env, "XDG_CACHE_HOME="+cache)
	want.NoError(t, os.MkdirAll(cache+"/postern/images", 0o755))
	want.NoError(t, os.Symlink(fixture.Must(image.Find("")).Dir, cache+"/postern/images/default"))
	return w, cache + "/postern/images"
}

// layer packs programs, and for a content of "-> TARGET" a link.
func layer(files ...string) v1.Layer {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for i := 0; i < len(files); i += 2 {
		if target, isLink := strings.CutPrefix(files[i+1], "-> "); isLink {
			_ = archive.WriteHeader(&tar.Header{Name: files[i], Typeflag: tar.TypeSymlink, Linkname: target})
		} else {
			_ = archive.WriteHeader(&tar.Header{Name: files[i], Mode: 0o755, Size: int64(len(files[i+1]))})
			fixture.Must(io.WriteString(archive, files[i+1]))
		}
	}
	archive.Close()
	return fixture.Must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }))
}

func container(config v1.Config, layers ...v1.Layer) v1.Image {
	base := fixture.Must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config}))
	return fixture.Must(mutate.AppendLayers(base, layers...))
}

func busybox(t *testing.T) string {
	content, err := os.ReadFile("/bin/busybox")
	if err != nil {
		t.Skip("busybox-static is not installed")
	}
	return string(content)
}

func TestAnAlpineStyleImageIsPulledAndKeepsItsSettings(t *testing.T) {
	w, _ := imageWorld(t)
	origin := w.http("api.example", fixture.OK)
	ref := fixture.NewOrigin(t, nil, registry.New(registry.Logger(log.New(io.Discard, "", 0))).ServeHTTP).Addr.String() + "/small:1"
	want.NoError(t, remote.Write(fixture.Must(name.ParseReference(ref)), container(
		v1.Config{Env: []string{"PATH=/bin", "GREETING=hello"}, User: "app", WorkingDir: "/srv"},
		layer("bin/busybox", busybox(t), "bin/sh", "-> /bin/busybox", "etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:77:77::/srv:/bin/sh\n",
			"etc/resolv.conf", "-> /run/none", "srv/kept", "", "srv/deleted", "", "srv/emptied/old", ""),
		layer("srv/.wh.deleted", "", "srv/emptied/.wh..wh..opq", "", "srv/emptied/new", ""))))
	w.expect(w.run("--allow api.example --image "+ref, `echo $GREETING $(busybox id -u) $PWD k* d* emptied/*; busybox wget -qO- api.example`), 0, "hello 77 /srv kept d* emptied/new\nok", "pulling")
	want.Equal(t, len(origin.Seen()), 1)

	w.expect(w.postern("image", "pull", ref, "--name", "again"), 0, "is ready")
	w.expect(w.postern("image", "pull", ref+"0"), 2, "cannot pull")
	w.expect(w.postern("image", "rm", ref), 0)
	want.Equal(t, strings.Count(w.postern("image", "ls").stdout, ref), 1)
}

func TestAnImageWithNoShellIsImportedFromEachKindOfArchive(t *testing.T) {
	w, images := imageWorld(t)
	bare := container(v1.Config{User: "65532:65532"}, layer("id", busybox(t)))
	want.NoError(t, tarball.WriteToFile(w.dir+"/saved.tar", fixture.Must(name.ParseReference("bare:1")), bare))
	want.NoError(t, fixture.Must(layout.Write(w.dir+"/layout", empty.Index)).AppendImage(bare))
	w.sh("tar -C layout -czf layout.tgz .; head -c 9000 saved.tar >cut.tar")
	ids := map[string]bool{}
	for _, source := range []string{"saved.tar", "layout", "layout.tgz"} {
		w.expect(w.postern("image", "import", source, "bare"), 0, "is ready")
		ids[w.sh("grep '\"id\"' "+images+"/bare/manifest.json").stdout] = true
	}
	want.Equal(t, len(ids) == 1 && !ids[""], true)
	w.expect(w.postern("image", "import", "cut.tar", "bare"), 2, "cut.tar")
	want.NoError(t, fixture.Must(layout.Write(w.dir+"/hostile", empty.Index)).AppendImage(container(v1.Config{}, layer("../../escaped", ""))))
	w.expect(w.postern("image", "import", "hostile", "bare"), 2, "unsafe")
	w.expect(w.postern(w.runArgs([]string{"--image", "bare"}, "/id")...), 0, "uid=65532 gid=65532")
	w.expect(w.run("--image bare", "true"), 127, "sh")
}

func TestASavedImageKeepsTheDiskAndNotTheCA(t *testing.T) {
	w, images := imageWorld(t)
	// An emulated guest is slow to send its disk, so the task makes that smaller.
	const shrink = "rm -rf /usr/lib/python3* /usr/lib/git-core /usr/lib/*/perl* /usr/lib/*/gconv /usr/share/[dlmpz]* /var/lib/* /var/cache/*; "
	saved := w.run("--save-image tuned", shrink+`echo kept >/opt/note; rm /usr/bin/git; cp $SSL_CERT_FILE /opt/copy; tail -3 $SSL_CERT_FILE | head -1; grep -c BEGIN $SSL_CERT_FILE`)
	w.expect(saved, 0)
	line, count, _ := strings.Cut(saved.stdout, "\n")
	got := w.run("--image tuned", `cat /opt/note; command -v git || echo no git; grep -c BEGIN $SSL_CERT_FILE`)
	want.Equal(t, got.stdout, "kept\nno git\n"+count)
	disk := images + "/tuned/rootfs.ext4"
	want.Equal(t, w.sh("grep -qF -- '"+line+"' "+disk+" || echo absent; grep -qF 'BEGIN CERTIFICATE' "+disk+" && echo roots").stdout, "absent\nroots\n")
}
