//go:build linux

// Package machine boots a guest behind its own network namespace and runs
// commands in it. It knows nothing of policy: the caller serves the guest's
// connections and queries.
package machine

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"

	"github.com/hashicorp/yamux"

	"postern/internal/dirs"
	"postern/internal/machine/keeper"
	"postern/internal/stored"
	"postern/tap"
)

var (
	// ErrStopped means that the guest powered off, crashed or was killed.
	ErrStopped = errors.New("the guest stopped")
	// ErrClosed means that Close was called.
	ErrClosed = errors.New("the machine is closed")
)

type pauser interface {
	Pause(context.Context) error
	Resume(context.Context) error
}

// Machine is a running guest. Its methods may be called concurrently.
type Machine struct {
	info      Info
	hardware  hardware
	workspace string
	// disks maps the VMM's name of each read-only disk to the host's path.
	disks map[string]string
	// checked has their content at the start.
	checked map[string]stored.Known
	cgroup  *os.File

	keeper  *keeper.Keeper
	network *tap.Network
	session *yamux.Session
	opening atomic.Int32 // streams that wait for the agent to accept earlier ones
	console *console
	control pauser
	still   stillness
	room    room
	// paused is set while its processors are stopped, and missedBeat each time that its agent is late.
	paused, missedBeat atomic.Bool

	// life ends, with the reason as its cause, when the guest is of no more use.
	life context.Context
	stop context.CancelCauseFunc
}

// Boot starts a machine and returns once its agent has answered. The context
// bounds the boot only.
func Boot(ctx context.Context, config Config) (*Machine, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config = config.normal()
	program, err := FindGuestProgram()
	if err != nil {
		return nil, err
	}
	if config.VMM == None {
		return bootNone(ctx, config, program)
	}
	if config.Folder == "" {
		config.Folder, err = dirs.Cache()
		if err != nil {
			return nil, err
		}
	}
	if err := config.hostDisk().Check("a new guest"); err != nil {
		return nil, err
	}
	if config.Snapshot != "" {
		return restore(ctx, config, program)
	}
	return bootVirtual(ctx, config, program)
}

// Info says what was booted.
func (m *Machine) Info() Info { return m.info }

// TCP accepts every connection that the guest makes, as a *net.TCPConn whose
// LocalAddr is the address that the guest dialled. Closing it cuts off new
// connections and leaves the machine running.
func (m *Machine) TCP() net.Listener { return m.network.TCP }

// DNS receives the guest's UDP to port 53 of any address.
func (m *Machine) DNS() *net.UDPConn { return m.network.DNS }

// Drops reports rejected packets until the machine is closed.
func (m *Machine) Drops() <-chan tap.Drop { return m.network.Drops }

// Done is closed when the guest has stopped, for whatever reason.
func (m *Machine) Done() <-chan struct{} { return m.life.Done() }

// Err says why Done is closed, and is nil until it is.
func (m *Machine) Err() error { return context.Cause(m.life) }

// Close destroys the machine and returns when its processes are gone. The
// namespace goes with the last connection that the caller accepted from it.
func (m *Machine) Close() error {
	m.stop(ErrClosed)
	m.keeper.Kill()
	if m.session != nil {
		m.session.Close()
	}
	m.network.Close()
	m.keeper.Close()
	m.removeCgroup()
	return nil
}

func (m *Machine) removeCgroup() {
	if m.cgroup != nil {
		m.cgroup.Close()
		os.Remove(m.cgroup.Name())
	}
}
