package trail

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"postern/audit"
	"postern/internal/fleet/store"
)

const (
	stateFile  = "state.json"
	faultyFile = "faulty"
)

// ErrNoTrail is the error for a store that no server has copied records to.
var ErrNoTrail = errors.New("the store has no audit trail: name the one that the servers' --store names")

// A Cache keeps a store's records on the local disk from one command to the next. It is no part of any proof.
type Cache struct {
	mirror
	isLoaded bool
	reported int
}

type cacheState struct {
	Trails map[string]*mirrored `json:"trails"`
	// Bytes is how much the files held. Fewer mean that some were deleted, or lost in a power cut.
	Bytes int64 `json:"bytes"`
}

// NewCache keeps its files in dir, an absolute path.
func NewCache(bucket store.Bucket, dir string) *Cache {
	return &Cache{mirror: mirror{bucket: bucket, dir: dir, trails: map[string]*mirrored{}}}
}

// RecordsIn returns the folder in which a cache in dir has every server's streams and policies.
func RecordsIn(dir string) string { return filepath.Join(dir, recordsFolder) }

// Update fetches what is new, and returns what it newly found missing or changed.
func (c *Cache) Update(ctx context.Context) ([]audit.Finding, error) {
	var err error
	if c.isLoaded {
		var versions map[string]string
		versions, err = listHeads(ctx, c.bucket, "")
		if err == nil {
			err = c.update(ctx, versions)
		}
	} else {
		err = c.firstUpdate(ctx)
	}
	found := c.faults[c.reported:]
	if len(found) > 0 {
		// The files may have holes now. The next command starts afresh, so it names the fault too, or finds it mended.
		err = errors.Join(err, os.WriteFile(filepath.Join(c.dir, faultyFile), nil, 0o600))
	}
	c.reported = len(c.faults)
	return found, err
}

func (c *Cache) firstUpdate(ctx context.Context) error {
	versions, err := c.list(ctx)
	if err != nil {
		return err
	}
	if err := c.load(ctx, versions); err != nil {
		return err
	}
	c.isLoaded = true
	if err := c.update(ctx, versions); err != nil {
		return err
	}
	if len(versions) == 0 {
		return ErrNoTrail
	}
	return c.save()
}

// load starts afresh unless the files are whole, and the store still has the end of each trail.
func (c *Cache) load(ctx context.Context, versions map[string]string) error {
	if _, err := os.Stat(filepath.Join(c.dir, faultyFile)); err == nil {
		return os.RemoveAll(c.dir)
	}
	content, err := os.ReadFile(filepath.Join(c.dir, stateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var state cacheState
	isSound := json.Unmarshal(content, &state) == nil && state.Trails != nil && c.size() >= state.Bytes
	for trail, t := range state.Trails {
		if !isSound || t == nil {
			return os.RemoveAll(c.dir)
		}
		if t.Settled != "" && t.Settled == versions[trail] {
			continue
		}
		last, err := readSegment(ctx, c.bucket, trail, t.Seq)
		if err != nil && !isFault(err) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		isSound = last.hash == t.Hash
	}
	if !isSound {
		return os.RemoveAll(c.dir)
	}
	c.trails = state.Trails
	return nil
}

func (c *Cache) size() (total int64) {
	_ = filepath.WalkDir(filepath.Join(c.dir, trailsFolder), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			total += sizeOf(path)
		}
		return nil // What cannot be read counts as lost.
	})
	return total
}

func (c *Cache) save() error {
	content, err := json.Marshal(cacheState{c.trails, c.size()})
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(c.dir, ".state-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(c.dir, stateFile))
}
