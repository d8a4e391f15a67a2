//go:build linux

package machine

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const controlTimeout = 30 * time.Second

// stillness has the reasons for which a guest's processors are stopped. They run when there is none.
type stillness struct {
	mu sync.Mutex // is held while the VMM is told, and guards reasons
	reasons
}

type reasons struct {
	isPaused bool
	holds    int
}

func (r reasons) exist() bool { return r.isPaused || r.holds > 0 }

// Pause stops the guest's processors.
func (m *Machine) Pause() error { return m.changeReasons(func(r *reasons) { r.isPaused = true }) }

// Resume undoes Pause. A guest that is also held stays so.
func (m *Machine) Resume() error { return m.changeReasons(func(r *reasons) { r.isPaused = false }) }

// Hold stops the guest's processors until release is called, whatever Pause and Resume do meanwhile.
// A guest that cannot go on then is ended.
func (m *Machine) Hold() (release func(), err error) {
	if err := m.changeReasons(func(r *reasons) { r.holds++ }); err != nil {
		return nil, err
	}
	return func() {
		if err := m.changeReasons(func(r *reasons) { r.holds-- }); err != nil {
			m.stop(err)
		}
	}, nil
}

func (m *Machine) changeReasons(change func(*reasons)) error {
	if err := m.Err(); err != nil {
		return err
	}
	m.still.mu.Lock()
	defer m.still.mu.Unlock()
	next := m.still.reasons
	change(&next)
	if next.exist() != m.still.exist() {
		tell := m.control.Resume
		if next.exist() {
			tell = m.control.Pause
		}
		ctx, cancel := context.WithTimeout(m.life, controlTimeout)
		defer cancel()
		if err := tell(ctx); err != nil {
			return fmt.Errorf("pause or resume the guest: %w", err)
		}
	}
	m.still.reasons = next
	m.paused.Store(next.exist())
	return nil
}
