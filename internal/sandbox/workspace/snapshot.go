// Package workspace copies a folder into a guest as a tar stream, and brings
// the result back from a stream that it does not trust.
package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// Options says what to copy in.
type Options struct {
	Dir     string
	Exclude []string          // globs, read as .gitignore reads them; they apply in both directions
	Secrets map[string][]byte // by credential name; a file that holds one stops Scan
	Hide    []string          // folders of the host that are excluded if they lie in Dir

	role role
	// wants, if set, picks what is copied. A folder that it refuses is not entered.
	wants func(name string, isDir bool) bool
}

// Snapshot is what a folder held when Scan checked it.
type Snapshot struct {
	// Notes say what the user may expect to work in the guest, and will not.
	Notes []string

	dir     string // absolute, with no links
	role    role
	secrets secrets
	exclude excludes
	wants   func(name string, isDir bool) bool
	order   []string // parents before their content
	entries map[string]*entry
	// single is the file or folder that has the name "." in a tar, if only that is copied.
	single    string
	worktrees []*worktree
}

// File is a regular file of a Snapshot.
type File struct {
	Path   string // relative, with slashes
	SHA256 string // hexadecimal
	Size   int64
}

type kind uint8

const (
	kindOther kind = iota // a device, socket or pipe, or something that was refused
	kindFile
	kindDir
	kindLink
)

type digest [sha256.Size]byte

func (d digest) String() string { return hex.EncodeToString(d[:]) }

// entry is one file, folder or link.
type entry struct {
	kind     kind
	mode     fs.FileMode // permission bits only
	size     int64
	sum      digest // of the content, or of a link's target
	target   string
	modified time.Time

	prefixes []digest // Scan: the running digest after each chunk
	source   string   // Scan: the file, if it lies outside the folder
	made     string   // Scan: the content, if no file has it
	staged   string   // Apply: where the content waits
}

func (e *entry) same(other *entry) bool {
	return e != nil && other != nil && e.kind == other.kind && e.sum == other.sum && e.mode == other.mode
}

func linkEntry(target string) *entry {
	return &entry{kind: kindLink, mode: fs.ModePerm, target: target, sum: sha256.Sum256([]byte(target))}
}

// chunkSize is how much of a file is held, and checked, at a time.
const chunkSize = 1 << 20

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Scan reads the whole folder. It follows no link, and leaves out devices,
// sockets and pipes.
func Scan(opts Options) (*Snapshot, error) {
	exclude, err := parseGlobs("--exclude", opts.Exclude)
	if err != nil {
		return nil, err
	}
	dir, root, err := openFolder(opts.Dir)
	if err != nil {
		return nil, fmt.Errorf("cannot use %q as %s: %w", opts.Dir, opts.role, err)
	}
	defer root.Close()
	s := &Snapshot{dir: dir, role: opts.role, wants: opts.wants, secrets: newSecrets(opts.Secrets), exclude: append(exclude, hiddenIn(dir, opts.Hide)...), entries: map[string]*entry{}}
	if err := s.list(root, ".", new(treeSize)); err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, name := range s.order {
		if e := s.entries[name]; e.kind == kindFile {
			group.Go(func() error { return s.read(e, root, name) })
		}
	}
	err = group.Wait()
	if err == nil && opts.role.name == "" {
		err = s.addWorktrees(opts)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func openFolder(name string) (string, *os.Root, error) {
	if name == "" {
		return "", nil, errors.New("the name is empty")
	}
	dir, err := filepath.Abs(name)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", nil, err
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return "", nil, errors.New("it is not a folder")
	}
	root, err := os.OpenRoot(dir)
	return dir, root, err
}

func (s *Snapshot) list(root *os.Root, dir string, count *treeSize) error {
	children, err := readDir(root, dir)
	if err != nil {
		return s.unreadable(dir, err)
	}
	for _, child := range children {
		name := path.Join(dir, child.Name())
		if isStaging(child.Name()) || s.exclude.match(name, child.IsDir()) || !s.role.covers(name, child.IsDir()) {
			continue
		}
		if s.wants != nil && !s.wants(name, child.IsDir()) {
			continue
		}
		if credential, found := s.secrets.find([]byte(name)); found {
			return s.holdsSecret("a name in the folder", dir, credential)
		}
		e, err := describe(root, name, child)
		if err != nil {
			return s.unreadable(name, err)
		}
		if credential, found := s.secrets.find([]byte(e.target)); found {
			return s.holdsSecret("the link", name, credential)
		}
		if err := count.add(name, e.target); err != nil {
			return fmt.Errorf("%s has %w: remove what is not needed%s", s.role, err, s.role.orExclude())
		}
		if e.kind == kindOther || e.kind == kindLink && s.role.private {
			continue
		}
		s.order, s.entries[name] = append(s.order, name), e
		if e.kind == kindDir {
			if err := s.list(root, name, count); err != nil {
				return err
			}
		}
	}
	return nil
}

// describe returns an entry with all but the digest of a file.
func describe(root *os.Root, name string, info fs.FileInfo) (*entry, error) {
	e := &entry{mode: info.Mode().Perm()}
	switch info.Mode().Type() {
	case 0:
		e.kind, e.size = kindFile, info.Size()
	case fs.ModeDir:
		e.kind = kindDir
	case fs.ModeSymlink:
		target, err := root.Readlink(name)
		if err != nil {
			return nil, err
		}
		e = linkEntry(target)
	}
	e.modified = info.ModTime()
	return e, nil
}

// read digests a file and searches it for secrets.
func (s *Snapshot) read(e *entry, root *os.Root, name string) error {
	file, err := openRegular(root, name)
	if err != nil {
		return s.unreadable(name, err)
	}
	defer file.Close()
	buffer := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(buffer)
	hash, search, content := sha256.New(), s.secrets.search(), io.LimitReader(file, e.size)
	for e.size = 0; ; {
		n, err := io.ReadFull(content, buffer[:])
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return s.unreadable(name, err)
		}
		if credential, found := search(buffer[:n]); found {
			return s.holdsSecret("the file", name, credential)
		}
		hash.Write(buffer[:n])
		hash.Sum(e.sum[:0])
		e.size, e.prefixes = e.size+int64(n), append(e.prefixes, e.sum)
		if n < chunkSize {
			return nil
		}
	}
}

// openRegular does not hang if a pipe has taken the file's place.
func openRegular(root *os.Root, name string) (*os.File, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, errors.New("it is no longer a regular file")
	}
	return file, nil
}

func (s *Snapshot) unreadable(name string, err error) error {
	return fmt.Errorf("cannot read %q in %s (%w): mend that%s", name, s.role, cause(err), s.role.orExclude())
}

func (s *Snapshot) holdsSecret(what, name, credential string) error {
	return fmt.Errorf("%s %q in %s holds the secret of credential %q, which the guest must never see: remove it%s",
		what, name, s.role, credential, s.role.orExclude())
}

// cause strips the paths from a system error: a guest may have chosen them.
func cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// Files lists the regular files, in the order in which Pack writes them.
func (s *Snapshot) Files() iter.Seq[File] {
	return func(yield func(File) bool) {
		for _, name := range s.order {
			if e := s.entries[name]; e.kind == kindFile && !yield(File{Path: name, SHA256: e.sum.String(), Size: e.size}) {
				return
			}
		}
	}
}
