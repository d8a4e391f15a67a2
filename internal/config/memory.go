package config

import (
	"cmp"
	"fmt"
	"math"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	defaultMemory = 128 << 20
	// leastMemory has room for a few connections, and for a request on each.
	leastMemory = 8 << 20
	// leastDefaultTotal lets one sandbox use all of defaultMemory.
	leastDefaultTotal = 256 << 20
)

// GatewayMemory returns limits.memory, or its default.
func (o *Options) GatewayMemory() int64 { return cmp.Or(o.Limits.MemoryBytes, defaultMemory) }

// TotalMemory returns limits.total_memory, or its default on this host.
func (o *Options) TotalMemory() int64 {
	if o.Serve.TotalMemory != 0 {
		return o.Serve.TotalMemory
	}
	return defaultTotal(memlimit.FromSystem, memlimit.FromCgroup)
}

// defaultTotal is a quarter of the lowest bound that is known. The guests need the rest.
func defaultTotal(bounds ...memlimit.Provider) int64 {
	lowest := uint64(math.MaxUint64)
	for _, read := range bounds {
		if bound, err := read(); err == nil {
			lowest = min(lowest, bound)
		}
	}
	if lowest == math.MaxUint64 {
		return leastDefaultTotal
	}
	return max(int64(lowest/4), leastDefaultTotal)
}

func parseMemory(text string) (int64, error) {
	size, err := ParseSize(text)
	if err == nil && size < leastMemory {
		return 0, fmt.Errorf("%q is too little memory for a gateway to serve requests: use %dM or more", text, leastMemory>>20)
	}
	return size, err
}
