//go:build linux

package envd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// makeFolders runs inside Do. E2B makes a missing folder anywhere and gives it to the user, and Inspect
// relies on that. Here only a user who has sudo anyway gets that help.
func (u User) makeFolders(dir string) error {
	err := os.MkdirAll(dir, 0o755)
	if !u.HasSudo || !errors.Is(err, fs.ErrPermission) {
		return err
	}
	done := make(chan error)
	// Another goroutine has another thread, and so root's rights.
	go func() { done <- u.makeOwnedFolders(dir) }()
	return <-done
}

func (u User) makeOwnedFolders(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := u.makeOwnedFolders(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Lchown(dir, u.UID, u.GID)
}
