// Package image builds and finds what a guest boots from: a kernel, its
// modules and a read-only root disk.
package image

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"postern/internal/dirs"
)

// DefaultName is the image that runs when none is named.
const DefaultName = "default"

// ErrChanged says that an image is not what its id stands for.
var ErrChanged = errors.New("the image has changed since it was built")

// The files of an image folder.
const (
	manifestFile  = "manifest.json"
	kernelFile    = "vmlinux"
	kernelPackage = "kernel.deb"
	modulesDir    = "modules"
	orderFile     = "order"
	rootFile      = "rootfs.ext4"
	// moduleDiskFile is made from kernelPackage. The id leaves it out, since an older image gets it later.
	moduleDiskFile = "modules.ext4"
)

// Image is a finished image. Its files never change.
type Image struct {
	ID      string // "sha256:" and a digest of the kernel, modules and root disk
	Dir     string // also holds kernel.deb, the package that the kernel came from
	Kernel  string // an ELF vmlinux
	Modules string // plain .ko files, and a file "order" with their names in load order
	RootFS  string // read-only ext4

	KernelRelease string   // as uname -r prints it
	Packages      []string // those asked for beyond the default set
	Agent         *Agent   // nil unless it was built for one
	Config        Config
	Source        string
}

// Config holds a container image's ENV, USER and WORKDIR.
type Config struct {
	Env  []string `json:"env,omitempty"`
	User string   `json:"user,omitempty"`
	Dir  string   `json:"dir,omitempty"`
}

// Equal compares all settings.
func (c Config) Equal(other Config) bool {
	return slices.Equal(c.Env, other.Env) && c.User == other.User && c.Dir == other.Dir
}

var validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._:/@-]*$`)

// CheckName takes a registry's reference as a name too.
func CheckName(name string) error {
	if !validName.MatchString(name) || len(url.PathEscape(name)) > 255 {
		return fmt.Errorf("%.80q cannot name an image: use up to 200 letters, digits and . _ - : / @", name)
	}
	return nil
}

// Find returns the default image for "", the image of that name in the cache,
// or else the folder at that path. It refuses one that has changed, and reads only the files that were touched
// since it last did.
func Find(name string) (Image, error) {
	if name == "" {
		name = DefaultName
	}
	if CheckName(name) != nil {
		found, err := open(name)
		if errors.Is(err, ErrChanged) {
			return Image{}, fmt.Errorf("the image folder %q cannot be used: %w", name, err)
		} else if err != nil {
			return Image{}, fmt.Errorf("%q is not an image folder (%w): run `postern setup` to build one", name, err)
		}
		return found, nil
	}
	cache, err := dirs.Cache()
	if err != nil {
		return Image{}, err
	}
	link := store(cache).link(name)
	found, err := open(link)
	if err == nil {
		return found, nil
	}
	remedy := "`postern setup`"
	if name != DefaultName {
		remedy = "`postern image pull " + name + "` or `postern setup --name " + name + "`"
	}
	if _, absent := os.Lstat(link); absent == nil {
		return Image{}, fmt.Errorf("image %q cannot be used (%w): run %s", name, err, remedy)
	}
	if name != DefaultName {
		if found, err := open(name); err == nil {
			return found, nil
		} else if errors.Is(err, ErrChanged) {
			return Image{}, fmt.Errorf("the image folder %q cannot be used: %w", name, err)
		}
	}
	return Image{}, fmt.Errorf("there is no image %q in %s: run %s", name, cache, remedy)
}

// DisksIn returns where an image folder has its root disk and its disk of modules. It checks nothing.
func DisksIn(dir string) (root, modules string) {
	return filepath.Join(dir, rootFile), filepath.Join(dir, moduleDiskFile)
}

// open resolves links first, so that the paths stay on one build even if the
// name is given to another meanwhile.
func open(dir string) (Image, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Image{}, err
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return Image{}, err
	}
	m, err := readManifest(dir)
	if err != nil {
		return Image{}, err
	}
	if err := m.check(dir); err != nil {
		return Image{}, err
	}
	return Image{
		ID:            m.ID,
		Dir:           dir,
		Kernel:        filepath.Join(dir, kernelFile),
		Modules:       filepath.Join(dir, modulesDir),
		RootFS:        filepath.Join(dir, rootFile),
		KernelRelease: m.KernelRelease,
		Packages:      m.Packages,
		Agent:         m.Agent,
		Config:        m.Config,
		Source:        m.Source,
	}, nil
}
