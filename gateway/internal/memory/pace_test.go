package memory_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"postern/gateway/internal/memory"
	"postern/test/want"
)

func TestBusySandboxesShareHalfTheCoresOnlyBesideAQuietOne(t *testing.T) {
	const work, length = time.Millisecond, 10 * time.Second
	for _, hasQuiet := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			pool, end := memory.NewPool(limit), time.Now().Add(length)
			var all sync.WaitGroup
			// repeat returns how often the work was done.
			repeat := func(workers int, work, pause time.Duration) *atomic.Int64 {
				budget, done := memory.NewBudget(limit, pool), new(atomic.Int64)
				for range workers {
					all.Go(func() {
						for time.Now().Before(end) {
							budget.Pace(t.Context(), work)
							done.Add(1)
							time.Sleep(pause)
						}
					})
				}
				return done
			}
			cores := runtime.NumCPU()
			few, many := repeat(cores, work, work), repeat(10*cores, work, work)
			if !hasQuiet {
				all.Wait()
				want.Equal(t, few.Load() > int64(cores)*int64(length/work)*99/100, true)
				return
			}
			quiet := repeat(1, work/10, 10*work)
			all.Wait()
			want.Equal(t, quiet.Load(), int64(length/(10*work)))
			quarter := float64(cores) * float64(length/work) / 4
			for _, done := range []*atomic.Int64{few, many} {
				if share := float64(done.Load()) / quarter; share < 0.95 || share > 1.05 {
					t.Errorf("a busy sandbox got %.2f of its share", share)
				}
			}
		})
	}
}
