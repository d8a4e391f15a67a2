//go:build linux

package envd

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"postern/internal/server/e2b"
	"postern/test/fixture"
	"postern/test/want"
)

func TestALinkIsDescribedByWhereItEnds(t *testing.T) {
	dir := fixture.Must(filepath.EvalSymlinks(t.TempDir()))
	t.Chdir(dir)
	want.NoError(t, errors.Join(os.Mkdir("folder", 0o700), os.Symlink("folder", "near"), os.Symlink("near", "far"), os.Symlink("nowhere", "broken")))
	far := fixture.Must(describe(dir + "/far"))
	want.Equal(t, []string{far.Name, far.Type, far.Target}, []string{"far", "FILE_TYPE_DIRECTORY", dir + "/folder"})
	want.Equal(t, far.Mode, 0o700)
	broken := fixture.Must(describe(dir + "/broken"))
	want.Equal(t, []string{broken.Type, broken.Target}, []string{"FILE_TYPE_SYMLINK", "nowhere"})
}

func TestAFileIsNotTakenForAFolderThatExists(t *testing.T) {
	t.Chdir(t.TempDir())
	want.NoError(t, errors.Join(os.Mkdir("folder", 0o700), os.WriteFile("file", nil, 0o600)))
	for path, code := range map[string]string{"folder": e2b.AlreadyExists, "file": e2b.InvalidArgument, "file/below": e2b.InvalidArgument} {
		_, err := makeDir(fileCall{Path: path})
		want.Equal(t, e2b.AsError(err).Code, code)
	}
}

func TestMetadataIsBoundedAndReplacedWhole(t *testing.T) {
	for name, value := range map[string]string{"": "a", strings.Repeat("k", 247): "a", "Wide": "ä", "Long": strings.Repeat("v", maxMetadata)} {
		_, err := metadataOf(http.Header{e2b.MetadataHeader + name: {value}})
		want.Error(t, err, "metadata")
	}
	path := filepath.Join(t.TempDir(), "file")
	want.NoError(t, os.WriteFile(path, nil, 0o600))
	if errors.Is(unix.Setxattr(path, "user.other", []byte("stays"), 0), unix.ENOTSUP) {
		t.Skip("the temporary folder has no extended attributes")
	}
	for _, name := range []string{"First", strings.Repeat("K", 246)} {
		labels := fixture.Must(metadataOf(http.Header{e2b.MetadataHeader + name: {"a b"}, "Accept": {"*/*"}}))
		want.NoError(t, labels.replace(path))
		want.Equal(t, readMetadata(path), metadata{strings.ToLower(name): "a b"})
	}
	want.Equal(t, fixture.Must(unix.Getxattr(path, "user.other", nil)), len("stays"))
}

// watchHere returns a function that lists the changes since its last call.
func watchHere(t *testing.T, user User, recursive bool) func() string {
	watch := fixture.Must(newFolderWatch(user, watchCall{Path: fixture.Must(os.Getwd()), Recursive: recursive}))
	t.Cleanup(func() { watch.file.Close() })
	return func() string {
		var lines []string
		for _, c := range fixture.Must(watch.take()) {
			lines = append(lines, strings.TrimPrefix(c.Type, "EVENT_TYPE_")+" "+c.Name)
		}
		return strings.Join(lines, ", ")
	}
}

func TestAWatchFollowsFoldersAsTheyComeAndMove(t *testing.T) {
	t.Chdir(t.TempDir())
	deep, shallow := watchHere(t, User{}, true), watchHere(t, User{}, false)
	want.NoError(t, os.MkdirAll("a/b", 0o755))
	want.Has(t, deep(), "CREATE a, CREATE a/b")
	want.NoError(t, os.Rename("a", "c"))
	want.Equal(t, deep(), "RENAME a, CREATE c")
	want.NoError(t, errors.Join(os.WriteFile("c/b/f", []byte("x"), 0o644), os.Chmod("c/b", 0o700), os.Remove("c/b/f")))
	want.Equal(t, deep(), "CREATE c/b/f, WRITE c/b/f, CHMOD c/b, REMOVE c/b/f")
	outside := t.TempDir() + "/c"
	want.NoError(t, errors.Join(os.Rename("c", outside), os.Mkdir(outside+"/b/unseen", 0o755)))
	want.Equal(t, deep(), "RENAME c")
	want.Equal(t, shallow(), "CREATE a, RENAME a, CREATE c, RENAME c")
}

func TestAWatchSeesOnlyWhatItsUserMay(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
	dir := t.TempDir()
	t.Chdir(dir)
	want.NoError(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755)))
	other := User{UID: 60600, GID: 60600}
	changes := watchHere(t, other, true)
	want.NoError(t, errors.Join(os.Mkdir("open", 0o755), os.Mkdir("closed", 0o700)))
	want.Equal(t, changes(), "CREATE open, CREATE closed")
	want.NoError(t, errors.Join(os.Mkdir("closed/x", 0o755), os.Mkdir("open/x", 0o755)))
	want.Equal(t, changes(), "CREATE open/x")
	_, err := newFolderWatch(other, watchCall{Path: dir + "/closed"})
	want.Error(t, err, "permission denied")
}

func TestAWatchThatNobodyReadsSaysThatItLostChanges(t *testing.T) {
	watch := fixture.Must(newFolderWatch(User{}, watchCall{Path: t.TempDir()}))
	defer watch.file.Close()
	watch.mu.Lock()
	for i := range maxWaitingChanges + 1 {
		watch.report(strconv.Itoa(i), created, false)
	}
	watch.mu.Unlock()
	want.Equal(t, len(fixture.Must(watch.take())), maxWaitingChanges)
	_, err := watch.take()
	want.Error(t, err, "changes were lost")
}

func TestTheProcessorsShareIsOfTheTimeSinceTheLastSample(t *testing.T) {
	var m meter
	want.Equal(t, m.percent("cpu  10 0 10 70 10 0 0 0 5 0\ncpu0 99 99\n"), 20)
	want.Equal(t, m.percent("cpu  40 0 10 80 10 0 0 0 5 0\n"), 75)
	want.Equal(t, m.percent("cpu  40 0 10 80 10 0 0 0 5 0\n"), 0)
}
