package workspace

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"postern/internal/dirs"
)

// A journal's file is JSON lines: a header, and then each step of a merge, written before it is taken.
// It lies in the state folder, which no guest's files reach. Nothing in a destination is ever read as one.

const (
	journalVersion = 1
	journalSuffix  = ".jsonl"
	// maxJournalLine has room for the paths of one step, escaped.
	maxJournalLine = 64 << 10
)

type journalHeader struct {
	Version int      `json:"version"`
	Folder  fileName `json:"folder"`
	Staging string   `json:"staging"`
}

// The actions of steps.
const (
	// stepBegin changes nothing. Its Time is when the merge began.
	stepBegin = "begin"
	// stepPut moves the staged file From to Path. What was there, if anything, has the staged name Old too.
	stepPut = "put"
	// stepRemove moves Path to the staged name Old.
	stepRemove = "remove"
	// stepRename moves From to Path.
	stepRename = "rename"
	stepMkdir  = "mkdir"
	// stepRmdir removes an empty folder that had OldMode.
	stepRmdir = "rmdir"
	// stepChmod changes a folder from OldMode to Mode.
	stepChmod = "chmod"
	// stepDone says that all files are in place.
	stepDone = "done"
)

// A step is one change to a destination. Its names are relative to that.
type step struct {
	Action  string      `json:"action"`
	Path    fileName    `json:"path,omitempty"`
	From    fileName    `json:"from,omitempty"`
	Old     fileName    `json:"old,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
	OldMode fs.FileMode `json:"old_mode,omitempty"`
	// Size, SHA256 and Time, in nanoseconds, describe with Mode the file that was put.
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	Time   int64  `json:"time,omitempty"`
	// GitDir is the git folder that Path is in, if any.
	GitDir fileName `json:"git_dir,omitempty"`
	// HasCommits says, when done, that a worktree's commits are to follow.
	HasCommits bool `json:"has_commits,omitempty"`

	// offset is where its line starts.
	offset int64
}

// A fileName is stored with the escapes of a URL's path, since JSON holds only UTF-8.
type fileName string

func (n fileName) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(n)), "%2F", "/")), nil
}

func (n *fileName) UnmarshalText(text []byte) error {
	name, err := url.PathUnescape(string(text))
	*n = fileName(name)
	return err
}

// lineFile is what a journal needs of its file.
type lineFile interface {
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Name() string
}

// A journalFile is locked for as long as it is open, which shows that its process lives.
// Once it cannot be written it is removed, and takes further steps without storing them: a full
// state disk must not cost a task its work.
type journalFile struct {
	file lineFile // nil if there is none
	end  int64
	// failure says why there is none.
	failure error
}

func journalFolder() (string, error) {
	state, err := dirs.State()
	return filepath.Join(state, "merges"), err
}

func createJournalFile(header journalHeader) *journalFile {
	j := &journalFile{}
	if err := j.create(header); err != nil {
		j.abandon(err)
	}
	return j
}

func (j *journalFile) create(header journalHeader) error {
	folder, err := journalFolder()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	name := strings.TrimPrefix(header.Staging, stagingPrefix) + journalSuffix
	file, err := os.OpenFile(filepath.Join(folder, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	j.file = file
	// Others lock only a file that has its header.
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return err
	}
	return appendLine(j, header)
}

func appendLine[T journalHeader | step](j *journalFile, value T) error {
	line, err := json.Marshal(value)
	if err != nil {
		return err
	}
	n, err := j.file.WriteAt(append(line, '\n'), j.end)
	j.end += int64(n)
	return err
}

func (j *journalFile) add(s *step) {
	if j.file == nil {
		return
	}
	s.offset = j.end
	if err := appendLine(j, *s); err != nil {
		j.abandon(err)
	}
}

// drop forgets the last step, s, which failed or has been undone.
func (j *journalFile) drop(s step) {
	if j.file == nil {
		return
	}
	j.end = s.offset
	if err := j.file.Truncate(j.end); err != nil {
		j.abandon(err)
	}
}

func (j *journalFile) abandon(why error) {
	j.failure = why
	j.remove()
}

func (j *journalFile) remove() {
	if j.file != nil {
		_ = os.Remove(j.file.Name()) // At worst the next run finds nothing to do for it.
	}
	j.close()
}

func (j *journalFile) close() {
	if j.file != nil {
		j.file.Close()
	}
	j.file = nil
}

var errNoHeader = errors.New("it has no header")

// A journalReader passes over a last line that has no end: its step was never taken.
type journalReader struct {
	lines  *bufio.Reader
	offset int64
}

func newJournalReader(file io.Reader) *journalReader {
	return &journalReader{lines: bufio.NewReaderSize(file, maxJournalLine)}
}

func (r *journalReader) next() ([]byte, error) {
	line, err := r.lines.ReadSlice('\n')
	r.offset += int64(len(line))
	return line, err
}

func (r *journalReader) header() (header journalHeader, err error) {
	line, err := r.next()
	if err != nil || json.Unmarshal(line, &header) != nil || !filepath.IsAbs(string(header.Folder)) {
		return header, errNoHeader
	}
	return header, nil
}

func readSteps(file io.Reader) ([]step, error) {
	r := newJournalReader(file)
	header, err := r.header()
	if err != nil {
		return nil, err
	}
	if header.Version != journalVersion {
		return nil, fmt.Errorf("its journal has format %d, which a newer Postern wrote", header.Version)
	}
	if !isStaging(header.Staging) || strings.Contains(header.Staging, "/") {
		return nil, errors.New("its journal names no staging folder")
	}
	var steps []step
	for {
		s := step{offset: r.offset}
		line, err := r.next()
		if errors.Is(err, io.EOF) {
			return steps, nil
		}
		if err == nil {
			err = json.Unmarshal(line, &s)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d of its journal is damaged: %w", len(steps)+2, err)
		}
		steps = append(steps, s)
	}
}
