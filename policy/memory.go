package policy

import (
	"slices"
	"sync"
)

// What one memory holds at most.
const (
	maxRemembered = 512
	maxKeyBytes   = 1024
)

// A memory keeps decisions under just the parts of the input that the rules read.
type memory struct {
	mu        sync.Mutex
	decisions map[string]Decision
}

// Remembering returns p with a memory of its own for its decisions. Give each
// sandbox one, since the speed of a shared one would tell what another had asked.
func (p *Policy) Remembering() *Policy {
	own := *p
	own.memory = &memory{}
	return &own
}

func (m *memory) recall(key []byte) (Decision, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	d, known := m.decisions[string(key)]
	return d.clone(), known
}

func (m *memory) keep(key []byte, d Decision) {
	size := 0
	for _, message := range slices.Concat(d.Reasons, d.Withhold, d.Alerts) {
		size += len(message)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.decisions == nil {
		m.decisions = map[string]Decision{}
	} else if len(m.decisions) == maxRemembered {
		clear(m.decisions)
	}
	if size <= maxKeyBytes {
		m.decisions[string(key)] = d.clone()
	}
}

func (d Decision) clone() Decision {
	d.Reasons, d.Withhold, d.Alerts = slices.Clone(d.Reasons), slices.Clone(d.Withhold), slices.Clone(d.Alerts)
	return d
}
