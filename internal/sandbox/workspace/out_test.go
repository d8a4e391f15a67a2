package workspace_test

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/sandbox/workspace"
	"postern/test/fixture"
	"postern/test/want"
)

var start = fixture.Files{"a": "old a", "b": "old b", "dir/c": "old c", ".git/config": "[core]\n", ".git/HEAD": "ref: refs/heads/main\n"}

// prepare returns a workspace that is also the destination, beside a folder that must stay untouched.
func prepare(t *testing.T) (dir string, out *workspace.Out) {
	dir = start.Write(t, filepath.Join(t.TempDir(), "work"))
	outside := fixture.Files{"keep": "mine"}.Write(t, filepath.Join(dir, "../outside"))
	t.Cleanup(func() {
		want.Equal(t, fixture.ReadTree(t, outside), fixture.Files{"keep": "mine"})
		want.Equal(t, len(fixture.Must(os.ReadDir(filepath.Dir(dir)))), 2)
	})
	return dir, fixture.Must(workspace.PrepareOut(dir, fixture.Must(workspace.Scan(workspace.Options{Dir: dir})), 1<<20))
}

func pack(headers ...tar.Header) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, header := range headers {
		_ = archive.WriteHeader(&header)
		_, _ = archive.Write([]byte(strings.Repeat("x", int(header.Size))))
	}
	archive.Close()
	return packed.Bytes()
}

var hostile = [][]byte{
	pack(tar.Header{Name: "../outside/keep", Size: 1}),
	pack(tar.Header{Name: "dir/../../new", Size: 1}),
	pack(tar.Header{Name: "door", Typeflag: tar.TypeSymlink, Linkname: "../outside"}, tar.Header{Name: "door/keep", Size: 1}),
	pack(tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../outside/keep"}, tar.Header{Name: "hard", Size: 1}),
	pack(tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 8}, tar.Header{Name: "setuid", Mode: 0o4755, Size: 1}),
	pack(tar.Header{Name: "g", Typeflag: tar.TypeSymlink, Linkname: ".git"}, tar.Header{Name: "g/hooks/pre-commit", Size: 1}),
	pack(tar.Header{Name: ".git/hooks/pre-commit", Size: 1}, tar.Header{Name: ".git/config", Size: 1}),
}

func FuzzNothingIsWrittenOutsideOrIntoGit(f *testing.F) {
	for _, archive := range hostile {
		f.Add(archive)
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		dir, out := prepare(t)
		_, err := out.Apply(bytes.NewReader(archive))
		after := fixture.ReadTree(t, dir)
		if err != nil {
			want.Equal(t, after, start)
		}
		want.Equal(t, []string{after[".git/config"], after[".git/hooks/pre-commit"]}, []string{"[core]\n", ""})
		for _, entry := range fixture.Must(os.ReadDir(dir)) {
			want.Equal(t, fixture.Must(entry.Info()).Mode()&(os.ModeDevice|os.ModeSetuid), 0)
		}
	})
}

func TestACopyThatFailsLeavesTheOldFilesWhole(t *testing.T) {
	result := fixture.Files{"a": "new a", "z": strings.Repeat("z", 5000)}.Tar()
	for _, length := range []int{0, 1024, 3000, len(result) - 1024} {
		dir, out := prepare(t)
		_, err := out.Apply(bytes.NewReader(result[:length]))
		want.Error(t, err, "nothing was written")
		want.Equal(t, fixture.ReadTree(t, dir), start)
	}
}

func TestWhatChangedOnTheHostMeanwhileIsKept(t *testing.T) {
	dir, out := prepare(t)
	fixture.Files{"a": "the host's a", "dir/c": "the host's c", "fresh": "the host's"}.Write(t, dir)
	report, err := out.Apply(bytes.NewReader(fixture.Files{"a": "the task's", "b": "the task's", "fresh": "the task's"}.Tar()))
	want.NoError(t, err)
	after := fixture.ReadTree(t, dir)
	want.Equal(t, []string{after["a"], after["b"], after["dir/c"], after["fresh"]}, []string{"the host's a", "the task's", "the host's c", "the host's"})
	want.Equal(t, len(report.Skipped) >= 3, true)
}
