package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// A single file or folder travels as a tar in which it has the name ".".

// A Source is a file or folder of the host that is to be copied in.
type Source struct {
	*Snapshot
	// Name is what it is called inside a folder of the guest. It is empty if only its content is meant.
	Name   string
	IsFile bool
}

// ScanSource is Scan for opts.Dir, which may also be a file.
func ScanSource(opts Options) (Source, error) {
	if err := RefuseLink(opts.Dir); err != nil {
		return Source{}, err
	}
	info, err := os.Stat(opts.Dir)
	if err != nil {
		return Source{}, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return Source{}, fmt.Errorf("%s is no regular file or folder: pipe it into `postern sandbox exec -i`", opts.Dir)
	}
	source := Source{Name: nameOf(opts.Dir), IsFile: !info.IsDir()}
	opts.Dir, opts.role = resolve(opts.Dir), role{name: "the source"}
	for _, hidden := range opts.Hide {
		if isWithin(opts.Dir, resolve(hidden)) {
			return Source{}, fmt.Errorf("%s is not copied into a guest: %s", opts.Dir, reasonProtected)
		}
	}
	file := ""
	if source.IsFile {
		opts.Dir, file = filepath.Split(opts.Dir)
		opts.role.only = []string{file}
	}
	source.Snapshot, err = Scan(opts)
	if err != nil {
		return Source{}, err
	}
	source.single = file
	return source, nil
}

// ScanContext is Scan for the part of a build's folder that wants picks.
func ScanContext(opts Options, wants func(name string, isDir bool) bool) (*Snapshot, error) {
	opts.role, opts.wants = role{name: "the build's folder"}, wants
	return Scan(opts)
}

// RefuseLink fails if a path of the host ends in a link. A guest's earlier result may have put it there.
func RefuseLink(name string) error {
	if target, err := os.Readlink(name); err == nil {
		return fmt.Errorf("%s is a link to %q: name that path if you mean it", name, target)
	}
	return nil
}

// nameOf returns the last part of a path, or "" for one like "src/." that stands for a folder's content.
func nameOf(name string) string {
	switch base := path.Base(name); base {
	case ".", "..", "/", "~":
		return ""
	default:
		return base
	}
}

func isWithin(name, dir string) bool {
	inside, err := filepath.Rel(dir, name)
	return err == nil && filepath.IsLocal(inside)
}

// PrepareTarget is PrepareOut for a copy of the guest's path remote. It goes to local, or into it if that is a folder.
// The guest has no say in that name, and can write nothing beside it.
func PrepareTarget(local, remote string, limit int64) (*Out, error) {
	if err := RefuseLink(local); err != nil {
		return nil, err
	}
	dir, name := filepath.Split(resolve(local))
	info, err := os.Stat(local)
	switch {
	case err == nil && info.IsDir(), err != nil && strings.HasSuffix(local, "/"):
		dir, name = local, cmp.Or(nameOf(remote), ".")
	case err == nil && !info.Mode().IsRegular():
		return nil, errors.New("the target is no regular file: use `postern sandbox exec SANDBOX -- cat PATH`")
	}
	base := &Snapshot{single: name, role: role{name: "the copy", flag: "the copy", limitFlag: "--limit"}}
	if name != "." {
		base.role.only = []string{name}
	}
	return PrepareOut(dir, base, limit)
}
