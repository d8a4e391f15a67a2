//go:build linux

package vmm

import (
	"math"
	"sync"
	"time"
)

// clockKHz is the rate of the host's time stamp counter, which an emulated guest reads as its own.
var clockKHz = sync.OnceValue(func() int64 {
	firstTicks, first := sampleClock()
	time.Sleep(10 * time.Millisecond)
	lastTicks, last := sampleClock()
	return int64(float64(lastTicks-firstTicks) / last.Sub(first).Seconds() / 1000)
})

// sampleClock keeps the tightest of several readings, since any one may be interrupted.
func sampleClock() (count uint64, at time.Time) {
	tightest := uint64(math.MaxUint64)
	for range 20 {
		before, now, after := ticks(), time.Now(), ticks()
		if after-before < tightest {
			tightest, count, at = after-before, before+(after-before)/2, now
		}
	}
	return count, at
}
