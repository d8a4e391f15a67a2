package audit

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

// The kinds of ledger entry.
const (
	entryOpen  Kind = "open"
	entrySeal  Kind = "seal"
	entryTrim  Kind = "trim"
	entryPrune Kind = "prune"
)

// maxEntry limits a line of the ledger. Real ones take about 500 bytes.
const maxEntry = 16 << 10

// firstPrev stands for the entry before a ledger's first.
var firstPrev = strings.Repeat("0", 64)

// A mark names a record, and through the chain all that came before it.
type mark struct {
	Part    int    `json:"part"`
	Records uint64 `json:"records"`
	Hash    string `json:"hash"`
}

// An entry is one line of the ledger.
type entry struct {
	V       int       `json:"v"`
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Sandbox string    `json:"sandbox"`
	Kind    Kind      `json:"kind"`
	Prev    string    `json:"prev"`
	mark
	Key string `json:"key"`
}

// parseEntry reads a line of the ledger, and checks that the key it names signed
// it. Whether to trust that key is the caller's question.
func parseEntry(text []byte) (entry, error) {
	var e entry
	if bytes.HasSuffix(text, []byte("\r")) {
		return e, errCRLF
	}
	if err := json.Unmarshal(text, &e); err != nil {
		return e, errors.New("it is not a ledger entry")
	}
	if key, ok := line.Unhex(e.Key, ed25519.PublicKeySize); !ok || !line.Ledger.Verify(key, text) {
		return e, errSignature
	}
	return e, nil
}

var (
	errCRLF      = errors.New("its line ends in CR LF: copy the folder again, byte for byte")
	errSignature = errors.New("its signature does not match")
)

// lastLine returns the ledger's last whole line, and the offset of its end.
func lastLine(file *os.File) (text []byte, end int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	// A power cut can leave a long run of zeros after the last whole line.
	for end = info.Size(); end > 0; {
		start := max(0, end-maxEntry)
		tail := make([]byte, end-start)
		if _, err := file.ReadAt(tail, start); err != nil {
			return nil, 0, err
		}
		if tail[len(tail)-1] == '\n' {
			tail = tail[:len(tail)-1]
			return tail[bytes.LastIndexByte(tail, '\n')+1:], end, nil
		}
		end = start + int64(bytes.LastIndexByte(tail, '\n')+1)
	}
	return nil, 0, nil
}

// Head returns the newest entry of a folder's ledger. Kept elsewhere and given to
// [Verify] later, it shows whether the folder was rolled back.
func Head(dir string) ([]byte, error) {
	file, err := disk.Open(filepath.Join(dir, ledgerName))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, end, err := lastLine(file)
	if err != nil {
		return nil, err
	}
	if end == 0 {
		return nil, fmt.Errorf("%s is empty", file.Name())
	}
	if _, err := parseEntry(text); err != nil {
		return nil, fmt.Errorf("the last entry of %s is damaged: %w", file.Name(), err)
	}
	return line.Escape(text), nil
}

// A ledger is the folder's ledger, locked against all other writers.
type ledger struct{ file *os.File }

// withLedger runs use while it holds the lock.
func withLedger(dir string, use func(ledger) error) error {
	file, err := os.OpenFile(filepath.Join(dir, ledgerName), os.O_RDWR|os.O_APPEND|os.O_CREATE|syscall.O_NOFOLLOW, disk.FileMode)
	if err != nil {
		return err
	}
	defer func() { _ = disk.Release(file) }()
	if err := disk.Lock(file, syscall.LOCK_EX); err != nil {
		return err
	}
	return use(ledger{file})
}

// add appends a signed entry and returns its hash.
func (l ledger) add(key ed25519.PrivateKey, kind Kind, sandbox string, at mark) (string, error) {
	last, end, err := lastLine(l.file)
	if err != nil {
		return "", err
	}
	header := Record{V: Version, Seq: 1, Time: now(), Sandbox: sandbox, Kind: kind, Prev: firstPrev}
	if end > 0 {
		before, err := parseEntry(last)
		if err != nil {
			return "", fmt.Errorf("the last entry of %s is damaged (%w): keep the folder as evidence and use a new one", l.file.Name(), err)
		}
		if before.V != Version {
			return "", newerFormat(l.file.Name(), before.V)
		}
		header.Seq, header.Prev = before.Seq+1, line.Hash(last)
	}
	text := appendHeader(nil, &header)
	if kind != entryOpen {
		text = fmt.Appendf(text, `,"part":%d,"records":%d,"hash":"%s"`, at.Part, at.Records, at.Hash)
	}
	text = append(hex.AppendEncode(append(text, `,"key":"`...), publicKey(key)), '"')
	text = line.Ledger.Sign(key, text)

	// An unfinished line, left by a crash or a full disk, was never an entry.
	if disk.Size(l.file.Name()) > end {
		if err := l.file.Truncate(end); err != nil {
			return "", err
		}
	}
	if _, err := l.file.Write(append(text, '\n')); err != nil {
		return "", errors.Join(err, l.file.Truncate(end))
	}
	return line.Hash(text), nil
}

func newerFormat(file string, version int) error {
	return fmt.Errorf("%s has format version %d and this Postern knows only %d: upgrade Postern", file, version, Version)
}
