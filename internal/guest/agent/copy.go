//go:build linux

package agent

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"postern/internal/guest/agentproto"
)

// Pack writes a file or folder, with the user's own rights, as a tar in which it has the name ".".
func (g guest) Pack(request agentproto.Request, w io.Writer) error {
	user, err := g.User(request.User)
	if err != nil {
		return err
	}
	return user.Do(func() error {
		source, err := filepath.EvalSymlinks(user.Resolve(request.Dir, request.Copy.Path))
		if err != nil {
			return err
		}
		if info, err := os.Stat(source); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is no regular file or folder", source)
		}
		return packAll(w, source, ".")
	})
}

// Unpack reverses Pack. As with cp, the copy goes into the target if that is a folder.
func (g guest) Unpack(request agentproto.Request, r io.Reader) error {
	user, err := g.User(request.User)
	if err != nil {
		return err
	}
	owner := account{uid: user.UID, gid: user.GID}
	if request.Copy.Owner != "" {
		owner, err = lookUpAccount(request.Copy.Owner)
		if err != nil {
			return err
		}
	}
	return user.Do(func() error {
		target := user.Resolve(request.Dir, request.Copy.Path)
		if info, err := os.Stat(target); err == nil && info.IsDir() || strings.HasSuffix(request.Copy.Path, "/") {
			target = filepath.Join(target, request.Copy.Name)
		}
		dir, name := target, "."
		if request.Copy.IsFile {
			dir, name = filepath.Split(target)
		}
		if err := makeOwnedFolders(dir, owner); err != nil {
			return err
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			return err
		}
		defer root.Close()
		if err := unpack(root, name, owner, tar.NewReader(r)); err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, r)
		return err
	})
}

// makeOwnedFolders is [makeFolders] for a path that may pass through any link.
func makeOwnedFolders(dir string, owner account) error {
	dir = filepath.Clean(dir)
	if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := makeOwnedFolders(filepath.Dir(dir), owner); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Chown(owner.owner(dir))
}
