package disk

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// A log that grew would end in zeros, which are no record.
func TestAllocatingTakesBlocksAndLeavesTheContent(t *testing.T) {
	file := fixture.Must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer file.Close()
	fixture.Must(file.WriteString("record\n"))
	err := Allocate(file, 7, 1<<20)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this file system cannot set blocks aside")
	}
	want.NoError(t, err)
	want.Equal(t, string(fixture.Must(os.ReadFile(file.Name()))), "record\n")
	want.Equal(t, fixture.Must(file.Stat()).Sys().(*syscall.Stat_t).Blocks*512 >= 1<<20, true)
}
