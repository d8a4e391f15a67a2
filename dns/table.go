package dns

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"
)

// Names get the addresses 198.18.1.0 to 198.19.255.254. The range is reserved
// for benchmarks, so no real host has one, and clients do not take it for private.
const (
	firstAddress = 198<<24 | 18<<16 | 1<<8
	lastAddress  = 198<<24 | 19<<16 | 255<<8 | 254

	// MaxNames is the most that a table can hold.
	MaxNames = lastAddress - firstAddress + 1
)

// ErrTableFull means that a sandbox has asked for too many different names.
var ErrTableFull = errors.New("the name table is full")

// A Table gives each name a made-up address. An address is never given out
// again, so a client's stale cache cannot lead to another name.
type Table struct {
	limit int

	mu      sync.RWMutex
	names   []string
	indexes map[string]uint32
}

// NewTable returns a table for at most limit names.
func NewTable(limit int) *Table {
	return &Table{limit: min(limit, MaxNames), indexes: map[string]uint32{}}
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
	binary.BigEndian.PutUint32(octets[:], firstAddress+index)
	return netip.AddrFrom4(octets), nil
}

// Name returns the name that was given this address.
func (t *Table) Name(address netip.Addr) (string, bool) {
	address = address.Unmap()
	if !address.Is4() {
		return "", false
	}
	index := binary.BigEndian.Uint32(address.AsSlice()) - firstAddress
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
