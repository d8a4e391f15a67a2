package workspace_test

import (
	"archive/tar"
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/sandbox/workspace"
	"postern/test/fixture"
	"postern/test/want"
)

func TestACopyWritesNothingBesideItsTarget(t *testing.T) {
	for _, archive := range append([][]byte{
		pack(tar.Header{Name: "../a", Size: 1}, tar.Header{Name: "/a", Size: 1}),
		pack(tar.Header{Name: ".", Typeflag: tar.TypeSymlink, Linkname: "../outside"}, tar.Header{Name: "keep", Size: 1}),
		pack(tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../a"}),
	}, hostile...) {
		dir, _ := prepare(t)
		fixture.Must(fixture.Must(workspace.PrepareTarget(dir, "/tmp/asked", 0)).Apply(bytes.NewReader(archive)))
		after := fixture.ReadTree(t, dir)
		maps.DeleteFunc(after, func(name, _ string) bool { return strings.HasPrefix(name, "asked/") })
		want.Equal(t, after, start)
		_, err := os.Readlink(filepath.Join(dir, "asked"))
		want.Equal(t, err != nil, true)
	}
	dir, _ := prepare(t)
	fixture.Must(fixture.Must(workspace.PrepareTarget(dir, "/tmp/asked", 0)).Apply(bytes.NewReader(pack(tar.Header{Name: ".", Size: 1, Mode: 0o644}))))
	want.Equal(t, fixture.ReadTree(t, dir)["asked"], "x")
}
