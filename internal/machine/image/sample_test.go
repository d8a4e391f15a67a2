package image

import (
	"testing"

	"postern/test/want"
)

func TestFormatOneIsReadWhole(t *testing.T) {
	const sample = "../../../test/samples/image-v1"
	read, err := readManifest(sample)
	want.NoError(t, err)
	want.ReadsWhole(t, sample+"/"+manifestFile, read)
}
