package result

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	ledgerBlock = 256 << 10
	// blockOverlap is more than any entry's length, so each is whole in some block.
	blockOverlap = 16 << 10
)

// lastEntryAbout returns the ledger's newest line about one of a sandbox's streams, or "" if it has none. The newest
// of all could name a sandbox of another API key.
func lastEntryAbout(dir, sandbox string) (string, error) {
	file, err := os.Open(filepath.Join(dir, "ledger"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	first, later := []byte(`"sandbox":"`+sandbox+`"`), []byte(`"sandbox":"`+sandbox+`_`)
	for end := info.Size(); ; end -= ledgerBlock - blockOverlap {
		start := max(0, end-ledgerBlock)
		block := make([]byte, end-start)
		if _, err := file.ReadAt(block, start); err != nil {
			return "", err
		}
		if start > 0 {
			_, block, _ = bytes.Cut(block, []byte("\n"))
		}
		block = block[:bytes.LastIndexByte(block, '\n')+1]
		if at := max(bytes.LastIndex(block, first), bytes.LastIndex(block, later)); at >= 0 {
			line, _, _ := bytes.Cut(block[bytes.LastIndexByte(block[:at], '\n')+1:], []byte("\n"))
			return string(line), nil
		}
		if start == 0 {
			return "", nil
		}
	}
}
