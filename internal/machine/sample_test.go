//go:build linux

package machine

import (
	"testing"

	"postern/test/want"
)

func TestEachFormatIsReadWhole(t *testing.T) {
	for version, hasModules := range map[string]bool{"v1": false, "v2": true} {
		sample := "../../test/samples/snapshot-" + version
		read, err := readSnapshot(sample)
		want.NoError(t, err)
		want.ReadsWhole(t, sample+"/"+snapshotFile, read)
		want.Equal(t, read.Modules, hasModules)
	}
}
