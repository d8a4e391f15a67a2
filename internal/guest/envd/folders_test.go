//go:build linux

package envd

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"postern/test/want"
)

func TestOnlyAUserWithSudoGetsAFolderInOneOfRoots(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it needs root")
	}
	t.Chdir(t.TempDir())
	want.NoError(t, os.Chmod(".", 0o755))
	for _, hasSudo := range []bool{false, true} {
		user := User{UID: 60600, GID: 60600, HasSudo: hasSudo}
		err := user.Do(func() error {
			if _, err := makeDir(fileCall{Path: "new/below", user: user}); err != nil {
				return err
			}
			return os.WriteFile("new/below/file", nil, 0o600)
		})
		want.Equal(t, errors.Is(err, fs.ErrPermission), !hasSudo)
		want.Equal(t, err == nil, hasSudo)
	}
}

func TestARefusedCallLeavesNoFolderBehind(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it needs root")
	}
	t.Chdir(t.TempDir())
	want.NoError(t, errors.Join(os.Chmod(".", 0o755), os.Mkdir("closed", 0o700)))
	user := User{UID: 60600, GID: 60600, HasSudo: true}
	want.Error(t, user.Do(func() error { return user.makeFolders("closed/new") }), "permission denied")
	_, err := os.Stat("closed/new")
	want.Error(t, err, "no such file")
}
