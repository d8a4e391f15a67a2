package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// mergePatience is how long a merge waits for another in the same folder.
	mergePatience = time.Minute
	// keptJournal is how long a journal waits for a folder that is gone, which may only be unmounted.
	keptJournal = 30 * 24 * time.Hour
)

// Recover finishes or undoes each merge into dir, or into a folder above or below it, whose process
// was killed. Its notes say what it did. A guest chose their paths: escape them for display.
func Recover(dir string) (notes []string, err error) {
	dir = resolve(dir)
	notes, err = recoverAround(dir, false)
	return append(notes, strangeStaging(dir)...), err
}

// recoverAround is told whether its caller has dir's lock.
func recoverAround(dir string, isLocked bool) (notes []string, err error) {
	folder, _ := journalFolder() // With no state folder there is no journal.
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		name := filepath.Join(folder, entry.Name())
		done, failure := recoverJournal(name, dir, isLocked)
		notes = append(notes, done...)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%w: mend that, or remove %s to leave the folder as it is", failure, name))
		}
	}
	return notes, err
}

func recoverJournal(name, near string, isNearLocked bool) ([]string, error) {
	file, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return nil, nil // Its merge has just ended, or it is another user's.
	}
	stored := &journalFile{file: file}
	defer stored.close()
	header, err := newJournalReader(file).header()
	dir := string(header.Folder)
	if _, goneErr := os.Lstat(dir); err != nil || goneErr != nil {
		removeIfStale(file)
		return nil, nil // It says nothing about any folder that is here.
	}
	if !isWithin(dir, near) && !isWithin(near, dir) {
		return nil, nil
	}
	if dir != near || !isNearLocked {
		// The folder's lock comes first, so that whoever has it never takes a recovery for a live run.
		patience := mergePatience
		if isNearLocked && isWithin(near, dir) {
			// Whoever has a folder above may be waiting for this one, and recovers what it finds.
			patience = 0
		}
		unlock, isBusy := lockFolderWithin(dir, patience)
		defer unlock()
		if isBusy && patience == 0 {
			return nil, nil
		}
	}
	if !takeOver(file) {
		return nil, nil
	}
	steps, err := readSteps(io.NewSectionReader(file, 0, math.MaxInt64))
	var notes []string
	if err == nil {
		notes, err = recoverMerge(header, steps, stored)
	}
	if err != nil {
		return notes, fmt.Errorf("an earlier run was killed while it wrote to %s, which cannot be put right: %w", dir, err)
	}
	return notes, nil
}

// takeOver locks a journal whose process has died.
func takeOver(file *os.File) bool {
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return false
	}
	_, err := os.Lstat(file.Name())
	return err == nil
}

func removeIfStale(file *os.File) {
	info, err := file.Stat()
	if err == nil && time.Since(info.ModTime()) > keptJournal && takeOver(file) {
		_ = os.Remove(file.Name()) // The next run tries again.
	}
}

func recoverMerge(header journalHeader, steps []step, stored *journalFile) (notes []string, err error) {
	root, err := os.OpenRoot(string(header.Folder))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	stage, err := stagingAt(root, header.Staging)
	if err != nil {
		return nil, err
	}
	stage.file = stored
	u := &undoer{staging: stage}
	var last step
	if len(steps) > 0 {
		last = steps[len(steps)-1]
	}
	outcome := "nothing had changed there, and the task's files are dropped"
	switch {
	case last.Action == stepDone && last.HasCommits:
		outcome = "all of the task's files had arrived, but its commits may not have"
	case last.Action == stepDone:
		outcome = "all of the task's files had arrived, and its temporary folder is now removed"
	case !u.isFolder(stage.dir) && last.Path != "":
		outcome = "its temporary folder is gone, so what it changed cannot be undone"
	case u.isFolder(stage.dir):
		if last.Path != "" {
			outcome = "what it had changed there is now undone, and the task's files are dropped"
		}
		notes, err = undoLater(u, steps)
		if err != nil {
			return notes, err
		}
	}
	headline := fmt.Sprintf("an earlier run was killed while it wrote to %s: %s", header.Folder, outcome)
	return append([]string{headline}, notes...), stage.remove()
}

// undoLater is undo for a folder that people have used since.
func undoLater(u *undoer, steps []step) ([]string, error) {
	used := usedGitDirs(u.root, steps)
	for _, dir := range slices.Sorted(maps.Keys(used)) {
		u.notes = append(u.notes, fmt.Sprintf("git has used %s since, so it stays as it is: check it with `git fsck`", dir))
	}
	notes, err := undo(u.staging, steps, used)
	u.notes = append(u.notes, notes...)
	if err == nil {
		err = u.rescue()
	}
	return u.notes, err
}

// usedGitDirs finds the git folders of steps in which a file was written after the merge began.
// A commit that was made there may need any of the task's objects.
func usedGitDirs(root *os.Root, steps []step) map[fileName]bool {
	used := map[fileName]bool{}
	for _, s := range steps {
		if _, isKnown := used[s.GitDir]; s.GitDir != "" && !isKnown {
			used[s.GitDir] = hasNewerFile(root, string(s.GitDir), time.Unix(0, steps[0].Time))
		}
	}
	maps.DeleteFunc(used, func(_ fileName, isUsed bool) bool { return !isUsed })
	return used
}

func hasNewerFile(root *os.Root, dir string, than time.Time) bool {
	children, _ := readDir(root, dir) // The merge may not have made it yet.
	return slices.ContainsFunc(children, func(child fs.FileInfo) bool {
		if child.IsDir() {
			return hasNewerFile(root, path.Join(dir, child.Name()), than)
		}
		return child.ModTime().After(than)
	})
}

// strangeStaging names the staging folders in dir that none of this user's journals explains.
func strangeStaging(dir string) (notes []string) {
	folder, _ := journalFolder()
	entries, _ := os.ReadDir(dir) // It may not have been made yet.
	for _, entry := range entries {
		if !isStaging(entry.Name()) {
			continue
		}
		// A live run makes its journal first and removes it last.
		_, noJournal := os.Lstat(filepath.Join(folder, strings.TrimPrefix(entry.Name(), stagingPrefix)+journalSuffix))
		name := filepath.Join(dir, entry.Name())
		if _, gone := os.Lstat(name); noJournal != nil && gone == nil {
			notes = append(notes, name+" has no journal of yours, so it is left alone: unless another user's run is writing there, look through it for old files and remove it")
		}
	}
	return notes
}

// lockFolder makes merges into one folder take turns. One goes ahead without the lock if the file
// system has none or its holder is stuck, which is safe for the files: a merge looks before each step.
func lockFolder(dir string) (unlock func()) {
	unlock, _ = lockFolderWithin(dir, mergePatience)
	return unlock
}

func lockFolderWithin(dir string, patience time.Duration) (unlock func(), isBusy bool) {
	folder, err := os.Open(dir)
	if err != nil {
		return func() {}, false
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		isBusy = errors.Is(syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
		if !isBusy || !time.Now().Before(deadline) {
			return func() { folder.Close() }, isBusy
		}
	}
}
