//go:build linux

// Package parcel moves a stored guest or a template between a server's disk and the fleet's store.
package parcel

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/locker"
	"golang.org/x/sync/semaphore"

	"postern/internal/fleet/store"
	"postern/internal/stored"
)

const (
	// blobFolder has files that belong to one parcel, and diskFolder those that many share.
	blobFolder = "blobs/"
	diskFolder = "disks/"

	// transfers is how many files a server sends or receives at once. Each holds about 25 MiB.
	transfers = 4
	// An object that nothing names is swept after abandoned. A sender writes a shared one again before that could happen.
	abandoned = 48 * time.Hour
	renewed   = abandoned / 2
)

// A File is one of a folder's.
type File struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	Object string `json:"object"`
}

func (f File) digest() stored.Digest { return stored.Digest{Size: f.Size, SHA256: f.SHA256} }

func (f File) isShared() bool { return strings.HasPrefix(f.Object, diskFolder) }

// A Parcel is a folder in the store.
type Parcel []File

// A Post sends and receives one server's parcels.
type Post struct {
	// Guard, if set, wraps each download, and may fail it.
	Guard func(io.Reader) io.Reader

	store store.Sealed
	disks *diskCache
	turns *semaphore.Weighted
	// objects keeps two parcels from moving one shared disk side by side.
	objects locker.Locker

	mu sync.Mutex // guards written
	// written has the time of each shared object that is known to be in the store.
	written map[string]time.Time
}

// NewPost keeps shared disks in the folder dir. Those that are in the folders images need not be fetched.
func NewPost(sealed store.Sealed, dir string, images []string) *Post {
	return &Post{store: sealed, disks: newDiskCache(dir, images), turns: semaphore.NewWeighted(transfers), written: map[string]time.Time{}}
}

func (p *Post) lock(object string) (unlock func()) {
	p.objects.Lock(object)
	return func() { _ = p.objects.Unlock(object) } // It fails only for a name that is not held.
}

// sharedName does not give away which image a disk belongs to.
func (p *Post) sharedName(digest stored.Digest) string {
	name := fmt.Sprint(digest.Size, " ", digest.SHA256)
	if p.store.Key.IsSet() {
		return fmt.Sprintf("%s%x", diskFolder, p.store.Key.Derive("disk", name))
	}
	return fmt.Sprintf("%s%x", diskFolder, sha256.Sum256([]byte(name)))
}

// Send stores the folder dir. A file for which isShared holds is stored once for the whole fleet.
func (p *Post) Send(ctx context.Context, dir string, isShared func(path string) bool) (Parcel, error) {
	if err := stored.Check(dir); err != nil {
		return nil, err
	}
	contents, err := stored.Contents(dir)
	if err != nil {
		return nil, err
	}
	var parcel Parcel
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		file := File{Path: name, Size: contents[name].Size, SHA256: contents[name].SHA256, Object: blobFolder + strings.ToLower(rand.Text())}
		send := p.upload
		if isShared(name) {
			file.Object = p.sharedName(file.digest())
			send = p.share
		}
		parcel = append(parcel, file)
		if err := send(ctx, file, filepath.Join(dir, name)); err != nil {
			p.Discard(ctx, parcel)
			return nil, err
		}
	}
	return parcel, nil
}

func (p *Post) upload(ctx context.Context, file File, source string) error {
	if err := p.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.turns.Release(1)
	return p.store.Put(ctx, file.Object, func(w io.Writer) error { return writeBlocks(w, source) })
}

func (p *Post) share(ctx context.Context, file File, source string) error {
	defer p.lock(file.Object)()
	p.disks.add(file.digest(), source)
	p.mu.Lock()
	written := p.written[file.Object]
	p.mu.Unlock()
	if time.Since(written) < renewed {
		return nil
	}
	object, err := p.store.Bucket.Stat(ctx, file.Object)
	if errors.Is(err, fs.ErrNotExist) || err == nil && time.Since(object.Modified) >= renewed {
		object.Modified = time.Now()
		err = p.upload(ctx, file, source)
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.written[file.Object] = object.Modified
	return nil
}

// Receive fills the folder dir, and checks each file against its digest.
func (p *Post) Receive(ctx context.Context, parcel Parcel, dir string) error {
	for _, file := range parcel {
		if !filepath.IsLocal(file.Path) {
			return fmt.Errorf("the store names the file %.100q, which is outside its folder", file.Path)
		}
		if err := os.MkdirAll(filepath.Join(dir, path.Dir(file.Path)), 0o755); err != nil {
			return err
		}
		if err := p.receive(ctx, file, filepath.Join(dir, file.Path)); err != nil {
			return err
		}
	}
	contents, err := stored.Contents(dir)
	if err != nil {
		return err
	}
	for _, file := range parcel {
		if contents[file.Path] != file.digest() {
			p.disks.drop(file.digest())
			return fmt.Errorf("%s is not what was stored: %s in the store, or this server's copy of it, is damaged", file.Path, file.Object)
		}
	}
	return nil
}

func (p *Post) receive(ctx context.Context, file File, target string) error {
	if !file.isShared() {
		return p.download(ctx, file, target)
	}
	defer p.lock(file.Object)()
	if p.disks.copyTo(file.digest(), target) {
		return nil
	}
	if err := p.download(ctx, file, target); err != nil {
		return err
	}
	p.disks.add(file.digest(), target)
	return nil
}

func (p *Post) download(ctx context.Context, file File, target string) error {
	if err := p.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.turns.Release(1)
	return p.store.Get(ctx, file.Object, func(r io.Reader) error {
		if p.Guard != nil {
			r = p.Guard(r)
		}
		return readBlocks(r, target, file.Size)
	})
}

// Discard removes the objects that only this parcel has. What it cannot remove is left to Sweep.
func (p *Post) Discard(ctx context.Context, parcel Parcel) {
	for _, file := range parcel {
		if !file.isShared() && p.store.Bucket.Delete(ctx, file.Object) != nil {
			return
		}
	}
}

// Sweep removes the old objects that none of the parcels names. Those must be all that the fleet has.
func (p *Post) Sweep(ctx context.Context, parcels []Parcel, now time.Time) error {
	p.disks.evict(now)
	used := map[string]bool{}
	for _, file := range slices.Concat(parcels...) {
		used[file.Object] = true
	}
	for _, folder := range []string{blobFolder, diskFolder} {
		objects, err := p.store.Bucket.List(ctx, folder, "")
		if err != nil {
			return err
		}
		for _, object := range objects {
			if used[object.Name] || now.Sub(object.Modified) < abandoned {
				continue
			}
			// A sender may have renewed it since the listing.
			if present, err := p.store.Bucket.Stat(ctx, object.Name); err != nil || now.Sub(present.Modified) < abandoned {
				continue
			}
			if err := p.store.Bucket.Delete(ctx, object.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
