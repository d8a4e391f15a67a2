//go:build linux

package machine

import (
	"bytes"
	"strings"
	"sync"

	"postern/internal/text"
)

const (
	consoleBytes = 8 << 10
	consoleLines = 12
)

// A kernel's last line. Firecracker keeps running after these.
var haltLines = []string{"reboot: Power down", "reboot: System halted", "reboot: Power off not available"}

// console keeps the end of what the keeper, the VMM and the guest's kernel print.
type console struct {
	halted func()

	mu   sync.Mutex // guards tail
	tail []byte
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	const overlap = 64 // longer than any of haltLines
	fresh := max(len(c.tail)-overlap, 0)
	c.tail = append(c.tail, p...)
	for _, line := range haltLines {
		if bytes.Contains(c.tail[fresh:], []byte(line)) {
			c.halted()
		}
	}
	if len(c.tail) > 2*consoleBytes {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-consoleBytes:]...)
	}
	return len(p), nil
}

// lastLines returns indented lines, safe for a terminal, to follow an error.
func (c *console) lastLines() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	lines := strings.FieldsFunc(string(c.tail), func(r rune) bool { return r == '\r' || r == '\n' })
	var out strings.Builder
	for _, line := range lines[max(len(lines)-consoleLines, 0):] {
		out.WriteString("\n  " + text.Line(line))
	}
	return out.String()
}
