// Package notice prints Postern's own lines, some of which quote a guest.
package notice

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"postern/internal/text"
)

const (
	burst     = 100
	perSecond = 10
	backlog   = 256
	// maxLine bounds what the backlog holds, since a line may quote a guest.
	maxLine = 16 << 10
)

// A Printer never makes its caller wait, and a flood of lines does not drown a terminal.
type Printer struct {
	// Raw says that the terminal needs a carriage return with each line feed.
	Raw atomic.Bool

	limiter *rate.Limiter
	skipped atomic.Int64
	done    chan struct{}

	mu    sync.Mutex // guards lines against Close
	lines chan string
}

// New returns a printer that must be closed.
func New(out io.Writer) *Printer {
	lines := make(chan string, backlog)
	p := &Printer{limiter: rate.NewLimiter(perSecond, burst), lines: lines, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		for line := range lines {
			p.reportSkipped(out)
			p.write(out, text.Line(line))
		}
		p.reportSkipped(out)
	}()
	return p
}

func (p *Printer) reportSkipped(out io.Writer) {
	if n := p.skipped.Swap(0); n > 0 {
		p.write(out, fmt.Sprintf("%d more lines are not shown: the audit log has their records", n))
	}
}

func (p *Printer) write(out io.Writer, line string) {
	if p.Raw.Load() {
		line += "\r"
	}
	fmt.Fprintf(out, "postern: %s\n", line)
}

// Print prints a line that a guest can cause at any rate.
func (p *Printer) Print(line string) {
	isAllowed := p.limiter.Allow()
	if isAllowed {
		p.Always(line)
	} else {
		p.skipped.Add(1)
	}
}

// Always prints a line that is not held to the rate.
func (p *Printer) Always(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case p.lines <- text.Shorten(line, maxLine):
	default:
		p.skipped.Add(1)
	}
}

// Close returns when all is printed.
func (p *Printer) Close() {
	p.mu.Lock()
	if p.lines != nil {
		close(p.lines)
	}
	p.lines = nil
	p.mu.Unlock()
	<-p.done
}
