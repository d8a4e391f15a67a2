//go:build linux

package keeper

import (
	"os"
	"path/filepath"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// A file is judged private or the host's by where its name leads, so a wrong answer would write to the host.
func TestLinksAreFollowedAsTheKernelWould(t *testing.T) {
	dir := fixture.Must(filepath.EvalSymlinks(fixture.Files{"real/deep/file": ""}.Write(t, t.TempDir())))
	for link, target := range map[string]string{"short": "real/deep", "real/deep/up": "../missing", "absolute": dir + "/short/up", "loop": "loop"} {
		want.NoError(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	for name, end := range map[string]string{"real/deep/file": "real/deep/file", "short/up": "real/missing", "absolute": "real/missing", "loop": "loop"} {
		want.Equal(t, followLinks(filepath.Join(dir, name)), filepath.Join(dir, end))
	}
}
