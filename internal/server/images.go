//go:build linux

package server

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
	"postern/internal/stored"
)

const imageFolder = "images"

// keptImages are the server's own links to the images of its sandboxes and snapshots. A guest that is
// stored without memory boots from one, whatever has become of its template or its profile's image.
type keptImages struct {
	// inUse is held for reading while an image may have a user that is not listed yet.
	inUse sync.RWMutex
	// hasUnknownUsers says that a stored guest could not be read. Then no image is removed.
	hasUnknownUsers bool
}

func (k *keptImages) hold() (release func()) {
	k.inUse.RLock()
	return k.inUse.RUnlock
}

func (s stateFolder) imagePath(id string) string {
	return s.path(imageFolder, strings.TrimPrefix(id, "sha256:"))
}

// save is stateFolder.save with the image kept. One with memory needs that only if it is stored without later.
func (s *Server) save(l *live, r *record, event string, withMemory bool) (dir string, err error) {
	if l.Guest.Machine().Info().VMM == machine.None {
		return "", machine.ErrNoSnapshots
	}
	if !withMemory && !l.canDropMemory() {
		return "", problem{http.StatusConflict, "this sandbox's guest was booted by the first release, which cannot store a disk alone: keep its memory"}
	}
	if err := s.keepImage(l); err != nil && !withMemory {
		return "", err
	}
	return s.store.save(l.Sandbox, r, event, withMemory)
}

// canDropMemory is false for an agent of the first release, which cannot flush its disk.
func (l *live) canDropMemory() bool { return l == nil || l.Guest.EnvdVersion() != "" }

// keepImage also replaces a kept image that is damaged, if the guest booted from a sound one.
func (s *Server) keepImage(l *live) error {
	defer s.images.hold()()
	info := l.Guest.Machine().Info()
	kept := s.store.imagePath(info.Image)
	defer lockName(&s.moving, kept)()
	if stored.CheckSealed(kept) == nil {
		return nil
	}
	// A snapshot of an earlier release has no kept image. Then this finds the default one, which may be the same.
	source, err := image.Find(info.ImageDir)
	if err != nil || source.ID != info.Image {
		return problem{http.StatusConflict, "the image that this sandbox booted from is gone or has changed, so it cannot boot again: keep its memory"}
	}
	partial := s.store.path(partialFolder, sandbox.NewID())
	if err := stored.MakePartial(partial); err != nil {
		return err
	}
	defer func() { _ = stored.Remove(partial) }() // The next start clears what is left.
	if _, err := l.Guest.LinkImage(source, partial); err != nil {
		return err
	}
	if err := stored.Remove(kept); err != nil {
		return err
	}
	return stored.Keep(partial, kept)
}

// storedDisk is what the guest boots from that r says is stored in dir without memory.
func (s *Server) storedDisk(dir string, r *record) *sandbox.Disk {
	return &sandbox.Disk{
		Image: s.store.imagePath(r.Image), Changes: filepath.Join(dir, changesFile), Defaults: *r.DiskOnly, Cold: true,
		Size: sandbox.Size{CPUs: r.CPUs, MemoryBytes: r.MemoryMB << 20},
	}
}

// sweepImages removes those that nothing uses. If it would have to wait, it leaves them to the next sweep.
func (s *Server) sweepImages() {
	entries, _ := os.ReadDir(s.store.path(imageFolder, "")) // There may be none yet.
	if len(entries) == 0 || s.images.hasUnknownUsers || !s.images.inUse.TryLock() {
		return
	}
	defer s.images.inUse.Unlock()
	used := map[string]bool{}
	s.mu.Lock()
	for _, b := range s.boxes {
		used[s.store.imagePath(b.record.Load().Image)] = true
	}
	for _, r := range s.snapshots {
		used[s.store.imagePath(r.Image)] = true
	}
	s.mu.Unlock()
	for _, entry := range entries {
		if !used[s.store.imagePath(entry.Name())] {
			_ = s.store.remove(imageFolder, entry.Name()) // The next sweep tries again.
		}
	}
}
