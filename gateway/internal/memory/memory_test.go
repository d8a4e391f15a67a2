package memory_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"postern/gateway/internal/memory"
	"postern/test/want"
)

const (
	kib   = 1 << 10
	mib   = 1 << 20
	limit = 128 * mib
)

// taking starts a Take, and returns once it has ended or is waiting.
func taking(t *testing.T, lease *memory.Lease, use memory.Use, n int64) chan error {
	result := make(chan error, 1)
	go func() { result <- lease.Take(t.Context(), use, n) }()
	synctest.Wait()
	return result
}

func TestOnlyWhatCanNeverFitIsRefusedAndTheKeyIsNamed(t *testing.T) {
	lease := memory.NewBudget(limit, nil).NewLease()
	err := lease.Take(t.Context(), memory.Work, limit)
	want.Error(t, err, "limits.memory")
	want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
	want.NoError(t, lease.Take(t.Context(), memory.Work, 100*mib))
	want.Error(t, lease.Take(t.Context(), memory.Work, 10*mib), "limits.memory")

	pooled := memory.NewBudget(limit, memory.NewPool(96*mib)).NewLease()
	want.Error(t, pooled.Take(t.Context(), memory.Work, 50*mib), "limits.total_memory")
	want.NoError(t, pooled.Take(t.Context(), memory.Work, 20*mib))
}

func TestALargeBodyWaitsAndAnOrdinaryRequestPassesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := memory.NewBudget(limit, nil)
		first := budget.NewLease()
		want.NoError(t, first.Take(t.Context(), memory.Body, 30*mib))
		second := taking(t, budget.NewLease(), memory.Body, 30*mib)
		want.Equal(t, len(second), 0)
		want.NoError(t, budget.NewLease().Take(t.Context(), memory.Body, 10*kib))
		first.Close()
		want.NoError(t, <-second)
	})
}

func TestAWaitThatEndsLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := memory.NewBudget(limit, nil)
		holder, closed := budget.NewLease(), budget.NewLease()
		want.NoError(t, holder.Take(t.Context(), memory.Body, 30*mib))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		want.Error(t, budget.NewLease().Take(ctx, memory.Body, 30*mib), "deadline")
		want.Error(t, budget.NewLease().Take(t.Context(), memory.Body, 30*mib), "other requests held it", "limits.memory")
		late := taking(t, closed, memory.Body, 30*mib)
		closed.Close()
		holder.Close()
		want.Error(t, <-late)
		want.Equal(t, budget.Held(), 0)
	})
}

func TestBusySandboxesLeaveAQuietOneItsRoom(t *testing.T) {
	pool := memory.NewPool(512 * mib)
	quiet := memory.NewBudget(limit, pool)
	var busy []*memory.Budget
	for range 20 {
		busy = append(busy, memory.NewBudget(limit, pool))
	}
	for _, budget := range busy {
		for _, use := range []memory.Use{memory.Body, memory.Work, memory.Stream, memory.Request} {
			for range 1000 {
				budget.NewLease().TryTake(use, 100*kib)
			}
		}
	}
	want.Equal(t, pool.Held() > 300*mib && pool.Held() <= 512*mib, true)
	want.Equal(t, quiet.NewLease().TryTake(memory.Body, 4*mib), true)
}

// Each request takes its memory in the gateway's order, with a body that grows.
func TestHonestRequestsAllFinishWithinTheLimits(t *testing.T) {
	want.Always(t, 100, func(r *rapid.T) {
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int64{kib, 500 * kib, 4 * mib, 16 * mib}), 1, 80).Draw(r, "sizes")
		pieces := rapid.Int64Range(1, 8).Draw(r, "pieces")
		total := rapid.SampledFrom([]int64{256 * mib, 1024 * mib}).Draw(r, "total")
		sandboxes := rapid.IntRange(1, 20).Draw(r, "sandboxes")
		synctest.Test(t, func(t *testing.T) {
			pool := memory.NewPool(total)
			var requests sync.WaitGroup
			for range sandboxes {
				budget := memory.NewBudget(limit, pool)
				for _, size := range sizes {
					requests.Go(func() {
						lease := budget.NewLease()
						defer lease.Close()
						take := func(use memory.Use, n int64) {
							want.NoError(t, lease.Take(t.Context(), use, n))
							want.Equal(t, budget.Held() <= limit && pool.Held() <= total, true)
							time.Sleep(time.Millisecond)
						}
						take(memory.Request, 64*kib)
						for range pieces {
							take(memory.Body, size/pieces)
						}
						take(memory.Work, size)
						take(memory.Stream, 512*kib)
					})
				}
			}
			requests.Wait()
			want.Equal(t, pool.Held(), 0)
		})
	})
}

func TestACrowdOfWaitersDoesNotHoldTheRoomThatItWaitsFor(t *testing.T) {
	for _, use := range []memory.Use{memory.Header, memory.Body} {
		synctest.Test(t, func(t *testing.T) {
			budget := memory.NewBudget(limit, nil)
			holder := budget.NewLease()
			want.NoError(t, holder.Take(t.Context(), use, 10*mib))
			want.NoError(t, holder.Take(t.Context(), use, 25*mib))
			want.NoError(t, budget.NewLease().Take(t.Context(), memory.Connection, 56*mib))
			var crowd sync.WaitGroup
			for range 900 {
				crowd.Go(func() {
					lease := budget.NewLease()
					defer lease.Close()
					want.NoError(t, lease.Take(t.Context(), memory.Header, 16*kib))
					want.NoError(t, lease.Take(t.Context(), memory.Request, 64*kib))
					want.NoError(t, lease.Take(t.Context(), use, 30*mib))
					want.Equal(t, lease.Held(memory.Request), 64*kib)
				})
			}
			synctest.Wait()
			want.NoError(t, <-taking(t, budget.NewLease(), memory.Request, 64*kib))
			holder.Close()
			crowd.Wait()
		})
	}
}
