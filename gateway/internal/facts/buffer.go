package facts

import (
	"context"
	"math/bits"
	"sync"
	"time"
	"unsafe"

	"postern/gateway/internal/memory"
)

const (
	smallestBuffer = 1 << 10
	// A larger buffer is not kept, since no lease pays for one that lies idle.
	largestPooled = 4 << 20
	// sizeClasses is four for each doubling from 32 elements to largestPooled.
	sizeClasses = 68
	// reserveStep saves a trip to the lease for each small allocation.
	reserveStep = 16 << 10
)

// An account is what this package holds of a lease, for one use.
type account struct {
	lease *memory.Lease
	use   memory.Use
	clock *clock
	held  int64
	// spare is the part of held that reserve has not yet handed out.
	spare int64
}

func (a *account) take(ctx context.Context, n int64) error {
	defer a.clock.excuse(time.Now())
	if err := a.lease.Take(ctx, a.use, n); err != nil {
		return err
	}
	a.held += n
	return nil
}

func (a *account) give(n int64) {
	a.lease.Give(a.use, n)
	a.held -= n
}

// reserve pays for n bytes that are kept until the account is closed.
func (a *account) reserve(ctx context.Context, n int) error {
	if missing := int64(n) - a.spare; missing > 0 {
		if err := a.take(ctx, missing+reserveStep); err != nil {
			return err
		}
		a.spare += missing + reserveStep
	}
	a.spare -= int64(n)
	return nil
}

func (a *account) close() {
	a.give(a.held)
	a.spare = 0
}

// A slicePool keeps slices for reuse, by size. T holds no pointers.
type slicePool[T any] struct {
	classes [sizeClasses]sync.Pool
}

var bytePool slicePool[byte]

// sizeClass rounds n up by less than a quarter.
func sizeClass(n int) (class, size int) {
	shift := bits.Len(uint(n-1)) - 3
	quarters := (n-1)>>shift + 1
	return (shift-3)*4 + quarters - 5, quarters << shift
}

func sizeOf[T any](n int) int64 {
	var element T
	return int64(n) * int64(unsafe.Sizeof(element))
}

// grow moves s to a slice that has room for n elements, and pays for that.
// After an error s is unchanged.
func (p *slicePool[T]) grow(ctx context.Context, a *account, s []T, n int) ([]T, error) {
	n = max(n, smallestBuffer/int(sizeOf[T](1)))
	class, size := sizeClass(n)
	isPooled := sizeOf[T](size) <= largestPooled
	if !isPooled {
		size = n
	}
	if err := a.take(ctx, sizeOf[T](size)); err != nil {
		return s, err
	}
	var larger []T
	if isPooled {
		if kept, ok := p.classes[class].Get().(*[]T); ok {
			larger = *kept
		}
	}
	if larger == nil {
		larger = make([]T, 0, size)
	}
	larger = append(larger, s...)
	p.free(a, s)
	return larger, nil
}

// free takes back a slice that grow returned.
func (p *slicePool[T]) free(a *account, s []T) {
	if cap(s) == 0 {
		return
	}
	a.give(sizeOf[T](cap(s)))
	class, size := sizeClass(cap(s))
	if size == cap(s) && sizeOf[T](size) <= largestPooled {
		p.classes[class].Put(new(s[:0]))
	}
}
