package image

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"postern/internal/dirs"
)

// What an image may hold, whoever made it.
const (
	maxImageBytes   = 64 << 30
	maxImageEntries = 2_000_000
	maxNameBytes    = 256 << 20
	// entryBytes is about what a file takes on a disk, besides its content.
	entryBytes = 4096
)

// ErrTooLarge means that a tree is past its MaxBytes.
var ErrTooLarge = errors.New("the image does not fit in the room")

// A Tree is a root file system as a tar stream, and what goes with it.
type Tree struct {
	Tar    io.Reader
	Config Config
	// Source says where it came from.
	Source string
	// Kernel is the image whose kernel it boots with.
	Kernel Image
	// Edit, if set, may change each regular file of up to a few megabytes.
	Edit func(content []byte) []byte
	// MaxBytes, if set, lowers the limit on the files' size.
	MaxBytes int64
}

// Add stores a tree under a name. Nothing is unpacked on the host, so no entry can reach it.
func Add(ctx context.Context, name string, tree Tree) (Image, error) {
	if err := CheckName(name); err != nil {
		return Image{}, err
	}
	cache, err := dirs.Cache()
	if err != nil {
		return Image{}, err
	}
	s := store(cache)
	unlock, err := s.lock(ctx, func() {})
	if err != nil {
		return Image{}, err
	}
	defer unlock()
	dir, err := s.newBuild()
	if err == nil {
		err = tree.write(dir)
	}
	if err == nil {
		err = s.publish(name, dir)
	}
	if err != nil {
		os.RemoveAll(dir)
		return Image{}, err
	}
	return open(dir)
}

// WriteTo makes dir an image folder that is no part of the cache.
func (t Tree) WriteTo(dir string) (Image, error) {
	if err := os.MkdirAll(filepath.Join(dir, modulesDir), 0o755); err != nil {
		return Image{}, err
	}
	if err := t.write(dir); err != nil {
		return Image{}, err
	}
	return open(dir)
}

// LinkTo makes dir the same image, which then outlives this one. The two share their files where they can.
func (i Image) LinkTo(dir string) (Image, error) {
	m, err := readManifest(i.Dir)
	if err != nil {
		return Image{}, err
	}
	if err := os.MkdirAll(filepath.Join(dir, modulesDir), 0o755); err != nil {
		return Image{}, err
	}
	names := slices.Concat(slices.Collect(maps.Keys(m.Files)), i.moduleSource(), []string{manifestFile})
	for _, name := range names {
		if err := linkOrCopy(filepath.Join(i.Dir, name), filepath.Join(dir, name)); err != nil {
			return Image{}, err
		}
	}
	return open(dir)
}

// moduleSource names the disk of modules, or else the package that it can be made from.
func (i Image) moduleSource() []string {
	for _, name := range []string{moduleDiskFile, kernelPackage} {
		if exists(filepath.Join(i.Dir, name)) {
			return []string{name}
		}
	}
	return nil
}

func (t Tree) write(dir string) error {
	base, err := readManifest(t.Kernel.Dir)
	if err != nil {
		return err
	}
	order, err := os.ReadFile(filepath.Join(t.Kernel.Modules, orderFile))
	if err != nil {
		return err
	}
	modules, shared := strings.Fields(string(order)), []string{kernelFile, modulesDir + "/" + orderFile}
	for _, module := range modules {
		shared = append(shared, modulesDir+"/"+module)
	}
	for _, name := range append(shared, t.Kernel.moduleSource()...) {
		if err := linkOrCopy(filepath.Join(t.Kernel.Dir, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	if err := writeDisk(dir, t.clean); err != nil {
		return err
	}
	return manifest{KernelRelease: base.KernelRelease, Config: t.Config, Source: t.Source}.seal(dir, modules)
}

// writeDisk turns the tar that fill writes into dir's root disk.
func writeDisk(dir string, fill func(io.Writer) error) error {
	if err := writeExt4(filepath.Join(dir, rootFile), fill); err != nil {
		return fmt.Errorf("write the root disk: %w", err)
	}
	return nil
}

func writeExt4(path string, fill func(io.Writer) error) error {
	disk, err := os.Create(path)
	if err != nil {
		return err
	}
	defer disk.Close()
	reader, writer := io.Pipe()
	converted := make(chan error)
	go func() {
		err := tar2ext4.ConvertTarToExt4(reader, disk, tar2ext4.MaximumDiskSize(maxImageBytes))
		if err == nil {
			_, err = io.Copy(io.Discard, reader)
		}
		reader.CloseWithError(err)
		converted <- err
	}()
	err = fill(writer)
	writer.CloseWithError(err)
	convertErr := <-converted
	if err == nil {
		err = convertErr
	}
	if err != nil {
		return err
	}
	return disk.Close()
}

func inside(name string) string { return strings.TrimPrefix(path.Clean("/"+name), "/") }

// treeSize holds a tree to the limits of an image.
type treeSize struct {
	bytes, names, entries int64
	folders               map[string]bool
}

// add also counts the folders that a name only implies, since the disk's writer keeps each in memory.
func (s *treeSize) add(header *tar.Header) error {
	const maxPath = 4095
	if len(header.Name) > maxPath {
		return fmt.Errorf("a path in an image has at most %d bytes, and %.60q has more", maxPath, header.Name)
	}
	s.entries++
	s.bytes += min(header.Size, maxImageBytes+1)
	s.names += int64(len(header.Name) + len(header.Linkname))
	for key, value := range header.PAXRecords {
		s.names += int64(len(key) + len(value))
	}
	if header.Typeflag == tar.TypeDir {
		s.folders[header.Name] = true
	}
	for end := strings.LastIndexByte(header.Name, '/'); end > 0 && !s.folders[header.Name[:end]]; end = strings.LastIndexByte(header.Name[:end], '/') {
		s.folders[header.Name[:end]] = true
		s.entries++
	}
	if s.bytes > maxImageBytes || s.entries > maxImageEntries || s.names > maxNameBytes {
		return fmt.Errorf("an image holds at most %d GiB, %d entries and %d MiB of names", maxImageBytes>>30, maxImageEntries, maxNameBytes>>20)
	}
	return nil
}

// clean copies the tree within the limits. Hard links come last, since a lower layer may hold their target.
func (t Tree) clean(w io.Writer) error {
	in, out := tar.NewReader(t.Tar), tar.NewWriter(w)
	var links []*tar.Header
	total := treeSize{folders: map[string]bool{}}
	kinds := map[string]byte{}
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		header.Name, header.Format = inside(header.Name), tar.FormatPAX
		if err := total.add(header); err != nil {
			return err
		}
		if t.MaxBytes > 0 && total.bytes+total.entries*entryBytes > t.MaxBytes {
			return fmt.Errorf("%w of %d MiB", ErrTooLarge, t.MaxBytes>>20)
		}
		switch {
		case header.Name == "" || header.Typeflag == tar.TypeBlock || header.Typeflag == tar.TypeChar:
		case header.Typeflag == tar.TypeLink:
			links = append(links, &tar.Header{Typeflag: tar.TypeLink, Name: header.Name, Linkname: inside(header.Linkname)})
		default:
			kinds[header.Name] = header.Typeflag
			if err := t.copyEntry(out, header, in); err != nil {
				return err
			}
		}
	}
	for _, link := range links {
		if kinds[link.Linkname] != tar.TypeReg {
			return fmt.Errorf("%q is a hard link to %q, which is no file of the image", link.Name, link.Linkname)
		}
		if err := out.WriteHeader(link); err != nil {
			return err
		}
	}
	// The stream's own verdict, such as a wrong digest, comes after its last entry.
	if _, err := io.Copy(io.Discard, io.LimitReader(t.Tar, 1<<20)); err != nil {
		return err
	}
	return out.Close()
}

func (t Tree) copyEntry(out *tar.Writer, header *tar.Header, content io.Reader) error {
	const maxEdited = 8 << 20
	if t.Edit != nil && header.Typeflag == tar.TypeReg && header.Size <= maxEdited {
		whole, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		whole = t.Edit(whole)
		header.Size, content = int64(len(whole)), bytes.NewReader(whole)
	}
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.Copy(out, content)
	return err
}
