package workspace

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	stagingPrefix = ".postern-staging-"
	// oldPrefix marks the staged files that were the host's.
	oldPrefix = "old-"
)

func isStaging(name string) bool { return strings.HasPrefix(fold(name), stagingPrefix) }

// staging is a private folder inside the destination, so on its file system.
// It holds the new files until all have arrived, and the old ones until all
// have been replaced.
type staging struct {
	root     *os.Root
	dir      string
	inPlace  bool // the destination has the unchanged files already
	uid, gid int  // of new files; -1 for this process's own
	count    int
	// file is there before the folder is, and until after it.
	file *journalFile
}

func newStaging(root *os.Root, inPlace bool) (*staging, error) {
	s, err := stagingAt(root, stagingPrefix+strings.ToLower(rand.Text()[:10]))
	if err != nil {
		return nil, err
	}
	s.inPlace = inPlace
	s.file = createJournalFile(journalHeader{Version: journalVersion, Folder: fileName(root.Name()), Staging: s.dir})
	if err := root.Mkdir(s.dir, 0o700); err != nil {
		s.file.remove()
		return nil, err
	}
	return s, nil
}

func stagingAt(root *os.Root, dir string) (*staging, error) {
	s := &staging{root: root, dir: dir, uid: -1, gid: -1}
	info, err := root.Stat(".")
	if err != nil {
		return nil, err
	}
	// Under sudo, the owner of the folder must still be able to edit the result.
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 && owner.Uid != 0 {
		s.uid, s.gid = int(owner.Uid), int(owner.Gid)
	}
	return s, nil
}

func (s *staging) remove() error {
	defer s.file.remove()
	return s.root.RemoveAll(s.dir)
}

func (s *staging) newName() string {
	s.count++
	return s.dir + "/" + strconv.Itoa(s.count)
}

func (s *staging) newOldName() string {
	s.count++
	return s.dir + "/" + oldPrefix + strconv.Itoa(s.count)
}

// own gives a new file to the destination's owner, where the file system can.
func (s *staging) own(name string) {
	if s.uid >= 0 {
		_ = s.root.Lchown(name, s.uid, s.gid)
	}
}

// keep digests e's content, and stores it unless the destination has it.
func (s *staging) keep(e *entry, content io.Reader, before *entry) error {
	// Most files come back unchanged, and a small one need not touch the disk.
	if s.inPlace && before != nil && before.size == e.size && e.size <= chunkSize {
		buffer := chunks.Get().(*[chunkSize]byte)
		defer chunks.Put(buffer)
		small := buffer[:e.size]
		if _, err := io.ReadFull(content, small); err != nil {
			return err
		}
		e.sum = sha256.Sum256(small)
		if e.same(before) {
			return nil
		}
		content = bytes.NewReader(small)
	}
	name := s.newName()
	file, err := s.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	e.sum, err = copyAndDigest(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if s.inPlace && e.same(before) {
		return s.root.Remove(name)
	}
	e.staged = name
	return nil
}

// keepCopy is keep for content that the file source should hold already.
func (s *staging) keepCopy(e *entry, source string, before *entry) error {
	if s.inPlace && e.same(before) {
		return nil
	}
	file, err := openRegular(s.root, source)
	if err != nil {
		return errChanged
	}
	defer file.Close()
	want := e.sum
	if err := s.keep(e, io.LimitReader(file, e.size), nil); err != nil {
		return err
	}
	if e.sum != want {
		return errChanged
	}
	return nil
}

// finish makes a file or link ready to be moved into place, and returns its name.
func (s *staging) finish(e *entry) (string, error) {
	if e.kind == kindLink {
		name := s.newName()
		defer s.own(name)
		return name, s.root.Symlink(e.target, name)
	}
	s.own(e.staged)
	// A time in the future would make build tools pass over later edits.
	if e.modified.Unix() > 0 && e.modified.Before(time.Now()) {
		_ = s.root.Chtimes(e.staged, time.Time{}, e.modified)
	}
	return e.staged, tolerateNoModes(s.root.Chmod(e.staged, e.mode))
}

// tolerateNoModes lets a file system without permission bits be a destination.
func tolerateNoModes(err error) error {
	if errors.Is(err, syscall.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
