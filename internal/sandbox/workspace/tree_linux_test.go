package workspace

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

// A node is a file, folder or link. A link's content is its target.
type node struct {
	Mode    fs.FileMode
	Content string
}

type tree map[string]node

// drawTree uses few names and contents, so that two trees differ at the same paths in every way.
func drawTree(t *rapid.T, label string) tree {
	nodes := rapid.SampledFrom([]node{
		{}, {},
		{0o644, "one"}, {0o644, "two"}, {0o755, "one"}, {0o444, ""},
		{fs.ModeDir | 0o755, ""}, {fs.ModeDir | 0o755, ""}, {fs.ModeDir | 0o700, ""}, {fs.ModeDir | 0o555, ""},
		{fs.ModeSymlink | 0o777, "a"}, {fs.ModeSymlink | 0o777, "../outside"},
	})
	drawn := tree{}
	for _, name := range []string{"a", "b", "c", "a/a", "a/b", "b/a", "b/b", "a/a/a", "a/a/b", "b/a/a"} {
		if parent := path.Dir(name); parent != "." && !drawn[parent].Mode.IsDir() {
			continue
		}
		if n := nodes.Draw(t, label+" "+name); n != (node{}) {
			drawn[name] = n
		}
	}
	return drawn
}

// replace makes dir hold just this tree.
func (tr tree) replace(t *testing.T, dir string) {
	want.NoError(t, os.MkdirAll(dir, 0o755))
	for name, n := range readTree(t, dir) {
		if n.Mode.IsDir() {
			want.NoError(t, os.Chmod(filepath.Join(dir, name), 0o700))
		}
	}
	for _, child := range fixture.Must(os.ReadDir(dir)) {
		want.NoError(t, os.RemoveAll(filepath.Join(dir, child.Name())))
	}
	names := slices.Sorted(maps.Keys(tr))
	for _, name := range names {
		place := filepath.Join(dir, name)
		switch tr[name].Mode.Type() {
		case fs.ModeDir:
			want.NoError(t, os.Mkdir(place, 0o700))
		case fs.ModeSymlink:
			want.NoError(t, os.Symlink(tr[name].Content, place))
		default:
			want.NoError(t, os.WriteFile(place, []byte(tr[name].Content), 0o600))
		}
	}
	for _, name := range names {
		if tr[name].Mode.Type() != fs.ModeSymlink {
			want.NoError(t, os.Chmod(filepath.Join(dir, name), tr[name].Mode.Perm()))
		}
	}
}

func readTree(t *testing.T, dir string) tree {
	found := tree{}
	want.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		n := node{Mode: fixture.Must(entry.Info()).Mode()}
		if n.Mode.IsRegular() {
			n.Content = string(fixture.Must(os.ReadFile(filepath.Join(dir, name))))
		} else if !n.Mode.IsDir() {
			n.Content = fixture.Must(os.Readlink(filepath.Join(dir, name)))
		}
		found[name] = n
		return nil
	}))
	return found
}

func (tr tree) tar() *bytes.Buffer {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(tr)) {
		n := tr[name]
		header := &tar.Header{Name: name, Mode: int64(n.Mode.Perm())}
		switch n.Mode.Type() {
		case fs.ModeDir:
			header.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			header.Typeflag, header.Linkname = tar.TypeSymlink, n.Content
		default:
			header.Size = int64(len(n.Content))
		}
		_ = archive.WriteHeader(header)
		_, _ = archive.Write([]byte(n.Content[:header.Size]))
	}
	archive.Close()
	return &packed
}

// newFolder returns a folder beside one that must stay empty. For the rest of the test, modes bind
// this goroutine as they bind an ordinary user, also if it is root's.
func newFolder(t *testing.T) string {
	runtime.LockOSThread() // Never unlocked, so the thread ends with the test.
	var none [2]unix.CapUserData
	want.NoError(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]))
	dir := filepath.Join(t.TempDir(), "work")
	outside := filepath.Join(dir, "../outside")
	want.NoError(t, os.Mkdir(outside, 0o755))
	t.Cleanup(func() {
		want.Equal(t, readTree(t, outside), nil)
		tree{}.replace(t, dir)
	})
	return dir
}

func prepareInPlace(dir string) *Out {
	return fixture.Must(PrepareOut(dir, fixture.Must(Scan(Options{Dir: dir})), 0))
}
