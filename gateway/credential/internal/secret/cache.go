package secret

import (
	"context"
	"sync"
	"time"
)

const (
	fetchTimeout = time.Minute
	// These two keep a guest from hammering a token endpoint or a vault.
	retryAfter = time.Second
	minAge     = 30 * time.Second
)

// A Fetch gets a value, and says how long to use it.
type Fetch func(context.Context) (Value, time.Duration, error)

// A Cache is a [Source] that fetches once for all who are waiting. The fetch
// belongs to none of them, so it outlives any who give up.
type Cache struct {
	fetch Fetch

	mu     sync.Mutex // guards latest, and the times in it
	latest *attempt
}

type attempt struct {
	done  chan struct{} // closed once value and err are set
	value Value
	err   error
	// Both are zero while the fetch runs.
	finished, expires time.Time
}

// NewCache returns a Cache that has not fetched yet.
func NewCache(fetch Fetch) *Cache { return &Cache{fetch: fetch} }

// Get implements [Source].
func (c *Cache) Get(ctx context.Context) (Value, error) {
	c.mu.Lock()
	current := c.latest
	if current == nil || !current.finished.IsZero() && !now().Before(current.expires) {
		current = c.start()
		go c.finish(context.Background(), current)
	}
	c.mu.Unlock()
	select {
	case <-current.done:
		return current.value, current.err
	case <-ctx.Done():
		return Value{}, ctx.Err()
	}
}

// Expire makes the next Get fetch again, unless the value is new.
func (c *Cache) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest != nil && !c.latest.finished.IsZero() && now().Sub(c.latest.finished) >= minAge {
		c.latest = nil
	}
}

func (c *Cache) start() *attempt {
	c.latest = &attempt{done: make(chan struct{})}
	return c.latest
}

func (c *Cache) finish(ctx context.Context, a *attempt) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var life time.Duration
	a.value, life, a.err = c.fetch(ctx)
	if a.err != nil {
		life = retryAfter
	}
	c.mu.Lock()
	a.finished = now()
	a.expires = a.finished.Add(life)
	c.mu.Unlock()
	close(a.done)
}

// now is the wall clock: tokens also age while a laptop sleeps.
func now() time.Time { return time.Now().Round(0) }
