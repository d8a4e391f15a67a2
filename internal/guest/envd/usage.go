//go:build linux

package envd

import (
	"errors"
	"math"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"postern/internal/server/e2b"
)

// A meter measures only when it is asked, so an idle guest stays idle.
type meter struct {
	mu         sync.Mutex // guards busy and idle
	busy, idle int64      // the processors' ticks at the last call
}

func (m *meter) serve(w http.ResponseWriter, _ *http.Request) {
	var disk unix.Statfs_t
	times, timesErr := os.ReadFile("/proc/stat")
	memory, memoryErr := os.ReadFile("/proc/meminfo")
	if err := errors.Join(timesErr, memoryErr, unix.Statfs("/", &disk)); err != nil {
		e2b.Reply(w, "", err)
		return
	}
	total := memoryBytes(string(memory), "MemTotal")
	e2b.Reply(w, e2b.Usage{
		CPUPercent: m.percent(string(times)),
		MemTotal:   total, MemUsed: total - memoryBytes(string(memory), "MemAvailable"), MemCache: memoryBytes(string(memory), "Cached"),
		DiskTotal: int64(disk.Blocks) * disk.Bsize, DiskUsed: int64(disk.Blocks-disk.Bavail) * disk.Bsize,
	}, nil)
}

// percent is how busy the processors were since the last call, or else since the boot.
func (m *meter) percent(stat string) float64 {
	var busy, idle int64
	all, _, _ := strings.Cut(stat, "\n")
	for column, field := range strings.Fields(all) {
		ticks, _ := strconv.ParseInt(field, 10, 64) // The first is the line's name.
		switch column {
		case 1, 2, 3, 6, 7, 8: // user, nice, system, irq, softirq and steal
			busy += ticks
		case 4, 5: // idle and iowait
			idle += ticks
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	share := float64(busy-m.busy) / float64(max(busy-m.busy+idle-m.idle, 1))
	m.busy, m.idle = busy, idle
	return math.Round(share*10_000) / 100
}

func memoryBytes(meminfo, name string) int64 {
	_, rest, _ := strings.Cut("\n"+meminfo, "\n"+name+":")
	number, _, _ := strings.Cut(rest, "kB")
	kibibytes, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64) // A line that is missing counts as none.
	return kibibytes << 10
}
