package gateway

import "postern/gateway/internal/memory"

// A MemoryPool bounds what several gateways hold together, and shares it fairly.
type MemoryPool struct{ pool *memory.Pool }

// NewMemoryPool returns a pool of so many bytes.
func NewMemoryPool(bytes int64) *MemoryPool { return &MemoryPool{memory.NewPool(bytes)} }

// Held returns how many bytes the gateways hold now.
func (p *MemoryPool) Held() int64 { return p.pool.Held() }

// newBudget takes a nil pool.
func (p *MemoryPool) newBudget(limit int64) *memory.Budget {
	if p == nil {
		return memory.NewBudget(limit, nil)
	}
	return memory.NewBudget(limit, p.pool)
}
