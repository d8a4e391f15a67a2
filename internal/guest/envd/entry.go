//go:build linux

package envd

import (
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// An entry describes a file, a folder or a link.
type entry struct {
	Name        string    `json:"name"`
	Type        string    `json:"type"`
	Path        string    `json:"path"`
	Size        int64     `json:"size,string"`
	Mode        uint32    `json:"mode"`
	Permissions string    `json:"permissions"`
	Owner       string    `json:"owner"`
	Group       string    `json:"group"`
	Modified    time.Time `json:"modifiedTime"`
	Target      string    `json:"symlinkTarget,omitempty"`
	Metadata    metadata  `json:"metadata,omitempty"`
}

// describe gives a link the type and mode of what it leads to, as E2B does.
func describe(path string) (*entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	e := &entry{
		Name: info.Name(), Path: path, Size: info.Size(), Permissions: info.Mode().String(), Modified: info.ModTime().UTC(),
		Owner: strconv.Itoa(int(owner.Uid)), Group: strconv.Itoa(int(owner.Gid)), Metadata: readMetadata(path),
	}
	if info.Mode().Type() == fs.ModeSymlink {
		e.Target, info = follow(path, info)
	}
	e.Type, e.Mode = typeName(info.Mode()), uint32(info.Mode().Perm())
	if account, err := user.LookupId(e.Owner); err == nil {
		e.Owner = account.Username
	}
	if group, err := user.LookupGroupId(e.Group); err == nil {
		e.Group = group.Name
	}
	return e, nil
}

// follow returns where a link ends. One that leads nowhere stays a link, since the SDKs do not list an entry that has no type.
func follow(path string, link fs.FileInfo) (string, fs.FileInfo) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		if info, err := os.Stat(target); err == nil {
			return target, info
		}
	}
	target, _ := os.Readlink(path) // It may be gone by now.
	return target, link
}

func typeName(mode fs.FileMode) string {
	switch mode.Type() {
	case fs.ModeDir:
		return "FILE_TYPE_DIRECTORY"
	case fs.ModeSymlink:
		return "FILE_TYPE_SYMLINK"
	}
	return "FILE_TYPE_FILE"
}
