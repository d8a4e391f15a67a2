package trail

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"postern/audit"
	"postern/internal/fleet/store"
)

// startGrace is how soon a server's trail follows its object in store.ServerFolder.
const startGrace = 3 * time.Second

func (e *Evidence) checkOwnHeads(ctx context.Context, report *audit.Report) error {
	for _, trail := range slices.Sorted(maps.Keys(e.trails)) {
		t := e.trails[trail]
		if t.isFaulty {
			continue
		}
		if t.head.Seq > 0 {
			if _, err := e.checkMark(ctx, report, t.head.mark(), "its head names"); err != nil {
				return err
			}
			continue
		}
		// The first head follows the first segment, and may have come meanwhile.
		_, err := readHead(ctx, e.bucket, trail)
		switch {
		case errors.Is(err, fs.ErrNotExist) && t.Seq > 1:
			alter(report, faultIn(headFolder+trail, "it is missing, so the trail's end may be too"))
		case errors.Is(err, fs.ErrNotExist):
			report.Unfinished = append(report.Unfinished, audit.Finding{File: headFolder + trail, Message: "it is missing, as after a crash at the start"})
		case err != nil:
			return err
		}
	}
	return nil
}

// checkMark reports a segment that the store does not have as it is named, unless its trail has a fault already.
func (e *Evidence) checkMark(ctx context.Context, report *audit.Report, m mark, namedBy string) (isSound bool, err error) {
	t, hashes := e.trails[m.Trail], e.hashes[m.Trail]
	if !isName(m.Trail) || m.Seq == 0 || t != nil && t.isFaulty {
		return true, nil
	}
	var hash []byte
	if m.Seq <= uint64(len(hashes)) {
		hash = hashes[m.Seq-1][:]
	} else {
		// It may have been written since its trail was read.
		s, err := readSegment(ctx, e.bucket, m.Trail, m.Seq)
		if err != nil && !isFault(err) && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		hash = unhex(s.hash)
	}
	switch {
	case len(hash) > 0 && bytes.Equal(hash, unhex(m.Hash)):
		return true, nil
	case len(hash) > 0:
		alter(report, faultIn(segmentName(m.Trail, m.Seq), "it is not the segment that %s: the trail was written anew", namedBy))
	case t == nil:
		alter(report, faultIn(segmentFolder+m.Trail, "this trail of the server %s is missing, though %s it", serverOf(m.Trail), namedBy))
	default:
		alter(report, faultIn(segmentName(m.Trail, m.Seq), "it is missing, though %s it: the trail was rolled back", namedBy))
	}
	return false, nil
}

// checkSeen gives each trail one finding at most.
func (e *Evidence) checkSeen(ctx context.Context, report *audit.Report) error {
	isReported := map[string]bool{}
	for _, m := range slices.SortedFunc(maps.Keys(e.seen), func(a, b mark) int { return cmp.Or(cmp.Compare(a.Trail, b.Trail), cmp.Compare(a.Seq, b.Seq)) }) {
		if isReported[m.Trail] {
			continue
		}
		isSound, err := e.checkMark(ctx, report, m, "the server "+e.seen[m]+" saw")
		if err != nil {
			return err
		}
		isReported[m.Trail] = !isSound
	}
	return nil
}

// checkServers finds one that has left no trail, also where no other server saw it.
func (e *Evidence) checkServers(ctx context.Context, report *audit.Report) error {
	servers, err := e.bucket.List(ctx, store.ServerFolder, "")
	if err != nil {
		return fmt.Errorf("the fleet's servers cannot be listed under %s: %w", store.ServerFolder, err)
	}
	hasTrail := map[string]bool{}
	for trail, t := range e.trails {
		// A store on a file system lists an emptied folder too.
		if t.Seq > 0 || t.isFaulty {
			hasTrail[serverOf(trail)] = true
		}
	}
	deadline := time.Now().Add(startGrace)
	for _, object := range servers {
		server := path.Base(object.Name)
		if hasTrail[server] {
			continue
		}
		if time.Since(object.Modified) < silence {
			sleep(ctx, time.Until(deadline))
		}
		trails, err := listHeads(ctx, e.bucket, server)
		if err != nil {
			return err
		}
		if len(trails) == 0 {
			alter(report, faultIn(object.Name, "the server %s is missing: it has joined the fleet, but the store has no trail of it", server))
		}
	}
	return nil
}

func (e *Evidence) checkKeptHead(ctx context.Context, report *audit.Report, line []byte) error {
	var kept stamp
	if err := json.Unmarshal(line, &kept); err != nil {
		return errors.New("the head is damaged: keep what `postern audit head` prints, byte for byte")
	}
	if kept.Kind == kindHead {
		h, err := parseSigned[head]("the head", line, kindHead, kept.Trail)
		if err == nil {
			_, err = e.checkMark(ctx, report, h.mark(), "the given head names")
		}
		return err
	}
	for trail := range e.trails {
		if isFound, err := hasLine(filepath.Join(e.folderOf(trail), ledgerFile), line); isFound || err != nil {
			return err
		}
	}
	alter(report, fault{Finding: audit.Finding{File: ledgerFile, Record: kept.Seq, Message: "the head is in no server's ledger: a trail is missing or was rolled back, or this is another store"}})
	return nil
}

func hasLine(path string, line []byte) (bool, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		if bytes.Equal(lines.Bytes(), line) {
			return true, nil
		}
	}
	return false, lines.Err()
}

// Heads returns the signed head of each trail. Kept elsewhere, they show later whether the store was rolled back.
func Heads(ctx context.Context, bucket store.Bucket) (lines [][]byte, err error) {
	versions, err := listHeads(ctx, bucket, "")
	if err == nil && len(versions) == 0 {
		return nil, ErrNoTrail
	} else if err != nil {
		return nil, err
	}
	for _, trail := range slices.Sorted(maps.Keys(versions)) {
		h, err := readHead(ctx, bucket, trail)
		if err != nil {
			return nil, err
		}
		lines = append(lines, h.line)
	}
	return lines, nil
}
