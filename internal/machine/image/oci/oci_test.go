package oci

import (
	"io"
	"path/filepath"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAnArchiveIsUnpackedOnlyIntoItsFolder(t *testing.T) {
	packed := fixture.Files{"index.json": "{}", "blobs/a": "a", "../escaped": "x", "blobs/../../escaped": "x"}.Tar()
	for _, content := range [][]byte{packed, fixture.Gzip(packed)} {
		archive, above := fixture.File(t, "image.tar", string(content)), t.TempDir()
		want.NoError(t, unpackLayout(func() (io.ReadCloser, error) { return OpenArchive(archive) }, filepath.Join(above, "layout")))
		want.Equal(t, fixture.ReadTree(t, above), fixture.Files{"layout/index.json": "{}", "layout/blobs/a": "a"})
	}
}
