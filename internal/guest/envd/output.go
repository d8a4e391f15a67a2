//go:build linux

package envd

import (
	"slices"
	"sync"

	"postern/internal/server/e2b"
)

const (
	// maxBacklog bounds the output that waits for a caller to attach again. The oldest goes first.
	maxBacklog = 1 << 20
	// chunkOverhead counts for each write, so that many small ones are bounded too.
	chunkOverhead = 128
)

// A feed hands a process's output to those who watch. What none of them took waits for the next one.
// Nothing is sent again, because callers such as Harbor join what they get to what they had.
type feed struct {
	mu       sync.Mutex // guards the rest
	watchers []*watcher
	backlog  []*e2b.Output
	size     int // of the backlog
}

type watcher struct {
	// missed comes before anything from output.
	missed []*e2b.Output
	output chan *e2b.Output
	gone   chan struct{}
}

func (f *feed) watch() *watcher {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := &watcher{f.backlog, make(chan *e2b.Output), make(chan struct{})}
	f.watchers = append(f.watchers, w)
	f.backlog, f.size = nil, 0
	return w
}

func (f *feed) leave(w *watcher) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watchers = slices.DeleteFunc(f.watchers, func(other *watcher) bool { return other == w })
	close(w.gone)
}

// send waits for each watcher, so a slow one slows the process.
func (f *feed) send(output *e2b.Output) {
	for taken := false; !taken; {
		watchers := f.watchersOrKeep(output)
		taken = len(watchers) == 0
		for _, w := range watchers {
			select {
			case w.output <- output:
				taken = true
			case <-w.gone:
			}
		}
	}
}

// watchersOrKeep adds output to the backlog if there are no watchers to return.
func (f *feed) watchersOrKeep(output *e2b.Output) []*watcher {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.watchers) > 0 {
		return slices.Clone(f.watchers)
	}
	f.backlog = append(f.backlog, output)
	f.size += cost(output)
	for f.size > maxBacklog {
		f.size -= cost(f.backlog[0])
		f.backlog[0] = nil
		f.backlog = f.backlog[1:]
	}
	return nil
}

func (f *feed) backlogSize() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.size
}

func cost(output *e2b.Output) int {
	return chunkOverhead + len(output.Stdout) + len(output.Stderr) + len(output.PTY)
}
