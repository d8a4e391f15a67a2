package workspace

import (
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

// A dyingFile stands for a kill. It counts the moments before and after each change of a journal, and panics at one.
type dyingFile struct {
	lineFile
	moments int
}

type killed struct{}

func (f *dyingFile) pass() {
	f.moments--
	if f.moments < 0 {
		panic(killed{})
	}
}

func (f *dyingFile) WriteAt(line []byte, offset int64) (int, error) {
	f.pass()
	defer f.pass()
	return f.lineFile.WriteAt(line, offset)
}

func (f *dyingFile) Truncate(size int64) error {
	f.pass()
	defer f.pass()
	return f.lineFile.Truncate(size)
}

// dies runs work until that moment, and leaves what a killed process would.
func dies(file *journalFile, moment int, work func()) (died bool) {
	file.file = &dyingFile{file.file, moment}
	defer file.close()
	defer func() {
		cause := recover()
		died = cause != nil
		if died && cause != (killed{}) {
			panic(cause)
		}
	}()
	work()
	return false
}

func receiveInto(t *testing.T, out *Out, guest io.Reader) *result {
	root := fixture.Must(os.OpenRoot(out.dir))
	t.Cleanup(func() { root.Close() })
	r := newResult(out.base, 0)
	r.synced, r.stage = out.synced, fixture.Must(newStaging(root, out.inPlace))
	want.NoError(t, r.receive(guest))
	return r
}

func killMerge(t *testing.T, out *Out, guest tree, moment int) (died bool) {
	r := receiveInto(t, out, guest.tar())
	return dies(r.stage.file, moment, func() { fixture.Must(out.merge(r)) })
}

// killBeforeDone takes every step of a merge.
func killBeforeDone(t *testing.T, out *Out, guest io.Reader) *staging {
	r := receiveInto(t, out, guest)
	want.NoError(t, newMerge(out, r).run())
	r.stage.file.close()
	return r.stage
}

func journals() []string {
	return fixture.Must(filepath.Glob(fixture.Must(journalFolder()) + "/*"))
}

func newFolderAndState(t *testing.T) string {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	return newFolder(t)
}

func recovered(t *testing.T, dir string) string {
	t.Helper()
	notes, err := Recover(dir)
	want.NoError(t, err)
	return strings.Join(notes, "\n")
}

func prepareAs(inPlace bool, dir string) *Out {
	if inPlace {
		return prepareInPlace(dir)
	}
	return fixture.Must(PrepareOut(dir, nil, 0))
}

func TestAMergeThatIsKilledAtAnyMomentIsUndoneOrFinished(t *testing.T) {
	dir := newFolderAndState(t)
	undone := 0
	want.Always(t, 25, func(r *rapid.T) {
		before, guest, inPlace := drawTree(r, "before"), drawTree(r, "guest"), rapid.Bool().Draw(r, "in place")
		before.replace(t, dir)
		var finished tree
		for moment := 0; finished == nil && killMerge(t, prepareAs(inPlace, dir), guest, moment); moment++ {
			said := recovered(t, dir)
			want.Has(t, said, "an earlier run was killed while it wrote to "+dir)
			want.Equal(t, journals(), nil)
			after := readTree(t, dir)
			if strings.Contains(said, "had arrived") {
				finished = after
			} else if !maps.Equal(after, before) || strings.Contains(said, "\n") {
				r.Fatalf("after moment %d the folder holds %v: %s", moment, after, said)
			}
			undone += strings.Count(said, "now undone")
		}
		before.replace(t, dir)
		fixture.Must(prepareAs(inPlace, dir).Apply(guest.tar()))
		want.Equal(t, finished, readTree(t, dir))
	})
	want.Equal(t, undone > 50, true)
}

func TestARecoveryCanBeKilledToo(t *testing.T) {
	dir := newFolderAndState(t)
	want.Always(t, 100, func(r *rapid.T) {
		before := drawTree(r, "before")
		before.replace(t, dir)
		stage := killBeforeDone(t, prepareEither(r, dir), drawTree(r, "guest").tar())
		file := fixture.Must(os.OpenFile(journals()[0], os.O_RDWR, 0))
		steps, stored := fixture.Must(readSteps(file)), &journalFile{file: file}
		dies(stored, rapid.IntRange(0, 2*len(steps)-1).Draw(r, "moment"), func() {
			fixture.Must(recoverMerge(journalHeader{Folder: fileName(dir), Staging: stage.dir}, steps, stored))
		})
		if said := recovered(t, dir); !maps.Equal(readTree(t, dir), before) {
			r.Fatalf("the folder holds %v: %s", readTree(t, dir), said)
		}
	})
}

func TestARecoveryKeepsWhatTheUserWroteSinceAndEveryOldFile(t *testing.T) {
	dir := newFolderAndState(t)
	want.Always(t, 200, func(r *rapid.T) {
		before := drawTree(r, "before")
		for name, n := range before {
			if n.Mode.IsRegular() {
				before[name] = node{n.Mode, "the old " + name}
			} else if n.Mode.IsDir() {
				before[name] = node{n.Mode | 0o700, ""}
			}
		}
		before.replace(t, dir)
		killMerge(t, prepareEither(r, dir), drawTree(r, "guest"), rapid.IntRange(0, 24).Draw(r, "moment"))
		mine := tree{}
		seen := readTree(t, dir)
		for _, name := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b", "c", "a/a", "a/b", "b/a"}), rapid.ID).Draw(r, "edits") {
			place := filepath.Join(dir, name)
			if parent, err := os.Lstat(filepath.Dir(place)); err != nil || !parent.IsDir() || seen[name].Mode.IsDir() {
				continue
			}
			_ = os.Remove(place)
			if _, gone := os.Lstat(place); gone != nil && os.WriteFile(place, []byte("my "+name), 0o600) == nil {
				mine[name] = node{0o600, "my " + name}
			}
		}
		said := recovered(t, dir)
		after := readTree(t, dir)
		for name, n := range mine {
			want.Equal(t, after[name], n)
		}
		for name, n := range before {
			userReplacedIt := slices.ContainsFunc(slices.Collect(maps.Keys(mine)), func(edited string) bool { return seen[edited] == n })
			if strings.Contains(said, "undone") && n.Mode.IsRegular() && !userReplacedIt && !slices.Contains(slices.Collect(maps.Values(after)), n) {
				r.Fatalf("the old %s is lost from %v: %s", name, after, said)
			}
		}
	})
}

func TestARecoverySeesAnEditThatKeepsTheSizeAndTime(t *testing.T) {
	dir := fixture.Files{"a": "old", "b": "old", "caf\xe9 %41": "old"}.Write(t, newFolderAndState(t))
	killBeforeDone(t, prepareInPlace(dir), bytes.NewReader(fixture.Files{"a": "new", "b": "new"}.Tar()))
	modified := fixture.Must(os.Stat(dir + "/a")).ModTime()
	want.NoError(t, os.WriteFile(dir+"/a", []byte("own"), 0))
	want.NoError(t, os.Chtimes(dir+"/a", modified, modified))
	want.Has(t, recovered(t, dir), "a has changed since, and stays: the old one is a.postern-old")
	for name, content := range map[string]string{"a": "own", "a.postern-old": "old", "b": "old", "caf\xe9 %41": "old"} {
		want.Equal(t, string(fixture.Must(os.ReadFile(dir+"/"+name))), content)
	}
}

func TestARecoveryFollowsNoLink(t *testing.T) {
	dir := fixture.Files{"a/pre-commit": "old", "hooks/other": ""}.Write(t, newFolderAndState(t))
	killBeforeDone(t, prepareInPlace(dir), bytes.NewReader(fixture.Files{"hooks/other": ""}.Tar()))
	want.NoError(t, os.Symlink("hooks", dir+"/a"))
	want.Has(t, recovered(t, dir), "the old one is pre-commit.postern-old")
	want.Equal(t, fixture.ReadTree(t, dir+"/hooks"), fixture.Files{"other": ""})
}

func TestAGitFolderThatWasUsedSinceKeepsTheTasksObjects(t *testing.T) {
	for _, isUsed := range []bool{false, true} {
		before := fixture.Files{"a": "old", ".git/HEAD": "ref: refs/heads/main\n", ".git/refs/heads/main": "old", ".git/objects/00/00": "old"}
		dir := before.Write(t, newFolderAndState(t))
		guest := maps.Clone(before)
		maps.Copy(guest, fixture.Files{"a": "new", ".git/objects/11/11": "new", ".git/refs/heads/main": "new"})
		killBeforeDone(t, prepareInPlace(dir), bytes.NewReader(guest.Tar()))
		if isUsed {
			time.Sleep(20 * time.Millisecond) // A file's time is coarse.
			fixture.Files{".git/refs/heads/mine": "new"}.Write(t, dir)
			maps.Copy(before, fixture.Files{".git/objects/11/11": "new", ".git/refs/heads/main": "new", ".git/refs/heads/main.postern-old": "old", ".git/refs/heads/mine": "new"})
		}
		want.Equal(t, strings.Contains(recovered(t, dir), "git has used .git since"), isUsed)
		want.Equal(t, fixture.ReadTree(t, dir), before)
	}
}

func TestALiveRunIsLeftAloneAndAKilledOneIsUndoneBeforeTheNextMerge(t *testing.T) {
	dir := fixture.Files{"a": "old", "b": "old"}.Write(t, newFolderAndState(t))
	first, second := prepareInPlace(dir), prepareInPlace(dir)
	r := receiveInto(t, first, bytes.NewReader(fixture.Files{"a": "first", "b": "first"}.Tar()))
	want.Equal(t, recovered(t, dir), "")
	want.Equal(t, dies(r.stage.file, 4, func() { fixture.Must(first.merge(r)) }), true)
	want.Equal(t, fixture.ReadTree(t, dir)["a"], "first")

	report := fixture.Must(second.Apply(bytes.NewReader(fixture.Files{"a": "second", "b": "old"}.Tar())))
	want.Has(t, strings.Join(report.Lines(), "\n"), "now undone")
	want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"a": "second", "b": "old"})
}

func TestMergesIntoOneFolderTakeTurns(t *testing.T) {
	dir := fixture.Files{"a": "old"}.Write(t, newFolderAndState(t))
	out, unlock := prepareInPlace(dir), lockFolder(dir)
	done := make(chan Report)
	go func() { done <- fixture.Must(out.Apply(bytes.NewReader(fixture.Files{"a": "new"}.Tar()))) }()
	time.Sleep(100 * time.Millisecond)
	want.Equal(t, fixture.ReadTree(t, dir)["a"], "old")
	unlock()
	<-done
	want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"a": "new"})
}

func TestMergesIntoAFolderAndOneBelowItDoNotWaitForEachOther(t *testing.T) {
	dir := fixture.Files{"a": "old", "sub/b": "old"}.Write(t, newFolderAndState(t))
	above := receiveInto(t, prepareInPlace(dir), bytes.NewReader(fixture.Files{"a": "new", "sub/b": "old"}.Tar()))
	below := prepareInPlace(dir + "/sub")
	unlock, began := lockFolder(dir), time.Now()
	fixture.Must(below.Apply(bytes.NewReader(fixture.Files{"b": "new"}.Tar())))
	want.Equal(t, time.Since(began) < mergePatience, true)
	want.Equal(t, len(journals()), 1)

	// Once the run above is killed, a merge below does put it right.
	above.stage.file.close()
	unlock()
	report := fixture.Must(below.Apply(bytes.NewReader(fixture.Files{"b": "newer"}.Tar())))
	want.Has(t, strings.Join(report.Lines(), "\n"), "was killed while it wrote to "+dir+":")
	want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"a": "old", "sub/b": "newer"})
}

func TestACopyOfAStagingFolderAndItsJournalIsNotActedOn(t *testing.T) {
	dir := fixture.Files{"a": "old"}.Write(t, newFolderAndState(t))
	stage := killBeforeDone(t, prepareInPlace(dir), bytes.NewReader(fixture.Files{"a": "new"}.Tar()))
	planted := fixture.ReadTree(t, dir)
	planted[stage.dir+"/"+filepath.Base(journals()[0])] = string(fixture.Must(os.ReadFile(journals()[0])))
	other := planted.Write(t, t.TempDir())
	recovered(t, other)
	want.Equal(t, fixture.ReadTree(t, other), planted)

	want.Has(t, recovered(t, dir), "now undone")
	planted.Write(t, dir)
	want.Has(t, recovered(t, dir), stage.dir+" has no journal of yours")
	want.Equal(t, fixture.ReadTree(t, dir), planted)
}

func TestOldFilesOutliveTheEndOfTheirJournal(t *testing.T) {
	dir := fixture.Files{"a": "old"}.Write(t, newFolderAndState(t))
	killBeforeDone(t, prepareInPlace(dir), bytes.NewReader(fixture.Files{"a": "new"}.Tar()))
	want.NoError(t, os.Truncate(journals()[0], fixture.Must(os.Stat(journals()[0])).Size()-9))
	want.Has(t, recovered(t, dir), "is now old-2.postern-old")
	want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"a": "new", "old-2.postern-old": "old"})
}

type fullFile struct{ lineFile }

func (fullFile) WriteAt([]byte, int64) (int, error) { return 0, syscall.ENOSPC }

func TestFilesComeBackWhenNoJournalCanBeWritten(t *testing.T) {
	dir := fixture.Files{"a": "old"}.Write(t, newFolderAndState(t))
	out := prepareInPlace(dir)
	r := receiveInto(t, out, bytes.NewReader(fixture.Files{"a": "new"}.Tar()))
	r.stage.file.file = fullFile{r.stage.file.file}
	fixture.Must(out.merge(r))
	want.Equal(t, journals(), nil)

	t.Setenv("XDG_STATE_HOME", os.DevNull)
	report := fixture.Must(out.Apply(bytes.NewReader(fixture.Files{"a": "new", "b": "new"}.Tar())))
	want.Has(t, strings.Join(report.Lines(), "\n"), "with no journal")
	want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"a": "new", "b": "new"})
}

func TestTheSampleJournalIsUndone(t *testing.T) {
	const stage = stagingPrefix + "sample"
	sample := string(fixture.Must(os.ReadFile("../../../test/samples/merge-v1/sample.jsonl")))
	dir := newFolderAndState(t)
	tree{
		stage: {os.ModeDir | 0o700, ""}, stage + "/old-4": {0o644, "old"}, stage + "/old-5": {0o644, "deleted"},
		"changed": {0o644, "new"}, "made": {os.ModeDir | 0o700, ""}, "made/a b": {0o644, "new"},
		"clash": {0o644, "new"}, "clash.postern-old": {0o644, "mine"},
	}.replace(t, dir)
	for _, name := range []string{"changed", "made/a b", "clash"} {
		want.NoError(t, os.Chtimes(dir+"/"+name, time.Time{}, time.Unix(1_700_000_000, 0)))
	}
	install := func(content string) {
		fixture.Files{"sample.jsonl": strings.Replace(content, "/home/kim/shop", dir, 1)}.Write(t, fixture.Must(journalFolder()))
	}
	install(strings.Replace(sample, `"version":1`, `"version":2`, 1))
	_, err := Recover(dir)
	want.Error(t, err, "a newer Postern", "or remove ")
	install(sample)
	want.Has(t, recovered(t, dir), "now undone")
	want.Equal(t, readTree(t, dir), tree{"changed": {0o644, "old"}, "clash": {0o644, "mine"}, "gone": {os.ModeDir | 0o750, ""}, "gone/a": {0o644, "deleted"}})
}
