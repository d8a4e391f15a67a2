package audit

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

// Options configure a new stream.
type Options struct {
	// Dir is the audit folder. It is made if need be, and many processes can
	// share it.
	Dir string
	// Sandbox names the stream: letters, digits, - and _.
	Sandbox string
	// KeyFile holds the host's Ed25519 key. It is made on first use, and must be
	// outside Dir.
	KeyFile string
	// Sync makes Write wait until the record is on the disk. Concurrent writes
	// share one flush.
	Sync bool
	// RotateSize is the size at which the stream goes on in a new file. The
	// default is 256 MiB.
	RotateSize int64
	// CheckpointRecords is the most records between two signatures. The default
	// is 1000.
	CheckpointRecords int
	// CheckpointInterval is the longest that a record waits to be signed and
	// flushed to the disk. The default is 2 s.
	CheckpointInterval time.Duration
	// Observe, if set, gets each record that Write wrote, and the seal. It is
	// called with no lock held, so concurrently, and it may call Write.
	Observe func(Record)
}

// A Stream is one sandbox's log. Its methods are safe for concurrent use.
type Stream struct {
	options Options
	key     ed25519.PrivateKey
	size    atomic.Int64

	// flushMu lets one flush run at a time, and guards flushed. Take it before mu.
	flushMu sync.Mutex
	flushed uint64

	// mu guards all that follows.
	mu        sync.Mutex
	file      *os.File // locked for as long as it is written, which shows that the stream is live
	offset    int64    // the end of the last whole record in file
	allocated int64    // how far file has blocks
	torn      bool     // file may hold part of a record after offset
	last      mark
	unsigned  int   // records since the last signature
	lost      int64 // failed writes since the last signature
	timer     *time.Timer
	scratch   []byte
	broken    error // set once nothing more may be written
	flushErr  error
	closed    bool
}

// Create starts a stream and lists it in the folder's ledger.
func Create(options Options) (*Stream, error) {
	if options.Dir == "" || options.KeyFile == "" {
		return nil, errors.New("an audit stream needs a folder and a key file")
	}
	if err := checkSandbox(options.Sandbox); err != nil {
		return nil, err
	}
	options.RotateSize = cmp.Or(max(options.RotateSize, 0), 256<<20)
	options.CheckpointRecords = cmp.Or(max(options.CheckpointRecords, 0), 1000)
	options.CheckpointInterval = cmp.Or(max(options.CheckpointInterval, 0), 2*time.Second)
	s := &Stream{options: options, last: mark{Part: 1}}
	if err := s.open(); err != nil {
		return nil, fmt.Errorf("cannot start the audit log: %w", s.nameDisk(err))
	}
	return s, nil
}

func (s *Stream) open() (err error) {
	s.options.Dir, err = filepath.Abs(s.options.Dir)
	if err != nil {
		return err
	}
	dir := s.options.Dir
	if err := os.MkdirAll(dir, disk.FolderMode); err != nil {
		return err
	}
	if err := checkKeyOutside(s.options.KeyFile, dir); err != nil {
		return err
	}
	s.key, err = loadOrMakeKey(s.options.KeyFile)
	if err != nil {
		return err
	}
	// The file comes first: a crash in between then leaves an empty file, where
	// the other order would leave what looks like a deleted stream.
	return withLedger(dir, func(l ledger) error {
		s.file, err = s.createPart(1)
		if errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s already has a stream for sandbox %s", dir, s.options.Sandbox)
		} else if err != nil {
			return err
		}
		err = s.makeRoom(0)
		if err == nil {
			s.last.Hash, err = l.add(s.key, entryOpen, s.options.Sandbox, mark{})
		}
		if err != nil {
			discard(s.file)
		}
		return err
	})
}

func (s *Stream) createPart(part int) (*os.File, error) {
	path := filepath.Join(s.options.Dir, partName(s.options.Sandbox, part))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, disk.FileMode)
	if err != nil {
		return nil, err
	}
	if err := disk.Lock(file, syscall.LOCK_EX); err != nil {
		discard(file)
		return nil, err
	}
	return file, nil
}

func discard(file *os.File) {
	file.Close()
	os.Remove(file.Name())
}

// Write appends r, after filling in its V, Seq, Time, Sandbox and Prev, and the
// ID of a decision or grant that has none. When it returns nil the kernel has the
// record, which so survives the death of this process. After an error the caller
// must not act as if r were recorded; the chain stays valid, and a later Write
// may succeed.
func (s *Stream) Write(r *Record) error {
	givenID := r.ID
	if r.ID == "" && (r.Kind.IsDecision() || r.Kind == KindGrant) {
		r.ID = newID()
	}
	if err := s.write(r); err != nil {
		r.ID = givenID
		return fmt.Errorf("audit record not written (earlier records are intact): %w", s.nameDisk(err))
	}
	if s.options.Observe != nil {
		s.options.Observe(*r)
	}
	return nil
}

func (s *Stream) write(r *Record) error {
	if r.Kind == "" || r.Kind.IsSigned() || strings.Trim(string(r.Kind), "abcdefghijklmnopqrstuvwxyz_") != "" {
		return fmt.Errorf("%q is not a kind that can be written", r.Kind)
	}
	buffer := buffers.Get().(*bytes.Buffer)
	defer releaseBuffer(buffer)
	fields, err := encodeFields(buffer, r)

	s.mu.Lock()
	if err == nil {
		err = s.appendRecord(r, fields)
	}
	if err != nil {
		s.lost++
	}
	s.scheduleCheckpoint()
	s.mu.Unlock()

	if err == nil && s.options.Sync {
		return s.flush(r.Seq)
	}
	return err
}

func (s *Stream) appendRecord(r *Record, fields []byte) error {
	if s.broken != nil {
		return s.broken
	}
	if s.offset >= s.options.RotateSize {
		if err := s.rotate(); err != nil {
			return err
		}
	} else if s.unsigned >= s.options.CheckpointRecords {
		if _, err := s.appendSigned(KindCheckpoint); err != nil {
			return err
		}
	}
	if err := s.appendLine(r.Kind, append(s.startLine(r), fields...)); err != nil {
		return err
	}
	s.unsigned++
	return nil
}

// startLine gives r the next place in the chain, and returns its header.
func (s *Stream) startLine(r *Record) []byte {
	r.V, r.Seq, r.Time, r.Sandbox, r.Prev = Version, s.last.Records+1, now(), s.options.Sandbox, s.last.Hash
	return appendHeader(s.scratch[:0], r)
}

// appendLine writes a whole line, or takes back what it could write of it.
func (s *Stream) appendLine(kind Kind, text []byte) error {
	text = append(text, '\n')
	if len(text) > MaxRecord {
		return ErrTooLarge
	}
	if cap(text) <= keptBuffer {
		s.scratch = text
	}
	if s.torn {
		if err := s.file.Truncate(s.offset); err != nil {
			return err
		}
		s.torn = false
	}
	if err := s.makeRoom(int64(len(text))); err != nil && !s.mayUseLastRoom(kind) {
		return err
	}
	if _, err := s.file.Write(text); err != nil {
		s.allocated = 0 // Truncating frees them.
		s.torn = s.file.Truncate(s.offset) != nil
		return err
	}
	s.offset += int64(len(text))
	s.size.Add(int64(len(text)))
	s.last.Records++
	s.last.Hash = line.Hash(text[:len(text)-1])
	if kind == KindSeal || kind == KindRotate {
		s.returnRoom()
	}
	return nil
}

// Size returns the bytes that the stream's records and captured bodies take.
func (s *Stream) Size() int64 { return s.size.Load() }

// newID returns 60 random bits, in letters and digits that are hard to confuse.
func newID() string {
	const alphabet = "0123456789abcdefghjkmnpqrstvwxyz"
	var id [12]byte
	bits := rand.Uint64()
	for i := range id {
		id[i] = alphabet[bits>>(5*i)&31]
	}
	return string(id[:])
}
