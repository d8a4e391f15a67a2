package gateway

import (
	"cmp"
	"fmt"

	"postern/dns"
)

// Limits bound what one sandbox can make its gateway do. Zero means the default.
type Limits struct {
	// Connections is how many may be open at once. The default is 1,024.
	Connections int
	// Requests is how many may be under way at once. The default is 2,048.
	Requests int
	// Names is how many different hosts may be used. The default is 10,000.
	Names int
	// Handshakes is how many TLS handshakes may start in a second. The default
	// is 2,000.
	Handshakes int
	// HeaderBytes bounds a request's line and headers. The default is 64 KiB.
	HeaderBytes int64
	// BodyBytes bounds a body that policy reads. The default is 32 MiB.
	BodyBytes int64
	// LogBytes is the size of log at which all traffic is refused. The default
	// is 1 GiB.
	LogBytes int64
	// CaptureBytes is how much of a captured body is kept. The default is 1 MiB.
	CaptureBytes int64
	// MemoryBytes bounds all that the guest makes the gateway hold. The default
	// is 128 MiB.
	MemoryBytes int64
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Connections:  cmp.Or(l.Connections, 1024),
		Requests:     cmp.Or(l.Requests, 2048),
		Names:        cmp.Or(l.Names, 10_000),
		Handshakes:   cmp.Or(l.Handshakes, 2000),
		HeaderBytes:  cmp.Or(l.HeaderBytes, 64<<10),
		BodyBytes:    cmp.Or(l.BodyBytes, 32<<20),
		LogBytes:     cmp.Or(l.LogBytes, 1<<30),
		CaptureBytes: cmp.Or(l.CaptureBytes, 1<<20),
		MemoryBytes:  cmp.Or(l.MemoryBytes, 128<<20),
	}
}

func (l Limits) check() error {
	if min(int64(min(l.Connections, l.Requests, l.Names, l.Handshakes)), l.HeaderBytes, l.BodyBytes, l.LogBytes, l.CaptureBytes, l.MemoryBytes) < 0 {
		return fmt.Errorf("a limit cannot be negative: %+v", l)
	}
	if l.Names > dns.MaxNames {
		return fmt.Errorf("limits.names is %d, but there are addresses for only %d", l.Names, dns.MaxNames)
	}
	return nil
}

// slots is a semaphore.
type slots chan struct{}

func newSlots(n int) slots { return make(slots, n) }

func (s slots) tryTake() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) release() { <-s }
