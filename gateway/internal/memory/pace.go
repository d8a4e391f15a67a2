package memory

import (
	"context"
	"maps"
	"runtime"
	"sync"
	"time"
)

// Go's scheduler knows nothing of sandboxes, and would put a quiet one's request behind
// thousands of another's. So work is charged at an estimate of its processor time. While
// any sandbox is quiet, the busy ones share half of the cores evenly.
const (
	// A quiet sandbox uses at most one part in quietPart of a core, and quietBurst at once.
	quietPart  = 20
	quietBurst = 5 * time.Millisecond
	// A sandbox counts as busy or quiet for this long after its last work.
	paceMemory = time.Second

	// timePerByte is about what it takes to read, decode, parse or send a byte.
	timePerByte = 2 * time.Nanosecond
)

// A pacer spaces out the work of a pool's busy sandboxes.
type pacer struct {
	// mu guards the pacer and each budget's pace.
	mu          sync.Mutex
	busy, quiet map[*pace]time.Time
	swept       time.Time
}

// A pace is one sandbox's recent work.
type pace struct {
	// paidAt is when a quiet sandbox would have done all of it.
	paidAt time.Time
	// readyAt is when its next work may start.
	readyAt time.Time
}

// charge returns how long the work must wait, and how long it makes the next wait.
func (p *pacer) charge(own *pace, work time.Duration, now time.Time) (wait, share time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forgetIdle(now)
	owed := min(max(own.paidAt.Sub(now), 0)+work*quietPart, paceMemory)
	own.paidAt = now.Add(owed)
	if owed <= quietBurst*quietPart && !own.readyAt.After(now) {
		delete(p.busy, own)
		p.quiet[own] = now
		return 0, 0
	}
	delete(p.quiet, own)
	p.busy[own] = now
	if len(p.quiet) == 0 {
		return 0, 0
	}
	wait = max(own.readyAt.Sub(now), 0)
	share = work * time.Duration(2*len(p.busy)) / time.Duration(runtime.NumCPU())
	own.readyAt = now.Add(wait + share)
	p.busy[own] = own.readyAt
	return wait, share
}

// refund is for work that was given up while it waited.
func (p *pacer) refund(own *pace, share time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	own.readyAt = own.readyAt.Add(-share)
}

func (p *pacer) forgetIdle(now time.Time) {
	if now.Sub(p.swept) < paceMemory/10 {
		return
	}
	p.swept = now
	isIdle := func(_ *pace, last time.Time) bool { return now.Sub(last) > paceMemory }
	maps.DeleteFunc(p.busy, isIdle)
	maps.DeleteFunc(p.quiet, isIdle)
}

// Pace waits until the sandbox may do work that takes about so long, or until ctx ends.
func (b *Budget) Pace(ctx context.Context, work time.Duration) {
	if unused := b.wait(ctx, work); unused > 0 {
		b.pool.pacer.refund(&b.pace, unused)
	}
}

// wait returns what the work was charged, if ctx ended first.
func (b *Budget) wait(ctx context.Context, work time.Duration) time.Duration {
	if !b.isShared {
		return 0
	}
	wait, share := b.pool.pacer.charge(&b.pace, work, time.Now())
	if wait == 0 {
		return 0
	}
	select {
	case <-time.After(wait):
		return 0
	case <-ctx.Done():
		return share
	}
}

// Pay is [Budget.Pace] for work that is done already, and so is never refunded.
func (l *Lease) Pay(ctx context.Context, work time.Duration) {
	if l != nil {
		l.budget.wait(ctx, work)
	}
}

// PaceBytes is for work on n bytes. [Lease.Take] does it for the bytes that it takes.
func (l *Lease) PaceBytes(ctx context.Context, n int64) {
	if l != nil {
		l.budget.Pace(ctx, time.Duration(n)*timePerByte)
	}
}
