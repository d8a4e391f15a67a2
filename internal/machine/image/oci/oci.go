// Package oci makes guest images from container images, with no Docker and no root.
package oci

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"postern/internal/machine/image"
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// Ensure pulls ref if it is a registry's reference that the cache lacks.
func Ensure(ctx context.Context, ref string, transport http.RoundTripper, notice func(string)) error {
	_, missing := image.Find(ref)
	_, notAFolder := os.Stat(ref)
	if missing != nil && notAFolder != nil && strings.ContainsAny(ref, ":/") && image.CheckName(ref) == nil {
		notice("pulling " + ref)
		_, err := Pull(ctx, ref, ref, transport)
		return err
	}
	return nil
}

// Pull stores the image at ref under a name. It logs in as Docker's settings say.
func Pull(ctx context.Context, ref, as string, transport http.RoundTripper) (image.Image, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return image.Image{}, fmt.Errorf("%w: write HOST/NAME:TAG", err)
	}
	found, err := remote.Image(parsed, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithTransport(transport))
	if err != nil {
		return image.Image{}, fmt.Errorf("cannot pull %s: %w", ref, err)
	}
	return store(ctx, found, ref, as)
}

// Import stores an OCI layout, as a folder or a tar, or a `docker save` archive under a name.
func Import(ctx context.Context, path, as string) (image.Image, error) {
	found, cleanUp, err := read(path)
	defer cleanUp()
	if err != nil {
		return image.Image{}, fmt.Errorf("%s is no OCI layout or `docker save` archive of one image: %w", path, err)
	}
	return store(ctx, found, filepath.Base(path), as)
}

func read(path string) (found v1.Image, cleanUp func(), err error) {
	cleanUp = func() {}
	info, err := os.Stat(path)
	if err != nil {
		return nil, cleanUp, err
	}
	if !info.IsDir() {
		archive := path
		opener := func() (io.ReadCloser, error) { return OpenArchive(archive) }
		found, err = tarball.Image(opener, nil)
		if err == nil {
			return found, cleanUp, nil
		}
		path, err = os.MkdirTemp("", "postern-layout-")
		if err != nil {
			return nil, cleanUp, err
		}
		cleanUp = func() { os.RemoveAll(path) }
		if err := unpackLayout(opener, path); err != nil {
			return nil, cleanUp, err
		}
	}
	index, err := layout.ImageIndexFromPath(path)
	if err == nil {
		found, err = pick(index, 0)
	}
	return found, cleanUp, err
}

// OpenArchive opens a tar, which may be in gzip.
func OpenArchive(path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(file)
	var content io.Reader = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		content, err = gzip.NewReader(buffered)
		if err != nil {
			file.Close()
			return nil, err
		}
	}
	return struct {
		io.Reader
		io.Closer
	}{content, file}, nil
}

// unpackLayout writes only regular files, and only below dir.
func unpackLayout(open tarball.Opener, dir string) error {
	archive, err := open()
	if err != nil {
		return err
	}
	defer archive.Close()
	const maxLayout = 64 << 30
	for in := tar.NewReader(io.LimitReader(archive, maxLayout)); ; {
		header, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name):
			continue
		}
		path := filepath.Join(dir, header.Name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		if _, err := io.Copy(file, in); errors.Join(err, file.Close()) != nil {
			return fmt.Errorf("cannot unpack %q", header.Name)
		}
	}
}

func pick(index v1.ImageIndex, depth int) (v1.Image, error) {
	const maxDepth = 4
	listing, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var fitting []v1.Descriptor
	for _, d := range listing.Manifests {
		if d.Platform == nil || d.Platform.Satisfies(platform) {
			fitting = append(fitting, d)
		}
	}
	if len(fitting) != 1 || depth > maxDepth {
		return nil, fmt.Errorf("it has %d images for %s", len(fitting), platform)
	} else if !fitting[0].MediaType.IsIndex() {
		return index.Image(fitting[0].Digest)
	}
	index, err = index.ImageIndex(fitting[0].Digest)
	if err != nil {
		return nil, err
	}
	return pick(index, depth+1)
}

func store(ctx context.Context, found v1.Image, source, as string) (image.Image, error) {
	return withTree(ctx, found, source, func(tree image.Tree) (image.Image, error) { return image.Add(ctx, as, tree) })
}

func withTree(ctx context.Context, found v1.Image, source string, write func(image.Tree) (image.Image, error)) (image.Image, error) {
	kernel, err := image.Find("")
	if err != nil {
		return image.Image{}, fmt.Errorf("a container image boots with the default image's kernel, but %w", err)
	}
	file, err := found.ConfigFile()
	if err != nil {
		return image.Image{}, err
	}
	if file.Architecture != "" && file.Architecture != platform.Architecture || file.OS != "" && file.OS != platform.OS {
		return image.Image{}, fmt.Errorf("the image is for %s/%s, and this host runs %s", file.OS, file.Architecture, platform)
	}
	tree := mutate.Extract(found)
	defer tree.Close()
	defer context.AfterFunc(ctx, func() { tree.Close() })()
	return write(image.Tree{Tar: tree, Source: source, Kernel: kernel, Config: image.Config{Env: file.Config.Env, User: file.Config.User, Dir: file.Config.WorkingDir}})
}
