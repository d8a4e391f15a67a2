//go:build linux

package machine

import (
	"testing"

	"postern/test/want"
)

func TestFormatOneIsReadWhole(t *testing.T) {
	const sample = "../../test/samples/snapshot-v1"
	read, err := readSnapshot(sample)
	want.NoError(t, err)
	want.ReadsWhole(t, sample+"/"+snapshotFile, read)
}
