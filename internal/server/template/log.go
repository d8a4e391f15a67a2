//go:build linux

package template

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// maxLogBytes counts each line as its text and lineBytes more. Past it, only the last lines are kept.
	maxLogBytes = 2 << 20
	lineBytes   = 64
	lastLines   = 50

	logFile = "log.json"
)

// An Entry is a line of a build's log, as E2B's SDKs read it.
type Entry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}

// A buildLog only ever grows at its end, since callers read it by offset.
type buildLog struct {
	mu      sync.Mutex // guards what follows
	entries []Entry
	size    int
	last    []Entry
}

func (l *buildLog) info(line string) { l.add("info", line) }

func (l *buildLog) add(level, line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := Entry{time.Now().UTC(), level, line}
	if l.size > maxLogBytes {
		l.last = append(l.last[max(len(l.last)-lastLines+1, 0):], entry)
		return
	}
	l.size += len(line) + lineBytes
	l.entries = append(l.entries, entry)
	if l.size > maxLogBytes {
		l.entries = append(l.entries, Entry{entry.Timestamp, "warn", "the log is full: its last lines follow when the build ends"})
	}
}

func (l *buildLog) read() []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[:len(l.entries):len(l.entries)]
}

func (l *buildLog) store(dir string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries, l.last = append(l.entries, l.last...), nil
	content, err := json.Marshal(l.entries)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, logFile), content, 0o600)
}

// Progress returns a build and its log so far.
func (c *Catalog) Progress(nameOrID, id string) (Build, []Entry, error) {
	c.mu.Lock()
	t, err := c.find(nameOrID)
	running := c.running[id]
	c.mu.Unlock()
	b := t.Build(id)
	switch {
	case err != nil || b == nil:
		return Build{}, nil, notFound("build", id)
	case running != nil:
		return *b, running.log.read(), nil
	}
	var entries []Entry
	content, _ := os.ReadFile(filepath.Join(string(c.folder(b.ID)), logFile)) // One that never ran has none.
	_ = json.Unmarshal(content, &entries)
	return *b, entries, nil
}
