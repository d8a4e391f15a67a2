package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
	"postern/internal/text"
)

// A Position is a place between two records of a stream.
type Position struct {
	// Part counts the stream's files from 1. Offset is in that file.
	Part   int   `json:"part"`
	Offset int64 `json:"offset"`
}

// A LineError is a line that is not a record. Reading can go on after it.
type LineError struct {
	File   string
	Offset int64
	Err    error
}

func (e *LineError) Error() string {
	return fmt.Sprintf("%s: the line at byte %d is not an audit record: %v", e.File, e.Offset, e.Err)
}

func (e *LineError) Unwrap() error { return e.Err }

// A cursor reads one stream, file after file.
type cursor struct {
	dir, sandbox string
	// path is set for a file whose name does not make it part of a stream.
	path  string
	parts []int
	at    Position
	// time orders cursors: that of the record in hand, or of the next one.
	time   time.Time
	sealed bool

	file    *os.File
	scanner *line.Scanner
	record  *Record
	line    []byte
}

func (c *cursor) pathOf(part int) string {
	if c.path != "" {
		return c.path
	}
	return filepath.Join(c.dir, partName(c.sandbox, part))
}

// close gives up the file and the buffers. The cursor can go on later.
func (c *cursor) close() {
	if c.file != nil {
		c.file.Close()
	}
	c.file, c.scanner, c.record, c.line = nil, nil, nil, nil
}

// advance reads the next record, or returns io.EOF if there is none yet.
func (c *cursor) advance() error {
	text, err := c.nextLine()
	start := c.at.Offset
	if c.scanner != nil {
		c.at.Offset = c.scanner.Offset
	}
	if errors.Is(err, line.ErrTooLong) {
		return &LineError{c.pathOf(c.at.Part), start, ErrTooLarge}
	} else if err != nil {
		return err
	}
	if c.record == nil {
		c.record = new(Record)
	}
	if err := decodeRecord(text, c.record); err != nil {
		return &LineError{c.pathOf(c.at.Part), start, err}
	}
	if c.record.V != Version {
		return newerFormat(c.pathOf(c.at.Part), c.record.V)
	}
	c.line, c.time, c.sealed = text, c.record.Time, c.record.Kind == KindSeal
	return nil
}

func (c *cursor) nextLine() ([]byte, error) {
	for {
		text, err := c.nextLineOfPart()
		if !errors.Is(err, io.EOF) {
			return text, err
		}
		next := c.nextPart()
		if next == 0 {
			return nil, io.EOF
		}
		// The writer may have finished this part since it was last read.
		if text, err := c.nextLineOfPart(); !errors.Is(err, io.EOF) {
			return text, err
		}
		c.close()
		c.at = Position{Part: next}
	}
}

func (c *cursor) nextLineOfPart() ([]byte, error) {
	if c.file == nil {
		file, err := disk.Open(c.pathOf(c.at.Part))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, io.EOF // pruned
		} else if err != nil {
			return nil, err
		}
		c.file, c.scanner = file, line.NewScanner(file, c.at.Offset, MaxRecord)
	}
	for {
		content, err := c.scanner.Next()
		// An editor's marks do not stop a reader. They do stop Verify.
		content = bytes.TrimSpace(text.Decode(content))
		if err != nil || len(content) > 0 {
			return content, err
		}
	}
}

// nextPart returns the first later part that has content, or 0.
func (c *cursor) nextPart() int {
	if c.path != "" {
		return 0
	}
	for _, part := range append([]int{c.at.Part + 1}, c.parts...) {
		if part > c.at.Part && disk.Size(c.pathOf(part)) > 0 {
			return part
		}
	}
	return 0
}

// remaining returns the bytes that are left to read.
func (c *cursor) remaining() (size int64) {
	for _, part := range c.parts {
		if part >= c.at.Part {
			size += disk.Size(c.pathOf(part))
		}
	}
	return max(0, size-c.at.Offset)
}

// cursors is a heap with the earliest time on top.
type cursors []*cursor

func (h cursors) Len() int      { return len(h) }
func (h cursors) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)   { *h = append(*h, c.(*cursor)) }

func (h cursors) Less(i, j int) bool {
	order := h[i].time.Compare(h[j].time)
	return order < 0 || order == 0 && h[i].sandbox < h[j].sandbox
}

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
