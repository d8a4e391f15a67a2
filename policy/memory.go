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

// A memory keeps answers under just the parts of the input that the rules read.
type memory struct {
	decisions answers[Decision]
	needs     answers[BodyFacts]
}

type answers[V any] struct {
	mu    sync.Mutex
	byKey map[string]V
}

// keyBuffers saves an allocation for each question.
var keyBuffers = sync.Pool{New: func() any { return new([maxKeyBytes]byte) }}

// Remembering returns p with a memory of its own for its decisions and needs. Give each
// sandbox one, since the speed of a shared one would tell what another had asked.
func (p *Policy) Remembering() *Policy {
	own := *p
	own.memory = &memory{}
	return &own
}

func (a *answers[V]) recall(key []byte) (V, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	answer, known := a.byKey[string(key)]
	return answer, known
}

func (a *answers[V]) keep(key []byte, answer V) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byKey == nil {
		a.byKey = map[string]V{}
	} else if len(a.byKey) == maxRemembered {
		clear(a.byKey)
	}
	a.byKey[string(key)] = answer
}

func (d Decision) isSmall() bool {
	size := 0
	for _, message := range slices.Concat(d.Reasons, d.Withhold, d.Alerts, d.Asks, d.Marks) {
		size += len(message)
	}
	return size <= maxKeyBytes
}

func (d Decision) clone() Decision {
	d.Reasons = slices.Clone(d.Reasons)
	d.Withhold = slices.Clone(d.Withhold)
	d.Alerts = slices.Clone(d.Alerts)
	d.Asks = slices.Clone(d.Asks)
	d.Marks = slices.Clone(d.Marks)
	return d
}
