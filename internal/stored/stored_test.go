//go:build linux

package stored

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"postern/test/fixture"
	"postern/test/want"
)

var large = strings.Repeat("a", 2*smallestNoted)

func ownNotes(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("XDG_STATE_HOME", t.TempDir())
}

func keepSome(t *testing.T) (dir string) {
	ownNotes(t)
	parent := t.TempDir()
	want.NoError(t, MakePartial(parent+"/partial"))
	want.NoError(t, Keep(fixture.Files{"disk": large, "deep/record": "small"}.Write(t, parent+"/partial"), parent+"/kept"))
	t.Cleanup(func() { want.NoError(t, Remove(parent+"/kept")) })
	return parent + "/kept"
}

// overwrite changes one byte, and sets the file's time back.
func overwrite(path string, offset int64) error {
	time.Sleep(20 * time.Millisecond) // An older kernel's clock for files moves in ticks.
	before := fixture.Must(os.Stat(path))
	file := fixture.Must(os.OpenFile(path, os.O_WRONLY, 0))
	_, err := file.WriteAt([]byte("!"), offset)
	return errors.Join(err, file.Close(), os.Chtimes(path, time.Time{}, before.ModTime()))
}

func isNoted(path string) bool { return Recall(path).sums.Blocks != "" }

func TestFormatOneIsReadWhole(t *testing.T) {
	const sample = "../../test/samples/contents-v1"
	want.ReadsWhole(t, sample+"/"+manifestFile, fixture.Must(readManifest(sample)))
	want.NoError(t, CheckSealed(sample))
}

func TestEachKindOfDamageIsNamed(t *testing.T) {
	for hint, damage := range map[string]func(dir string) error{
		"disk has another digest":   func(dir string) error { return overwrite(dir+"/disk", 70_000) },
		"record has another digest": func(dir string) error { return overwrite(dir+"/deep/record", 0) },
		"has 5 bytes, not 131072":   func(dir string) error { return os.Truncate(dir+"/disk", 5) },
		"has 200000 bytes":          func(dir string) error { return os.Truncate(dir+"/disk", 200_000) },
		"record is missing":         func(dir string) error { return os.Remove(dir + "/deep/record") },
		"more does not belong":      func(dir string) error { return os.WriteFile(dir+"/deep/more", nil, 0o600) },
		"link is no regular file":   func(dir string) error { return os.Symlink("disk", dir+"/link") },
		"contents.json is missing":  func(dir string) error { return os.Remove(dir + "/" + manifestFile) },
		"cannot be read":            func(dir string) error { return os.Truncate(dir+"/"+manifestFile, 9) },
		"has format 2":              func(dir string) error { return os.WriteFile(dir+"/"+manifestFile, []byte(`{"version": 2}`), 0o600) },
	} {
		dir := keepSome(t)
		want.NoError(t, CheckSealed(dir))
		if isSubvolume(dir) {
			want.NoError(t, makeWritable(dir))
		}
		want.NoError(t, damage(dir))
		err := CheckSealed(dir)
		want.Error(t, err, hint)
		want.Equal(t, errors.Is(err, ErrDamaged), true)
		want.Equal(t, Check(dir) == nil, hint == "contents.json is missing")
	}
}

func TestADigestIgnoresHolesAndDoesNotReadThem(t *testing.T) {
	ownNotes(t)
	dir := fixture.Files{"dense": "a" + strings.Repeat("\x00", 1<<20-1), "sparse": "a", "huge": "a", "moved": strings.Repeat("\x00", blockSize) + "a"}.Write(t, t.TempDir())
	want.NoError(t, errors.Join(os.Truncate(dir+"/sparse", 1<<20), os.Truncate(dir+"/moved", 1<<20), os.Truncate(dir+"/huge", 1<<40)))
	files := fixture.Must(Contents(dir))
	want.Equal(t, files["dense"], files["sparse"])
	want.Equal(t, files["huge"], Digest{1 << 40, files["sparse"].SHA256})
	want.Equal(t, files["moved"] == files["sparse"], false)
	want.Equal(t, fixture.Must(SHA256(dir+"/sparse")), fmt.Sprintf("%x", sha256.Sum256(fixture.Must(os.ReadFile(dir+"/dense")))))
}

func TestNamesComeAndGoWithoutAnotherReading(t *testing.T) {
	dir, other := keepSome(t), t.TempDir()
	disk := dir + "/disk"
	var group sync.WaitGroup
	for i := range 20 {
		group.Go(func() {
			folder := filepath.Join(other, fmt.Sprint(i))
			want.NoError(t, errors.Join(os.Mkdir(folder, 0o700), Share(folder+"/a", disk), Replace(folder+"/b", folder+"/a")))
			want.Equal(t, isNoted(folder+"/b"), true)
			want.NoError(t, Remove(folder))
		})
	}
	group.Wait()
	want.Equal(t, isNoted(disk), true)
	want.Equal(t, len(fixture.Must(os.ReadDir(other))), 0)
	want.Equal(t, errors.Is(Share(dir+"/deep/record", disk), fs.ErrExist), true)
	want.NoError(t, CheckSealed(dir))
}

func TestALinkDoesNotVouchForAChangeBeforeIt(t *testing.T) {
	ownNotes(t)
	dir := fixture.Files{"disk": large}.Write(t, t.TempDir())
	fixture.Must(SHA256(dir + "/disk"))
	known := Recall(dir + "/disk")
	want.NoError(t, errors.Join(Share(dir+"/sound", dir+"/disk"), known.Check(dir+"/sound")))
	want.NoError(t, errors.Join(overwrite(dir+"/disk", 1), Share(dir+"/changed", dir+"/disk")))
	want.Error(t, known.Check(dir+"/changed"), "has changed")
}

func TestACopyOnAnotherFileSystemGetsItsSourcesDigest(t *testing.T) {
	ownNotes(t)
	other, err := os.MkdirTemp("/dev/shm", "postern-test-")
	if err != nil {
		t.Skip("there is no second file system: ", err)
	}
	defer os.RemoveAll(other)
	source := fixture.Files{"disk": large}.Write(t, t.TempDir()) + "/disk"
	want.NoError(t, Share(other+"/disk", source))
	want.Equal(t, []bool{isNoted(source), isNoted(other + "/disk")}, []bool{true, true})
	want.Equal(t, string(fixture.Must(os.ReadFile(other+"/disk"))), large)
}

func TestAFolderThatArrivesIsHashedOnceButItsNewRecordCounts(t *testing.T) {
	ownNotes(t)
	parent := t.TempDir()
	dir := fixture.Files{"disk": large, "record": large}.Write(t, parent+"/partial")
	arrived := fixture.Must(Contents(dir))
	want.NoError(t, overwrite(dir+"/record", 0))
	want.Equal(t, []bool{isNoted(dir + "/disk"), isNoted(dir + "/record")}, []bool{true, false})
	want.NoError(t, errors.Join(Keep(dir, parent+"/kept"), CheckSealed(parent+"/kept")))
	kept := fixture.Must(Contents(parent + "/kept"))
	want.Equal(t, []bool{kept["disk"] == arrived["disk"], kept["record"] == arrived["record"]}, []bool{true, false})
}

func TestNotesAreBoundedAndNeedNoCache(t *testing.T) {
	ownNotes(t)
	t.Setenv("XDG_CACHE_HOME", fixture.File(t, "no-folder", ""))
	dir := fixture.Files{"a": large, "b": large, "c": large}.Write(t, t.TempDir())
	fixture.Must(Contents(dir))
	want.Equal(t, isNoted(dir+"/a"), true)
	notes := filepath.Join(os.Getenv("XDG_STATE_HOME"), "postern", noteFolder)
	pruneNotes(notes, 2)
	want.Equal(t, len(fixture.Must(os.ReadDir(notes))), 2)
}

func TestSweepTakesOnlyWhatWasBeingRemoved(t *testing.T) {
	dir := fixture.Files{removedPrefix + "x/disk": "", "kept/disk": "", ".marker": ""}.Write(t, t.TempDir())
	want.NoError(t, errors.Join(Sweep(dir), Sweep(dir+"/none"), Remove(dir+"/none")))
	want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"kept/disk": "", ".marker": ""})
}
