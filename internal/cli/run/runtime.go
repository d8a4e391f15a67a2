package run

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// ballast is never touched, so it takes no memory. It lets a small heap gather that
// much more garbage between collections, which would otherwise come every few hundred requests.
var ballast []byte //nolint:unused // It only has to stay alive.

// tuneRuntime yields to GOGC and GOMAXPROCS.
var tuneRuntime = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 16<<20)
	}
	// Guests share the cores. With few threads, each that loses its core stalls a large part of all requests.
	threads := runtime.GOMAXPROCS(0)
	if os.Getenv("GOMAXPROCS") == "" && threads <= 4 {
		runtime.GOMAXPROCS(2 * threads)
	}
})

// limitGrowth has the collector keep the process within room bytes of its present
// size, so call it once the policies are loaded. It yields to GOMEMLIMIT.
func limitGrowth(room int64) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	held, _ := readMemory()
	keepLimit(held + room)
}

// keepLimit sets the runtime's limit now and after each collection. What no lease covers,
// such as a reloaded policy or idle sandboxes, can outgrow any fixed limit, and the
// collector would then run without pause. So the limit stays a quarter above what is in use.
func keepLimit(limit int64) {
	_, inUse := readMemory()
	debug.SetMemoryLimit(max(limit, inUse+inUse/4))
	// It holds a pointer, or the runtime would pack it with objects that live on.
	garbage := new(*byte)
	runtime.AddCleanup(garbage, keepLimit, limit)
}

// readMemory returns what the runtime holds, and the part that the last collection could not free.
func readMemory() (held, inUse int64) {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/unused:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/gc/heap/live:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	total, released, free, unused, objects, live := value(0), value(1), value(2), value(3), value(4), value(5)
	held = total - released
	return held, held - free - unused - objects + live
}
