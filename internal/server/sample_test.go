//go:build linux

package server

import (
	"testing"

	"postern/test/want"
)

func TestEachFormatIsReadWhole(t *testing.T) {
	for version, hasMemory := range map[string]bool{"v1": true, "v2": false} {
		sample := "../../test/samples/snapshot-" + version
		read, err := readRecord(sample)
		want.NoError(t, err)
		want.ReadsWhole(t, sample+"/"+recordFile, read)
		want.Equal(t, read.DiskOnly == nil, hasMemory)
	}
}
