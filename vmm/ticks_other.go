//go:build linux && !amd64

package vmm

import "time"

func ticks() uint64 { return uint64(time.Now().UnixNano()) }
