//go:build linux

package vmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A span is a range of a file.
type span struct{ start, end int64 }

// dropFreed takes out of the memory file what a restored guest has given back.
// Firecracker maps empty memory over such pages of the restored file, but does
// not count them as changed, so each later snapshot would inherit them.
func dropFreed(ctx context.Context, folder string) error {
	mappings, err := readMappings(ctx, folder)
	if err != nil {
		return err
	}
	memory, err := os.OpenFile(filepath.Join(folder, memoryFile), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	info, err := memory.Stat()
	if err != nil {
		return err
	}
	for _, freed := range unmapped(mappings, restored+memoryFile, info.Size()) {
		if err := unix.Fallocate(int(memory.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, freed.start, freed.end-freed.start); err != nil {
			return err
		}
	}
	return nil
}

// readMappings returns /proc/PID/maps of the monitor that listens in folder.
func readMappings(ctx context.Context, folder string) (string, error) {
	conn, err := dial(ctx, folder+"/"+socketFile)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	socket, err := conn.(*net.UnixConn).File()
	if err != nil {
		return "", err
	}
	defer socket.Close()
	peer, err := unix.GetsockoptUcred(int(socket.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return "", err
	}
	process := fmt.Sprint("/proc/", peer.Pid)
	theirs, theirErr := os.Stat(process + "/cwd")
	ours, ourErr := os.Stat(folder)
	if theirErr != nil || ourErr != nil || !os.SameFile(theirs, ours) {
		return "", errors.New("/proc does not show the monitor")
	}
	mappings, err := os.ReadFile(process + "/maps")
	return string(mappings), err
}

// unmapped returns the parts of the file name that mappings leave out, or nothing if they do not show it at all.
func unmapped(mappings, name string, size int64) []span {
	var mapped []span
	for line := range strings.Lines(mappings) {
		if !strings.Contains(line, "/"+name) {
			continue
		}
		var from, to, offset int64
		var access string
		if _, err := fmt.Sscanf(line, "%x-%x %s %x", &from, &to, &access, &offset); err != nil {
			return nil
		}
		mapped = append(mapped, span{offset, offset + to - from})
	}
	if len(mapped) == 0 {
		return nil
	}
	slices.SortFunc(mapped, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var gaps []span
	var next int64
	for _, kept := range append(mapped, span{size, size}) {
		if kept.start > next {
			gaps = append(gaps, span{next, kept.start})
		}
		next = max(next, kept.end)
	}
	return gaps
}
