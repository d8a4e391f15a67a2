//go:build linux

package image

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAnImageThatChangedAtTheSameSizeIsRefused(t *testing.T) {
	files := fixture.Files{kernelFile: "sound", rootFile: "sound", moduleDiskFile: "sound", "modules/order": "sound.ko\n", "modules/sound.ko": "sound"}
	for _, name := range []string{kernelFile, rootFile, moduleDiskFile, "modules/order", "modules/sound.ko", manifestFile} {
		dir := files.Write(t, t.TempDir())
		want.NoError(t, manifest{Config: Config{User: "sound"}}.seal(dir, []string{"sound.ko"}))
		fixture.Must(Find(dir))
		path := filepath.Join(dir, name)
		want.NoError(t, os.WriteFile(path, bytes.Replace(fixture.Must(os.ReadFile(path)), []byte("sound"), []byte("SOUND"), 1), 0o644))
		_, err := Find(dir)
		want.Error(t, err, name)
		want.Equal(t, errors.Is(err, ErrChanged), true)
	}
}
