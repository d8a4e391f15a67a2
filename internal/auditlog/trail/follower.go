package trail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"postern/audit"
	"postern/internal/fleet/store"
)

const (
	// followedAtOnce trails are read side by side. Each gives way after about turnBytes, so that none waits for another's backlog.
	followedAtOnce = 8
	turnBytes      = 1 << 20
	turnSegments   = 32
	// longSilence is long enough for a server to restart.
	longSilence = 2 * silence
)

// A Follower reads a store's records as they arrive, and checks each segment, chain and signature. It keeps no
// record and writes no file. Its functions are called for several trails at once.
type Follower struct {
	Bucket store.Bucket
	// Since leaves out what had been copied before that time.
	Since time.Time
	// Trusts says whether to read a server's trail.
	Trusts func(Signer) bool
	// Record gets each record, which is overwritten after the call.
	Record func(*audit.Record)
	// Fault gets what is missing or changed in a trail.
	Fault func(trail string, finding audit.Finding)
	// Silent gets a trail whose server has stopped writing, without a drain.
	Silent func(trail string, last time.Time)

	trails map[string]*followed
	// reachable is since when the store has answered, or zero.
	reachable time.Time
}

type followed struct {
	name string
	// version is that of the last head that was read to its end, and changed when the server was last heard of.
	version string
	changed time.Time
	head    head
	last    mark
	monitor *audit.Monitor
	// turnBytes counts what has been read in this turn.
	turnBytes int
}

// Poll reads some of what is new, and reports whether more is waiting. After an error it can be called again.
func (f *Follower) Poll(ctx context.Context) (isBehind bool, err error) {
	defer func() {
		if err != nil {
			f.reachable = time.Time{}
		}
	}()
	versions, err := listHeads(ctx, f.Bucket, "")
	if err != nil {
		return false, err
	}
	if f.reachable.IsZero() {
		f.reachable = time.Now()
	}
	if f.trails == nil {
		f.trails = map[string]*followed{}
	}
	for name, t := range f.trails {
		if _, isListed := versions[name]; !isListed && t.version != "" {
			t.version = ""
			f.Fault(name, faultIn(headFolder+name, "it is missing: the trail of the server %s was removed", serverOf(name)).Finding)
		}
	}
	var group errgroup.Group
	var hasMore atomic.Bool
	group.SetLimit(followedAtOnce)
	for name, version := range versions {
		if f.trails[name] == nil {
			f.trails[name] = &followed{name: name}
		}
		t := f.trails[name]
		if t.version == version && !f.hasFallenSilent(t) {
			continue
		}
		group.Go(func() error {
			isDone, err := f.advance(ctx, t, version)
			hasMore.CompareAndSwap(false, !isDone)
			return err
		})
	}
	err = group.Wait()
	return hasMore.Load(), err
}

func (f *Follower) hasFallenSilent(t *followed) bool {
	return !t.changed.IsZero() && time.Since(t.changed) > longSilence && time.Since(f.reachable) > longSilence
}

func (f *Follower) advance(ctx context.Context, t *followed, version string) (isDone bool, err error) {
	if t.version == version {
		// A server that was killed may have written a segment that its head does not count.
		if err := f.readNext(ctx, t); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		t.changed, t.monitor = time.Time{}, nil
		f.Silent(t.name, t.head.Time)
		return true, nil
	}
	err = f.takeHead(ctx, t)
	if found, ok := errors.AsType[fault](err); ok {
		t.version = version
		f.Fault(t.name, found.Finding)
		return true, nil
	} else if err != nil {
		return false, err
	}
	t.turnBytes = 0
	for n := 0; t.last.Seq < t.head.Seq; n++ {
		if n == turnSegments || t.turnBytes >= turnBytes {
			return false, nil
		}
		err := f.readNext(ctx, t)
		if errors.Is(err, fs.ErrNotExist) {
			f.skip(t, faultIn(segmentName(t.name, t.last.Seq+1), "it is missing"))
		} else if err != nil {
			return false, err
		}
	}
	if t.last.Seq == t.head.Seq && t.last.Hash != "" && t.last.Hash != t.head.Hash {
		f.Fault(t.name, faultIn(segmentName(t.name, t.last.Seq), "it is not the segment that its head names: the trail was written anew").Finding)
	}
	t.version, t.changed = version, time.Now()
	if t.head.Stopped || t.head.Time.Before(f.Since) {
		t.changed, t.monitor = time.Time{}, nil
	}
	return true, nil
}

func (f *Follower) takeHead(ctx context.Context, t *followed) error {
	h, err := readHead(ctx, f.Bucket, t.name)
	h.line, h.progress = nil, nil // They grow with the server's sandboxes, and a trail is remembered for good.
	switch {
	case err != nil:
		return err
	case t.head.Key != "" && h.Key != t.head.Key:
		return faultIn(headFolder+t.name, "another key signed it than the rest of its trail")
	case t.head.Key == "" && !f.Trusts(h.Signer):
		return faultIn(headFolder+t.name, "it is signed by key %s, which no trusted key vouches for, so its records are not read", h.Key)
	case t.head.Key == "":
		t.last.Seq, err = f.countBefore(ctx, h)
		if err != nil {
			return err
		}
	case h.Seq < t.last.Seq:
		// A write that was thought lost can put an older head back, but takes no segment away.
		if _, err := readSegment(ctx, f.Bucket, t.name, t.last.Seq); errors.Is(err, fs.ErrNotExist) {
			missing := segmentName(t.name, t.last.Seq)
			t.head, t.last, t.monitor = h, h.mark(), nil
			return faultIn(missing, "it is missing, though it was read before: the trail was rolled back")
		}
	}
	t.head = h
	return nil
}

// countBefore finds how many segments are older than Since.
func (f *Follower) countBefore(ctx context.Context, h head) (uint64, error) {
	if h.Time.Before(f.Since) {
		return h.Seq, nil
	}
	older, newer := uint64(0), h.Seq+1
	for older+1 < newer {
		middle := older + (newer-older)/2
		s, err := readSegment(ctx, f.Bucket, h.Trail, middle)
		switch {
		case err == nil && s.Time.Before(f.Since):
			older = middle
		case err == nil || isFault(err) || errors.Is(err, fs.ErrNotExist):
			newer = middle
		default:
			return 0, err
		}
	}
	return older, nil
}

// skip takes up the chains again after a segment that is of no use.
func (f *Follower) skip(t *followed, found fault) {
	f.Fault(t.name, found.Finding)
	t.last, t.monitor = mark{Seq: t.last.Seq + 1}, nil
}

func (f *Follower) readNext(ctx context.Context, t *followed) error {
	s, err := readSegment(ctx, f.Bucket, t.name, t.last.Seq+1)
	if err == nil {
		err = s.checkFollows(t.last.Hash, t.head.Key)
	}
	if err == nil {
		err = s.eachPiece(func(p piece, content []byte) error {
			f.readPiece(t, p, content)
			return nil
		})
	}
	if found, ok := errors.AsType[fault](err); ok {
		f.skip(t, found)
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", t.name, err)
	}
	t.last = mark{t.name, s.Seq, s.hash}
	return nil
}

func (f *Follower) readPiece(t *followed, p piece, content []byte) {
	t.turnBytes += len(content)
	if p.File != ledgerFile && !isStreamFile(p.File) {
		return
	}
	if t.monitor == nil {
		t.monitor = audit.NewMonitor(t.head.PublicKey())
	}
	offset := p.Offset
	for line := range bytes.Lines(content) {
		r, finding := t.monitor.Add(p.File, offset, bytes.TrimSuffix(line, []byte("\n")))
		offset += int64(len(line))
		if finding != nil {
			finding.File = t.name + "/" + finding.File
			f.Fault(t.name, *finding)
		}
		if r != nil {
			f.Record(r)
		}
	}
}
