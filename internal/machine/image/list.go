package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"

	"postern/internal/dirs"
)

// Entry is one name in the cache.
type Entry struct {
	Name   string `json:"name"`
	ID     string `json:"id"`
	Bytes  int64  `json:"bytes"`
	Source string `json:"source"`
}

// List returns the cache's images in order of name.
func List() ([]Entry, error) {
	cache, err := dirs.Cache()
	if err != nil {
		return nil, err
	}
	links, err := os.ReadDir(store(cache).names())
	all := []Entry{}
	for _, link := range links {
		name, _ := url.PathUnescape(link.Name())
		e := Entry{Name: name}
		if m, err := readManifest(store(cache).link(name)); err != nil {
			e.Source = "unusable: " + err.Error()
		} else {
			e.ID, e.Bytes, e.Source = m.ID, m.Files[rootFile].Size, cmp.Or(m.Source, "Debian "+m.Suite)
		}
		all = append(all, e)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return all, err
}

// Remove deletes an image. Guests that run on it, and their snapshots, keep their own hold on its disk.
func Remove(ctx context.Context, name string) error {
	cache, err := dirs.Cache()
	if err != nil {
		return err
	}
	s := store(cache)
	unlock, err := s.lock(ctx, func() {})
	if err != nil {
		return err
	}
	defer unlock()
	if CheckName(name) != nil || os.Remove(s.link(name)) != nil {
		return fmt.Errorf("there is no image %q: `postern image ls` lists them", name)
	}
	return s.sweep()
}
