package trail

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"postern/audit"
	"postern/internal/fleet/store"
)

// A mirror has each trail as an audit folder below trailsFolder, and links to all their streams and policies in recordsFolder.
const (
	trailsFolder  = "trails"
	recordsFolder = "records"
)

// A mirror is a local copy of a store's trails. Writing a piece twice does no harm, so processes can share one.
type mirror struct {
	bucket store.Bucket
	dir    string
	trails map[string]*mirrored
	// isStrict stops each trail at its first fault. Otherwise what follows is still written, around a hole.
	isStrict bool
	// onSegment, if set, sees each sound segment.
	onSegment func(segment)
	faults    []audit.Finding
	// hasRepeats says that some stream is in two trails.
	hasRepeats bool
}

// mirrored is how far one trail has been read. A Cache stores the exported fields.
type mirrored struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
	// Settled is the version of a head whose server was gone, so that nothing is new while it stands.
	Settled string `json:"settled"`

	head     head
	signer   Signer
	wasAlive bool
	isFaulty bool
}

func (m *mirror) folderOf(trail string) string { return filepath.Join(m.dir, trailsFolder, trail) }

// list maps each trail that has a head or a segment to the version of its head.
func (m *mirror) list(ctx context.Context) (map[string]string, error) {
	versions, err := listHeads(ctx, m.bucket, "")
	if err != nil {
		return nil, err
	}
	servers, err := m.bucket.Folders(ctx, segmentFolder)
	if err != nil {
		return nil, err
	}
	for _, server := range servers {
		folders, err := m.bucket.Folders(ctx, server)
		if err != nil {
			return nil, err
		}
		for _, folder := range folders {
			trail := strings.TrimSuffix(strings.TrimPrefix(folder, segmentFolder), "/")
			if _, hasHead := versions[trail]; !hasHead && isName(trail) {
				versions[trail] = ""
			}
		}
	}
	return versions, nil
}

func (m *mirror) update(ctx context.Context, versions map[string]string) error {
	if err := os.MkdirAll(filepath.Join(m.dir, recordsFolder, "policies"), 0o700); err != nil {
		return err
	}
	for _, trail := range slices.Sorted(maps.Keys(versions)) {
		t := m.trails[trail]
		if t == nil {
			t = &mirrored{Hash: firstPrev}
			m.trails[trail] = t
		}
		if t.Settled != "" && t.Settled == versions[trail] {
			continue
		}
		if err := m.updateTrail(ctx, trail, t); err != nil {
			return err
		}
		if !t.wasAlive {
			t.Settled = versions[trail]
		}
	}
	return nil
}

// note keeps a fault, and returns any other error. A newer format leaves a proof open.
func (m *mirror) note(t *mirrored, err error) error {
	f, ok := errors.AsType[fault](err)
	if !ok || f.isNewer && m.isStrict {
		return err
	}
	t.isFaulty = true
	if !slices.Contains(m.faults, f.Finding) {
		m.faults = append(m.faults, f.Finding)
	}
	return nil
}

func (m *mirror) updateTrail(ctx context.Context, trail string, t *mirrored) error {
	h, err := readHead(ctx, m.bucket, trail)
	if err == nil {
		t.head, t.signer, t.wasAlive = h, h.Signer, h.isAlive()
	} else if !errors.Is(err, fs.ErrNotExist) && m.note(t, err) != nil {
		return err
	}
	objects, err := m.bucket.List(ctx, segmentFolder+trail+"/", segmentName(trail, t.Seq))
	if err != nil {
		return err
	}
	var seqs []uint64
	for _, object := range objects {
		if seq, err := strconv.ParseUint(path.Base(object.Name), 10, 64); err == nil && object.Name == segmentName(trail, seq) {
			seqs = append(seqs, seq)
		}
	}
	for s, err := range readSegments(ctx, m.bucket, trail, seqs) {
		if s.Seq != t.Seq+1 {
			_ = m.note(t, asMissing(fs.ErrNotExist, trail, t.Seq+1)) // It is a fault.
			t.Hash = ""
		}
		if t.isFaulty && m.isStrict {
			return nil
		}
		if err == nil {
			err = m.apply(t, s)
		}
		if err := m.note(t, err); err != nil {
			return err
		}
		t.Seq, t.Hash = s.Seq, s.hash
	}
	if t.Seq < t.head.Seq {
		return m.note(t, asMissing(fs.ErrNotExist, trail, t.Seq+1))
	}
	return nil
}

func (m *mirror) apply(t *mirrored, s segment) error {
	if t.signer.Key == "" {
		t.signer = s.Signer
	}
	if err := s.checkFollows(t.Hash, t.signer.Key); err != nil {
		return err
	}
	folder := m.folderOf(s.Trail)
	err := s.eachPiece(func(p piece, content []byte) error {
		if t.isFaulty {
			if err := endHole(filepath.Join(folder, p.File), p.Offset); err != nil {
				return err
			}
		}
		if err := s.writePiece(folder, p, content); err != nil {
			return err
		}
		return m.link(s.Trail, p)
	})
	if err == nil && m.onSegment != nil {
		m.onSegment(s)
	}
	return err
}

func openToWrite(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// endHole makes what a stream lacks before offset one line, which readers skip as damaged.
func endHole(path string, offset int64) error {
	if sizeOf(path) >= offset {
		return nil
	}
	file, err := openToWrite(path)
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte("\n"), offset-1)
	return errors.Join(err, file.Close())
}

// writePiece lets a piece repeat bytes, but neither change any nor leave any out.
func (s segment) writePiece(folder string, p piece, content []byte) error {
	file, err := openToWrite(filepath.Join(folder, p.File))
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size < p.Offset {
		return faultIn(s.name(), "its piece of %s starts at byte %d, but the pieces before it end at %d", p.File, p.Offset, size)
	}
	present := make([]byte, min(size-p.Offset, int64(len(content))))
	if _, err := file.ReadAt(present, p.Offset); err != nil {
		return err
	}
	if !bytes.HasPrefix(content, present) {
		return faultIn(s.name(), "it changes bytes of %s that an earlier segment has", p.File)
	}
	_, err = file.WriteAt(content[len(present):], p.Offset+int64(len(present)))
	return errors.Join(err, file.Close())
}
