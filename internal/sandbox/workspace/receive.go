package workspace

import (
	"archive/tar"
	"bufio"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/dustin/go-humanize"
)

// result is the tree that a guest sent. Every name in it is clean and relative,
// and has only folders for parents.
type result struct {
	base  *Snapshot
	limit int64
	stage *staging // nil to keep no content
	// synced is what the destination is known to have. See Out.
	synced  map[string]*entry
	entries map[string]*entry
	skipped []Skipped

	count           treeSize
	used, discarded int64
}

func newResult(base *Snapshot, limit int64) *result {
	if limit <= 0 {
		limit = DefaultLimit
	}
	return &result{base: cmp.Or(base, &Snapshot{}), limit: min(limit, 1<<60), entries: map[string]*entry{}}
}

func (r *result) receive(stream io.Reader) error {
	source := &budgetReader{r: bufio.NewReaderSize(stream, 256<<10)}
	archive := tar.NewReader(source)
	for unread := int64(0); ; {
		source.allowed = unread + maxHeader
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("cannot read the guest's files: %w", err)
		}
		size := min(max(header.Size, 0), 1<<61)
		source.allowed = size + maxHeader
		content := &io.LimitedReader{R: archive, N: size}
		if err := r.add(header, content); err != nil {
			return err
		}
		unread = content.N
		r.discarded += unread
		if r.discarded > maxDiscarded {
			return fmt.Errorf("the result has more than %d GiB of excluded or refused files", maxDiscarded>>30)
		}
	}
	// Taking a stream that broke off for a whole one would delete the rest.
	if source.hitEnd {
		return fmt.Errorf("cannot read the guest's files: %w", io.ErrUnexpectedEOF)
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(source.r, chunkSize)); err != nil {
		return fmt.Errorf("cannot read the guest's files: %w", err)
	}
	return nil
}

func (r *result) add(header *tar.Header, content io.Reader) error {
	// A copy, since the name may share its memory with a whole header.
	name := strings.Clone(path.Clean(path.Join(r.base.single, header.Name)))
	if err := r.counted(name, header.Linkname); err != nil {
		return err
	}
	if name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if reason := checkName(header.Name); reason != "" {
		r.skip(name, reason)
		return nil
	}
	isDir := header.Typeflag == tar.TypeDir
	if name == r.base.single && !isDir && header.Typeflag != tar.TypeReg {
		r.refuse(name, "it is no regular file or folder")
		return nil
	}
	if !r.base.role.covers(name, isDir) {
		r.skip(name, "it was not asked for")
		return nil
	}
	if ok, err := r.addParent(path.Dir(name), name); !ok {
		return err
	}
	if earlier := r.entries[name]; earlier != nil && (earlier.kind != kindDir || !isDir) {
		if earlier.kind != kindOther {
			r.skip(name, "the guest sent it twice")
		}
		return nil
	}
	if r.base.exclude.match(name, isDir) {
		r.refuse(name, reasonExcluded)
		return nil
	}
	if r.base.role.private {
		return r.addPrivate(name, header, content)
	}
	return r.addEntry(name, header, content)
}

// addPrivate admits only folders, and files that the next Scan would not refuse.
func (r *result) addPrivate(name string, header *tar.Header, content io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		header.Mode = 0o700
	case tar.TypeReg:
		header.Mode = header.Mode&0o700 | 0o400
	default:
		r.refuse(name, "only files and folders are kept")
		return nil
	}
	watch := &secretWatch{search: r.base.secrets.search()}
	err := r.addEntry(name, header, io.TeeReader(content, watch))
	if _, inName := r.base.secrets.find([]byte(name)); inName || watch.found {
		r.refuse(name, "it holds the secret of a credential")
	}
	return err
}

const reasonExcluded = "it is excluded"

func (r *result) addEntry(name string, header *tar.Header, content io.Reader) error {
	e := &entry{mode: fs.FileMode(header.Mode & 0o777), modified: header.ModTime}
	switch header.Typeflag {
	case tar.TypeDir:
		e.kind = kindDir
	case tar.TypeSymlink:
		if header.Linkname == "" {
			r.refuse(name, "it is a link to nothing")
			return nil
		}
		e = linkEntry(strings.Clone(header.Linkname))
	case tar.TypeReg, tar.TypeGNUSparse:
		e.kind, e.size = kindFile, header.Size
		if err := r.addContent(name, e, content); err != nil {
			return err
		}
	case tar.TypeLink:
		return r.addCopy(name, path.Join(r.base.single, header.Linkname))
	default:
		r.refuse(name, "it is a device, pipe or other special file")
		return nil
	}
	r.entries[name] = e
	return nil
}

func (r *result) addContent(name string, e *entry, content io.Reader) error {
	// A file that comes back as it went in is free, and only its digest can tell.
	before := r.base.entries[name]
	mayBeFree := before != nil && before.kind == kindFile && before.size == e.size
	if !mayBeFree {
		if err := r.charge(name, e.size); err != nil {
			return err
		}
	}
	var err error
	if r.stage != nil {
		err = r.stage.keep(e, content, r.synced[name])
	} else {
		e.sum, err = copyAndDigest(io.Discard, content)
	}
	if err != nil {
		return fmt.Errorf("cannot copy %q from the guest: %w", name, cause(err))
	}
	if mayBeFree && e.sum != before.sum {
		return r.charge(name, e.size)
	}
	return nil
}

// addCopy makes a hard link a file of its own, so that no later write to one
// name can reach another.
func (r *result) addCopy(name, original string) error {
	source := r.entries[original]
	if source == nil || source.kind != kindFile {
		r.refuse(name, "it is a hard link to something that did not come back")
		return nil
	}
	e := &entry{kind: kindFile, mode: source.mode, size: source.size, sum: source.sum, modified: source.modified}
	before := r.base.entries[name]
	if !e.same(before) {
		if err := r.charge(name, e.size); err != nil {
			return err
		}
	}
	if r.stage != nil {
		err := r.stage.keepCopy(e, cmp.Or(source.staged, original), r.synced[name])
		if errors.Is(err, errChanged) {
			r.refuse(name, "it is a hard link to a file that changed on the host meanwhile")
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot copy %q from the guest: %w", name, cause(err))
		}
	}
	r.entries[name] = e
	return nil
}

// addParent makes sure that dir is a folder of the result, and says if it is.
func (r *result) addParent(dir, child string) (bool, error) {
	if dir == "." {
		return true, nil
	}
	if e := r.entries[dir]; e != nil {
		if e.kind == kindFile || e.kind == kindLink {
			r.skip(child, "it lies below a link or a file")
		}
		return e.kind == kindDir, nil
	}
	if ok, err := r.addParent(path.Dir(dir), child); !ok {
		return false, err
	}
	if err := r.counted(dir, ""); err != nil {
		return false, err
	}
	if r.base.exclude.match(dir, true) {
		r.refuse(dir, reasonExcluded)
		return false, nil
	}
	r.entries[dir] = &entry{kind: kindDir, mode: 0o755}
	if before := r.base.entries[dir]; before != nil && before.kind == kindDir {
		r.entries[dir].mode = before.mode
	}
	return true, nil
}

func checkName(name string) (reason string) {
	for part := range strings.SplitSeq(name, "/") {
		switch {
		case part == ".." || path.IsAbs(name):
			return "its path leads out of the folder"
		case len(part) > maxName || strings.ContainsRune(part, 0):
			return "no file can have that name"
		case isStaging(part):
			return "Postern uses that name"
		}
	}
	return ""
}

func (r *result) counted(name, target string) error {
	if err := r.count.add(name, target); err != nil {
		return fmt.Errorf("the result has %w: have the task remove what is not needed", err)
	}
	return nil
}

func (r *result) charge(name string, size int64) error {
	if size > r.limit-r.used {
		return fmt.Errorf("new and changed files pass the size limit of %s at %q: raise %s%s",
			humanize.IBytes(uint64(r.limit)), name, cmp.Or(r.base.role.limitFlag, "--out-limit"), r.base.role.orExclude())
	}
	r.used += size
	return nil
}

func (r *result) skip(name, reason string) { r.skipped = append(r.skipped, Skipped{name, reason}) }

// refuse also holds the name's place, so that the host's file is not deleted.
func (r *result) refuse(name, reason string) {
	r.entries[name] = &entry{kind: kindOther}
	r.skip(name, reason)
}

func (r *result) refused(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if e := r.entries[name]; e != nil {
			return e.kind == kindOther
		}
	}
	return false
}

func copyAndDigest(w io.Writer, r io.Reader) (digest, error) {
	buffer := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(buffer)
	hash := sha256.New()
	// The wrapper hides a file's WriteTo, which would allocate its own buffer.
	_, err := io.CopyBuffer(io.MultiWriter(w, hash), struct{ io.Reader }{r}, buffer[:])
	return digest(hash.Sum(nil)), err
}
