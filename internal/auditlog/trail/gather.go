package trail

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"postern/internal/fleet"
)

// ErrDamaged is wrapped if the store lacks some of a sandbox's records, or has ones that no server of the fleet signed.
var ErrDamaged = errors.New("the sandbox's log is damaged in the store")

// Elsewhere maps the other trails that may have streams of a sandbox to the first page of their index that can list one.
type Elsewhere map[string]int

// Locate finds the trails that the sandbox id has come to. With withHome it adds those of the server that made it.
func (c *Copier) Locate(ctx context.Context, id string, withHome bool) (Elsewhere, error) {
	bucket, found := c.config.Bucket, Elsewhere{}
	visits, err := bucket.List(ctx, visitFolder+id+"/", "")
	if err != nil {
		return nil, err
	}
	for _, visit := range visits {
		content, err := read(ctx, bucket, visit.Name)
		if err != nil {
			return nil, err
		}
		if trail := strings.TrimPrefix(visit.Name, visitFolder+id+"/"); isName(trail) {
			found[trail], _ = strconv.Atoi(string(content)) // Then the whole index is read.
		}
	}
	if withHome {
		trails, err := listHeads(ctx, bucket, fleet.HomeOf(id))
		if err != nil {
			return nil, err
		}
		for trail := range trails {
			found[trail] = 0
		}
	}
	delete(found, c.ownTrail())
	return found, nil
}

// Gather writes the sandbox's streams below dir, and returns a folder for each trail that had any.
func (c *Copier) Gather(ctx context.Context, id string, trails Elsewhere, dir string) (folders []string, err error) {
	for trail, firstPage := range trails {
		folder := filepath.Join(dir, trail)
		isFound, err := c.gatherFrom(ctx, id, trail, max(firstPage, 0), folder)
		if isFault(err) {
			return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
		} else if err != nil {
			return nil, err
		}
		if isFound {
			folders = append(folders, folder)
		}
	}
	slices.Sort(folders)
	return folders, nil
}

// IsStreamOf reports whether a stream is one of a sandbox's runs or reports.
func IsStreamOf(stream, id string) bool { return stream == id || strings.HasPrefix(stream, id+"_") }

func (c *Copier) gatherFrom(ctx context.Context, id, trail string, firstPage int, folder string) (isFound bool, err error) {
	h, err := readHead(ctx, c.config.Bucket, trail)
	if errors.Is(err, fs.ErrNotExist) {
		return false, faultIn(headFolder+trail, "it is missing")
	} else if err != nil {
		return false, err
	}
	if !c.signer.isPeer(h.Signer) {
		return false, faultIn(headFolder+trail, "the fleet's key does not vouch for its signer")
	}
	seqs, err := c.segmentsOf(ctx, id, h, firstPage)
	if err != nil || len(seqs) == 0 {
		return false, err
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return false, err
	}
	for s, err := range readSegments(ctx, c.config.Bucket, trail, seqs) {
		if err == nil {
			err = s.checkFollows("", h.Key)
		}
		if err == nil {
			err = s.eachPiece(func(p piece, content []byte) error {
				if !isStreamFile(p.File) || !IsStreamOf(streamOf(p.File), id) {
					return nil
				}
				return s.writePiece(folder, p, content)
			})
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

// segmentsOf reads the index from its end, and stops at the page where the sandbox began.
func (c *Copier) segmentsOf(ctx context.Context, id string, h head, firstPage int) (seqs []uint64, err error) {
	p, err := h.readProgress()
	if err != nil {
		return nil, err
	}
	var spans [][2]uint64
	take := func(stream string, at place) {
		if IsStreamOf(stream, id) {
			spans = append(spans, at.Spans...)
		}
		if stream == id {
			firstPage = max(firstPage, at.Page)
		}
	}
	for stream, open := range p.Open {
		take(stream, open.place)
	}
	for page := p.Page; page >= firstPage; page-- {
		content, err := read(ctx, c.config.Bucket, pageName(h.Trail, page))
		if errors.Is(err, fs.ErrNotExist) && page < p.Page {
			return nil, faultIn(pageName(h.Trail, page), "it is missing")
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range bytes.Lines(content) {
			var entry indexEntry
			if bytes.Contains(line, []byte(id)) && json.Unmarshal(line, &entry) == nil {
				take(entry.Stream, entry.place)
			}
		}
	}
	// The index can be ahead of the head that was read before it.
	return segmentsIn(spans, h.Seq), nil
}

// segmentsIn takes no longer for spans that overlap, since nobody signs the index.
func segmentsIn(spans [][2]uint64, last uint64) (seqs []uint64) {
	slices.SortFunc(spans, func(a, b [2]uint64) int { return cmp.Compare(a[0], b[0]) })
	next := uint64(1)
	for _, span := range spans {
		for next = max(next, span[0]); next <= min(span[1], last); next++ {
			seqs = append(seqs, next)
		}
	}
	return seqs
}
