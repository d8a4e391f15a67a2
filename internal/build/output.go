//go:build linux

package build

import (
	"bytes"
	"strings"
	"sync"

	"postern/internal/text"
)

const maxLine = 4096

// A lineWriter passes on a guest's output as lines of plain text.
type lineWriter struct {
	mu      sync.Mutex // guards what follows
	log     func(string)
	pending []byte
}

func newLineWriter(log func(string)) *lineWriter { return &lineWriter{log: log} }

func (w *lineWriter) Write(output []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for line := range bytes.Lines(output) {
		w.pending = append(w.pending, line[:min(len(line), maxLine-len(w.pending))]...)
		if bytes.HasSuffix(line, []byte("\n")) {
			w.flush()
		}
	}
	return len(output), nil
}

// flush keeps the last state of a line that was drawn again and again.
func (w *lineWriter) flush() {
	line := strings.TrimRight(string(w.pending), "\r\n")
	line = line[strings.LastIndexByte(line, '\r')+1:]
	w.pending = w.pending[:0]
	if line != "" && w.log != nil {
		w.log("  " + text.Line(strings.ReplaceAll(line, "\t", " ")))
	}
}

// Close drops all later output.
func (w *lineWriter) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
	w.log = nil
}
