//go:build linux

package machine

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/guest/boot"
)

// writeInitrd packs this release's agent with the image's drivers, so that an
// image of any age boots with the agent that the host expects.
func writeInitrd(path, program, modules string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	// The VMM reads it as another user, whatever the umask.
	if err := file.Chmod(0o644); err != nil {
		return err
	}
	order, err := os.ReadFile(filepath.Join(modules, "order"))
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	seed := make([]byte, 64)
	_, _ = rand.Read(seed) // It never fails.
	writeEntry(out, boot.SeedFile, unix.S_IFREG|0o600, seed)
	writeEntry(out, boot.ModuleDir, unix.S_IFDIR|0o755, nil)
	sources := map[string]string{"init": program}
	for i, module := range strings.Fields(string(order)) {
		sources[fmt.Sprintf("%s/%03d-%s", boot.ModuleDir, i, module)] = filepath.Join(modules, module)
	}
	for name, source := range sources {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		writeEntry(out, name, unix.S_IFREG|0o755, content)
	}
	writeEntry(out, "TRAILER!!!", 0, nil)
	return out.Flush()
}

// writeEntry writes cpio's "newc" format. Flush reports any failure.
func writeEntry(out *bufio.Writer, name string, mode int, content []byte) {
	const links = 1
	header := "070701"
	for _, field := range []int{0, mode, 0, 0, links, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		header += fmt.Sprintf("%08x", field)
	}
	for _, part := range [][]byte{[]byte(header + name + "\x00"), content} {
		_, _ = out.Write(part)
		_, _ = io.WriteString(out, "\x00\x00\x00"[:-len(part)&3])
	}
}
