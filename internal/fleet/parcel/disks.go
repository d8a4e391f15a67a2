//go:build linux

package parcel

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"
	"time"

	"postern/internal/stored"
)

// unusedDisk is how long a server keeps a shared disk after it last sent or received it.
const unusedDisk = 6 * time.Hour

// A diskCache has the shared files that this server need not fetch again. It is empty after each start.
type diskCache struct {
	dir string
	// inImages finds the files of the profiles' own images. It reads them only if a parcel arrives.
	inImages func() map[stored.Digest]string

	mu   sync.Mutex // guards what follows
	kept map[stored.Digest]cachedDisk
	// damaged are not taken from the images again.
	damaged map[stored.Digest]bool
}

type cachedDisk struct {
	path string
	used time.Time
}

func newDiskCache(dir string, images []string) *diskCache {
	_ = stored.Remove(dir) // What is left only takes room.
	inImages := sync.OnceValue(func() map[stored.Digest]string {
		paths := map[stored.Digest]string{}
		for _, image := range images {
			contents, _ := stored.Contents(image) // Then its files are fetched.
			for name, digest := range contents {
				paths[digest] = filepath.Join(image, name)
			}
		}
		return paths
	})
	return &diskCache{dir: dir, inImages: inImages, kept: map[stored.Digest]cachedDisk{}, damaged: map[stored.Digest]bool{}}
}

// use returns "" unless the file is kept.
func (c *diskCache) use(digest stored.Digest) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	disk, found := c.kept[digest]
	if found {
		c.kept[digest] = cachedDisk{disk.path, time.Now()}
	}
	return disk.path
}

// add passes over a file that it cannot keep. Callers take turns for each digest.
func (c *diskCache) add(digest stored.Digest, source string) {
	path := filepath.Join(c.dir, rand.Text())
	if c.use(digest) != "" || os.MkdirAll(c.dir, 0o700) != nil || stored.Share(path, source) != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept[digest] = cachedDisk{path, time.Now()}
}

// copyTo reports whether it has made the file target.
func (c *diskCache) copyTo(digest stored.Digest, target string) bool {
	if path := c.use(digest); path != "" {
		return stored.Share(target, path) == nil
	}
	c.mu.Lock()
	isDamaged := c.damaged[digest]
	c.mu.Unlock()
	path := c.inImages()[digest]
	return path != "" && !isDamaged && stored.Share(target, path) == nil
}

// drop is for a file that did not have its digest.
func (c *diskCache) drop(digest stored.Digest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.damaged[digest] = true
	_ = stored.Remove(c.kept[digest].path) // The next start clears what is left.
	delete(c.kept, digest)
}

func (c *diskCache) evict(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for digest, disk := range c.kept {
		if now.Sub(disk.used) > unusedDisk {
			_ = stored.Remove(disk.path) // The next start clears what is left.
			delete(c.kept, digest)
		}
	}
}
