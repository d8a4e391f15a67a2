package memory

import "context"

// NewPart returns a lease for a request that the holder of l waits for. Its bytes
// count as those of l, so it never queues behind l, and it uses the [Request] bytes
// that l holds. Closing it returns only what it took.
func (l *Lease) NewPart() *Lease {
	if l == nil {
		return nil
	}
	return &Lease{budget: l.budget, whole: l}
}

func (l *Lease) takeFromWhole(ctx context.Context, use Use, n int64) error {
	if use == Request {
		return nil
	}
	if err := l.whole.Take(ctx, use, n); err != nil {
		return err
	}
	if !l.notePart(use, n) {
		return errEnded
	}
	return nil
}

// notePart counts bytes that the whole has taken, or returns them if the part has ended meanwhile.
func (l *Lease) notePart(use Use, n int64) bool {
	l.budget.pool.mu.Lock()
	defer l.budget.pool.mu.Unlock()
	l.held[use] += n
	if l.closed {
		l.giveAll()
	}
	return !l.closed
}
