//go:build linux

package envd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// makeFolders runs inside Do. E2B makes a missing folder anywhere and gives it to the user, and Inspect
// relies on that. Here only a user who has sudo anyway gets that help, and only in a folder that it can enter.
func (u User) makeFolders(dir string) error {
	err := os.MkdirAll(dir, 0o755)
	if !u.HasSudo || !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return u.makeOwnedFolders(dir)
}

func (u User) makeOwnedFolders(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := u.makeOwnedFolders(filepath.Dir(dir)); err != nil {
		return err
	}
	done := make(chan error)
	// Another goroutine has another thread, and so root's rights.
	go func() { done <- u.makeOwnedFolder(dir) }()
	return <-done
}

func (u User) makeOwnedFolder(dir string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Lchown(dir, u.UID, u.GID)
}
