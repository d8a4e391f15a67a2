package run

import (
	"os"
	"runtime"
	"sync"
)

// ballast is never touched, so it takes no memory. It lets a small heap gather that
// much more garbage between collections, which would otherwise come every few hundred requests.
var ballast []byte //nolint:unused // It only has to stay alive.

// tuneRuntime yields to GOGC and GOMAXPROCS.
var tuneRuntime = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 8<<20)
	}
	// Guests share the cores. With few threads, each that loses its core stalls a large part of all requests.
	if threads := runtime.GOMAXPROCS(0); os.Getenv("GOMAXPROCS") == "" && threads <= 4 {
		runtime.GOMAXPROCS(2 * threads)
	}
})
