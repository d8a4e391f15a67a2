//go:build linux

package main

import (
	"archive/tar"
	"context"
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
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"

	"postern/internal/machine/image"
)

const (
	// guestFolder is also named by the chart, which links to it from a cache that can be written.
	guestFolder = "usr/share/postern/guest"
	// After a day, Debian may have security updates.
	keptFor = 24 * time.Hour
)

// A layerSpec says how to make one layer.
type layerSpec struct {
	name string
	// inputs tells one kept layer from another. A layer with none is made each time.
	inputs string
	write  func(context.Context, io.Writer) error
}

func (s layerSpec) build(ctx context.Context, folder string) (v1.Layer, error) {
	kept := filepath.Join(folder, fmt.Sprintf("%s-%.4x.tar.gz", s.name, sha256.Sum256([]byte(s.inputs))))
	info, err := os.Stat(kept)
	if err != nil || s.inputs == "" || time.Since(info.ModTime()) > keptFor {
		if err := s.compressTo(ctx, kept); err != nil {
			return nil, fmt.Errorf("the %s layer: %w", s.name, err)
		}
	}
	return tarball.LayerFromFile(kept)
}

func (s layerSpec) compressTo(ctx context.Context, target string) error {
	file, err := os.Create(target + ".partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	compressed := gzip.NewWriter(file)
	if err := errors.Join(s.write(ctx, compressed), compressed.Close(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), target)
}

// systemLayer has what a server runs: a VMM, mke2fs, and the roots that verify origins.
func systemLayer() layerSpec {
	packages := []string{"ca-certificates", "e2fsprogs", "qemu-system-x86"}
	return layerSpec{name: "system", inputs: fmt.Sprint(packages), write: func(ctx context.Context, w io.Writer) error {
		fmt.Fprintln(os.Stderr, "image: building Debian with QEMU")
		return image.WriteBareTree(ctx, w, packages, nil)
	}}
}

// guestLayer has the default image. It is built anew, since the one in the user's cache names this host's mirrors.
func (j *job) guestLayer() layerSpec {
	return layerSpec{name: "guest", inputs: fmt.Sprint(j.guest.Mirror), write: func(ctx context.Context, w io.Writer) error {
		fmt.Fprintln(os.Stderr, "image: building the guest")
		cache, err := os.MkdirTemp("", "postern-image-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(cache)
		if err := os.Setenv("XDG_CACHE_HOME", cache); err != nil {
			return err
		}
		built, err := image.Build(ctx, image.Options{Portable: &j.guest})
		if err != nil {
			return err
		}
		return writeGuest(newArchive(w), built.Dir)
	}}
}

func writeGuest(a archive, dir string) error {
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return a.addFile(path.Join(guestFolder, name), filepath.Join(dir, name), 0o644)
	})
	if err != nil {
		return err
	}
	link := &tar.Header{Typeflag: tar.TypeSymlink, Name: "var/cache/postern/images/" + image.DefaultName, Linkname: "/" + guestFolder, Mode: 0o777}
	return errors.Join(a.add(link), a.out.Close())
}

func programLayer(programs map[string]string) layerSpec {
	return layerSpec{name: "programs", write: func(_ context.Context, w io.Writer) error {
		a := newArchive(w)
		for _, name := range slices.Sorted(maps.Keys(programs)) {
			if err := a.addFile(name, programs[name], 0o755); err != nil {
				return err
			}
		}
		return a.out.Close()
	}}
}

// An archive takes no owner, mode or time from this host.
type archive struct {
	out     *tar.Writer
	folders map[string]bool
}

func newArchive(w io.Writer) archive { return archive{tar.NewWriter(w), map[string]bool{".": true}} }

// add writes the folders above an entry first.
func (a archive) add(header *tar.Header) error {
	if parent := path.Dir(header.Name); !a.folders[parent] {
		a.folders[parent] = true
		if err := a.add(&tar.Header{Typeflag: tar.TypeDir, Name: parent, Mode: 0o755}); err != nil {
			return err
		}
	}
	return a.out.WriteHeader(header)
}

func (a archive) addFile(name, source string, mode int64) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := a.add(&tar.Header{Name: name, Mode: mode, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(a.out, file)
	return err
}
