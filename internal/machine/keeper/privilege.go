//go:build linux

package keeper

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	nobody = 65534
	// A range that neither accounts nor container runtimes are given by default.
	firstSpareID, spareIDs = 0x7000_0000, 1 << 24
)

// Privileged reports whether this process is root enough to make namespaces
// and to run programs as other users. If not, it needs a user namespace.
func Privileged() bool {
	var capabilities [2]unix.CapUserData
	if os.Geteuid() != 0 || unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]) != nil {
		return false
	}
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_SETUID
	return capabilities[0].Effective&needed == needed && mapped(nobody)
}

// SpareID returns a user and group ID for one VMM to run as.
func SpareID() int {
	if id := firstSpareID + rand.IntN(spareIDs); mapped(id) {
		return id
	}
	return nobody
}

// mapped reports whether id exists in this user namespace.
func mapped(id int) bool {
	table, err := os.ReadFile("/proc/self/uid_map")
	if err != nil {
		return os.IsNotExist(err) // a kernel with no user namespaces
	}
	for line := range strings.Lines(string(table)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= id && id < first+count {
			return true
		}
	}
	return false
}
