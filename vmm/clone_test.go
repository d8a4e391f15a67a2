//go:build linux

package vmm

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

func TestACopyOfASparseDiskHasEveryByte(t *testing.T) {
	source, target := filepath.Join(t.TempDir(), "source"), fixture.File(t, "target", "what an earlier copy left")
	want.Always(t, 50, func(r *rapid.T) {
		disk := fixture.Must(os.Create(source))
		defer disk.Close()
		place := rapid.Map(rapid.Int64Range(1, 200), func(page int64) int64 { return page<<12 - page%3 })
		want.NoError(t, disk.Truncate(place.Draw(r, "size")))
		for _, offset := range rapid.SliceOfN(place, 0, 5).Draw(r, "writes") {
			fixture.Must(disk.WriteAt([]byte(rapid.SampledFrom([]string{"data", "\x00\x00"}).Draw(r, "data")), offset))
		}
		want.NoError(t, copyFile(target, source, copySparse))
		if !bytes.Equal(fixture.Must(os.ReadFile(target)), fixture.Must(os.ReadFile(source))) {
			r.Fatal("the copy differs")
		}
	})
}
