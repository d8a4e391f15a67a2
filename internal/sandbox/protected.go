//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"postern/audit"
	"postern/internal/machine"
	"postern/internal/text"
)

// The guest chooses all that a reading holds, so each size is bounded.
const (
	maxProtectedPaths = 32
	maxProtectedFiles = 10_000
	maxProtectedName  = 512
	maxProtectedBytes = 256 << 20
	maxListedChanges  = 100
	protectTimeout    = time.Minute
)

const comparedAtEnd = "compared_at_end"

// protection holds a served sandbox's protected paths, as they were when they were named.
type protection struct {
	mu sync.Mutex // is held while the guest is read, and guards what follows
	// trees is replaced and never changed, since a stored State shares it.
	trees   map[string]digestTree
	alerted []string
}

func (p *protection) current() map[string]digestTree {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.trees
}

// StartProtection takes over what a stored guest had protected, and adds the profile's paths.
func (s *Sandbox) StartProtection(ctx context.Context) error {
	inherited := s.Guest.inherited.Protected
	s.protected.trees = inherited
	for _, root := range slices.Sorted(maps.Keys(inherited)) {
		if err := s.log.Write(protectRecord(root, inherited[root])); err != nil {
			return err
		}
	}
	return s.ProtectPaths(ctx, s.options.Alarm.ProtectPaths)
}

func protectRecord(root string, tree digestTree) *audit.Record {
	return &audit.Record{Kind: audit.KindProtected, Event: "named", Path: root, Count: int64(len(tree))}
}

// ProtectPaths notes what the paths hold now. One that is protected already keeps its first reading.
func (s *Sandbox) ProtectPaths(ctx context.Context, roots []string) error {
	p := &s.protected
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, protectTimeout)
	defer cancel()
	for _, root := range roots {
		if _, isKnown := p.trees[root]; isKnown {
			continue
		}
		tree, err := s.readTree(ctx, root)
		if err != nil {
			return Refused{fmt.Errorf("cannot protect %s: %w", root, err)}
		}
		trees := map[string]digestTree{root: tree}
		maps.Copy(trees, p.trees)
		if len(trees) > maxProtectedPaths || countFiles(trees) > maxProtectedFiles {
			return Refused{fmt.Errorf("cannot protect %s: a sandbox has up to %d protected paths, with %d files in all", root, maxProtectedPaths, maxProtectedFiles)}
		}
		if err := s.log.writeIfRoom(protectRecord(root, tree)); err != nil {
			return err
		}
		p.trees = trees
	}
	return nil
}

func countFiles(trees map[string]digestTree) (count int) {
	for _, tree := range trees {
		count += len(tree)
	}
	return count
}

// CompareProtected records how each protected path differs now, or why that cannot be told.
func (s *Sandbox) CompareProtected(ctx context.Context) error { return s.compare(ctx, "compared") }

// CompareProtectedAtEnd comes between Stop and End. The guest has no network meanwhile.
func (s *Sandbox) CompareProtectedAtEnd() error {
	if len(s.protected.current()) == 0 {
		return nil
	}
	s.cut()
	return s.compare(context.Background(), comparedAtEnd)
}

func (s *Sandbox) compare(ctx context.Context, event string) error {
	p := &s.protected
	p.mu.Lock()
	defer p.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, protectTimeout)
	defer cancel()
	for _, root := range slices.Sorted(maps.Keys(p.trees)) {
		record, alert := s.comparePath(ctx, root, p.trees[root])
		record.Event = event
		isFirstChange := alert != "" && !slices.Contains(p.alerted, root)
		if isFirstChange {
			p.alerted = append(p.alerted, root)
			s.Gateway.Alert("protected_file", "", "", alert)
		}
		if err := s.writeComparison(record, isFirstChange || event == comparedAtEnd); err != nil {
			return err
		}
	}
	return nil
}

// writeComparison keeps a guest from hiding a change behind a full log: a record that is needed is then cut short.
func (s *Sandbox) writeComparison(record *audit.Record, isNeeded bool) error {
	err := s.log.writeIfRoom(record)
	if !errors.Is(err, ErrLogFull) {
		return err
	}
	if !isNeeded {
		return nil
	}
	record.Files = record.Files[:min(len(record.Files), 1)]
	return s.log.Write(record)
}

// comparePath also returns the text of an alert, if the path has changed.
func (s *Sandbox) comparePath(ctx context.Context, root string, before digestTree) (record *audit.Record, alert string) {
	record = &audit.Record{Kind: audit.KindProtected, Path: root}
	now, err := s.readTree(ctx, root)
	if errors.Is(err, errTreeTooLarge) {
		// It was within the limits when it was named.
		alert = "the task made the protected path " + root + " too large to compare"
	}
	if err != nil {
		record.Error = text.Shorten(s.Guest.credentials.Redact(err.Error()), maxProtectedName)
		return record, alert
	}
	changes := before.changesTo(now)
	record.Count = int64(len(changes))
	for _, file := range changes[:min(len(changes), maxListedChanges)] {
		file.Path = s.Guest.credentials.Redact(path.Join(root, file.Path))
		record.Files = append(record.Files, file)
	}
	if len(changes) > 0 {
		alert = fmt.Sprintf("the task %s the protected file %s", record.Files[0].Change, record.Files[0].Path)
	}
	return record, alert
}

// readTree takes a path that does not exist as empty.
func (s *Sandbox) readTree(ctx context.Context, root string) (tree digestTree, err error) {
	if s.held.Load() {
		return nil, ErrHeld
	}
	open := func(ctx context.Context) (io.ReadCloser, error) {
		return s.Guest.Machine().CopyPathOut(ctx, machine.Place{Path: root})
	}
	err = withTar(ctx, open, func(packed io.Reader) (err error) {
		tree, err = digestTar(packed)
		return err
	})
	if err != nil && len(tree) == 0 && strings.HasSuffix(err.Error(), syscall.ENOENT.Error()) {
		return digestTree{}, nil
	}
	return tree, err
}
