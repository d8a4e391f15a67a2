package dns

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"
)

// DefaultRange is reserved for benchmarks, so no real host is in it, and few clients take it for private.
var DefaultRange = netip.MustParsePrefix("198.18.0.0/15")

const (
	// No name gets one of a range's first addresses, where the default range has the guest's link, nor its last.
	skipped  = 256
	reserved = skipped + 1

	// MaxNames is the most that a table can hold.
	MaxNames = 1<<17 - reserved
)

// Capacity is how many names an IPv4 range has addresses for.
func Capacity(addresses netip.Prefix) int {
	size := int64(1) << (32 - addresses.Bits())
	return int(min(max(size-reserved, 0), MaxNames))
}

// ErrTableFull means that a sandbox has asked for too many different names.
var ErrTableFull = errors.New("the name table is full")

// A Table gives each name a made-up address. An address is never given out
// again, so a client's stale cache cannot lead to another name.
type Table struct {
	limit int
	first uint32

	mu      sync.RWMutex
	names   []string
	indexes map[string]uint32
}

// NewTable returns a table for at most limit names in [DefaultRange].
func NewTable(limit int) *Table { return NewTableIn(DefaultRange, limit) }

// NewTableIn returns a table for at most limit names in an IPv4 range.
func NewTableIn(addresses netip.Prefix, limit int) *Table {
	first := binary.BigEndian.Uint32(addresses.Masked().Addr().AsSlice()) + skipped
	return &Table{limit: min(limit, Capacity(addresses)), first: first, indexes: map[string]uint32{}}
}

// Address returns the address of a canonical name, and assigns one if need be.
func (t *Table) Address(name string) (netip.Addr, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	index, known := t.indexes[name]
	if !known {
		if len(t.names) >= t.limit {
			return netip.Addr{}, ErrTableFull
		}
		index = uint32(len(t.names))
		t.indexes[name] = index
		t.names = append(t.names, name)
	}
	var octets [4]byte
	binary.BigEndian.PutUint32(octets[:], t.first+index)
	return netip.AddrFrom4(octets), nil
}

// Name returns the name that was given this address.
func (t *Table) Name(address netip.Addr) (string, bool) {
	address = address.Unmap()
	if !address.Is4() {
		return "", false
	}
	index := binary.BigEndian.Uint32(address.AsSlice()) - t.first
	t.mu.RLock()
	defer t.mu.RUnlock()
	if index >= uint32(len(t.names)) {
		return "", false
	}
	return t.names[index], true
}

// Names returns every name. Asking a new table for them in turn gives each the same address.
func (t *Table) Names() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Clone(t.names)
}
