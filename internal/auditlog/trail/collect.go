package trail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"postern/audit"
)

const readSize = 256 << 10

var errLongLine = errors.New("it has a line that is longer than any record")

// An outline is what copying needs to know of a record, or of an entry of the ledger.
type outline struct {
	Kind         audit.Kind    `json:"kind"`
	Sandbox      string        `json:"sandbox"`
	Policy       string        `json:"policy"`
	Guardrails   []string      `json:"guardrails"`
	Shadow       *audit.Shadow `json:"shadow"`
	RequestBody  *audit.Body   `json:"request_body"`
	ResponseBody *audit.Body   `json:"response_body"`
}

var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func outlineOf(line []byte) (o outline) {
	_ = json.Unmarshal(line, &o, lenient) // A damaged line is evidence, and is copied as it is.
	return o
}

// collect follows the ledger. A stream's opening goes before its records, a policy or body before the record that
// names it, and the ledger's seal after them all. So the trail is a sound folder wherever it ends.
func (u *upload) collect(ctx context.Context) error {
	u.firstFiles = nil
	if err := u.checkLedger(); err != nil {
		return err
	}
	if err := u.copyLedger(ctx); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(u.progress.Open)) {
		hasEnded, err := u.copyStream(ctx, name)
		if err != nil {
			return err
		}
		if hasEnded {
			u.closeStream(name)
		}
	}
	return nil
}

func (u *upload) path(file string) string { return filepath.Join(u.config.Dir, file) }

// checkLedger notices a folder that was emptied, or put back from a backup.
func (u *upload) checkLedger() error {
	p := &u.progress
	if p.Ledger == 0 {
		return nil
	}
	file, err := os.Open(u.path(ledgerFile))
	if errors.Is(err, fs.ErrNotExist) {
		return errOtherFolder
	} else if err != nil {
		return err
	}
	defer file.Close()
	last, err := io.ReadAll(io.NewSectionReader(file, p.LastEntry, p.Ledger-p.LastEntry))
	if err == nil && hashOf(last) != p.LastHash {
		return errOtherFolder
	}
	return err
}

func (u *upload) copyLedger(ctx context.Context) error {
	file, err := os.Open(u.path(ledgerFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() <= u.progress.Ledger {
		return err
	}
	// After a power cut the ledger goes on, so it must not lose an entry that the store has.
	if err := file.Sync(); err != nil {
		return err
	}
	return eachLine(file, u.progress.Ledger, info.Size(), func(line []byte) error { return u.copyEntry(ctx, line) })
}

func (u *upload) copyEntry(ctx context.Context, line []byte) error {
	p := &u.progress
	entry := outlineOf(line)
	if entry.Kind == audit.KindSeal && p.Open[entry.Sandbox] != nil {
		if _, err := u.copyStream(ctx, entry.Sandbox); err != nil {
			return err
		}
		u.closeStream(entry.Sandbox)
	}
	u.add(ledgerFile, p.Ledger, line)
	p.LastEntry, p.LastHash = p.Ledger, hashOf(line)
	p.Ledger += int64(len(line))
	if entry.Kind == "open" {
		if err := u.openStream(entry.Sandbox); err != nil {
			return err
		}
	}
	return u.sendIfFull(ctx)
}

func fileOf(stream string, part int) string {
	if part == 1 {
		return stream + streamSuffix
	}
	return fmt.Sprintf("%s.part%06d%s", stream, part, streamSuffix)
}

func (u *upload) has(file string) bool {
	_, err := os.Stat(u.path(file))
	return !errors.Is(err, fs.ErrNotExist)
}

// openStream passes over one that has been pruned, and starts with the first file that a trimmed one has left.
func (u *upload) openStream(name string) (err error) {
	s := &openStream{Part: 1, place: place{Page: u.progress.Page}}
	if !isFileName(fileOf(name, 1)) {
		return nil
	}
	if !u.has(fileOf(name, 1)) {
		if u.firstFiles == nil {
			u.firstFiles, err = audit.Streams(u.config.Dir)
		}
		first := strings.TrimPrefix(filepath.Base(u.firstFiles[name]), name)
		if found, _ := fmt.Sscanf(first, ".part%d", &s.Part); found == 0 {
			return err
		}
	}
	u.progress.Open[name] = s
	u.addToStream(name, nil)
	if id, _, isLater := strings.Cut(name, "_"); isLater && !u.has(fileOf(id, 1)) {
		u.visitors = append(u.visitors, id)
	}
	return nil
}

func (u *upload) addToStream(name string, lines []byte) {
	s := u.progress.Open[name]
	u.add(fileOf(name, s.Part), s.Offset, lines)
	s.Offset += int64(len(lines))
	s.include(u.last.Seq + 1)
}

// copyStream also reports whether no process writes the stream any more.
func (u *upload) copyStream(ctx context.Context, name string) (hasEnded bool, err error) {
	s := u.progress.Open[name]
	for part := 0; part != s.Part && err == nil; {
		part = s.Part
		hasEnded, err = u.copyPart(ctx, name)
	}
	if errors.Is(err, errLongLine) {
		u.config.Notice(fmt.Sprintf("the rest of the stream %s is not copied to the store: %v", name, err))
		return true, nil
	}
	return hasEnded, err
}

func (u *upload) copyPart(ctx context.Context, name string) (hasEnded bool, err error) {
	s := u.progress.Open[name]
	file, err := os.Open(u.path(fileOf(name, s.Part)))
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	// A writer keeps its file locked. This is asked before the size, which is then final.
	hasEnded = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	info, err := file.Stat()
	if err != nil {
		return false, err
	}
	return hasEnded, eachLine(file, s.Offset, info.Size(), func(line []byte) error {
		r := outlineOf(line)
		if err := u.copyNamed(ctx, name, r); err != nil {
			return err
		}
		u.addToStream(name, line)
		if r.Kind == audit.KindRotate {
			s.Part, s.Offset = s.Part+1, 0
			u.addToStream(name, nil)
		}
		return u.sendIfFull(ctx)
	})
}

// copyNamed copies the policies and bodies that a record names.
func (u *upload) copyNamed(ctx context.Context, stream string, r outline) error {
	digests := append(slices.Clip(r.Guardrails), r.Policy)
	if r.Shadow != nil {
		digests = append(digests, r.Shadow.Policy)
	}
	var files []string
	for _, digest := range digests {
		if hash, isDigest := strings.CutPrefix(digest, "sha256:"); isDigest {
			files = append(files, "policies/"+hash)
		}
	}
	for _, body := range []*audit.Body{r.RequestBody, r.ResponseBody} {
		if body != nil {
			files = append(files, "bodies/"+stream+"/"+body.SHA256)
		}
	}
	for _, file := range files {
		if _, isCopied := u.copied.Get(file); isCopied || !isFileName(file) {
			continue
		}
		if err := u.copyWhole(ctx, file); err != nil {
			return err
		}
		u.copied.Add(file, struct{}{})
	}
	return nil
}

// copyWhole passes over a file that is gone, which verifying the trail then shows.
func (u *upload) copyWhole(ctx context.Context, name string) error {
	file, err := os.Open(u.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	buffer := make([]byte, min(info.Size(), readSize))
	for offset, more := int64(0), true; more; offset += int64(len(buffer)) {
		buffer = buffer[:min(info.Size()-offset, readSize)]
		if _, err := io.ReadFull(file, buffer); err != nil {
			return err
		}
		more = offset+int64(len(buffer)) < info.Size()
		u.add(name, offset, buffer)
		u.pieces[len(u.pieces)-1].More = more
		if err := u.sendIfFull(ctx); err != nil {
			return err
		}
	}
	return nil
}

// eachLine visits the whole lines between two offsets, with their line feeds. Each read starts at a line's start,
// because a writer takes back an unfinished line after a failed write.
func eachLine(file *os.File, from, to int64, visit func(line []byte) error) error {
	var buffer []byte
	for size := int64(readSize); from < to; {
		wanted := int(min(size, to-from))
		buffer = slices.Grow(buffer[:0], wanted)[:wanted]
		n, err := file.ReadAt(buffer, from)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		whole := buffer[:bytes.LastIndexByte(buffer[:n], '\n')+1]
		switch {
		case len(whole) > 0:
			size = readSize
		case int64(n) < size:
			return nil
		case size >= audit.MaxRecord:
			return fmt.Errorf("%s: %w", file.Name(), errLongLine)
		default:
			size *= 2
		}
		for line := range bytes.Lines(whole) {
			if err := visit(line); err != nil {
				return err
			}
		}
		from += int64(len(whole))
	}
	return nil
}
