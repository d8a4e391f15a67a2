//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"postern/internal/machine/host"
	"postern/internal/machine/keeper"
	"postern/internal/machine/space"
	"postern/tap"
)

const (
	guestProgram = "postern-guest"
	bootTimeout  = 3 * time.Minute
)

// FindGuestProgram returns the path of postern-guest.
func FindGuestProgram() (string, error) {
	if named := os.Getenv("POSTERN_GUEST"); named != "" {
		if _, err := exec.LookPath(named); err != nil {
			return "", fmt.Errorf("POSTERN_GUEST: %w", err)
		}
		return filepath.Abs(named)
	}
	var places []string
	if self, err := os.Executable(); err == nil {
		dir := filepath.Dir(self)
		places = []string{filepath.Join(dir, guestProgram), filepath.Join(dir, "../lib/postern", guestProgram)}
	}
	for _, place := range append(places, guestProgram) {
		if found, err := exec.LookPath(place); err == nil {
			return found, nil
		}
	}
	return "", errors.New("postern-guest is not beside postern, in ../lib/postern or on PATH: `make build` builds both")
}

// launch is one attempt at a boot.
type launch struct {
	program   string // postern-guest
	id        string
	plan      keeper.Plan
	info      Info
	workspace string
	disks     map[string]string
	hardware  hardware
	restored  bool
	cgroups   host.Cgroups
	hostDisk  space.Disk
	timeout   time.Duration
	// start sets the guest going once its namespaces exist.
	start func(context.Context, *keeper.Keeper) (pauser, error)
}

func (l launch) boot(ctx context.Context) (*Machine, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	m := &Machine{info: l.info, workspace: l.workspace, disks: l.disks, checked: recallDisks(l.disks), hardware: l.hardware, room: room{disk: l.hostDisk}}
	m.life, m.stop = context.WithCancelCause(context.Background())
	m.console = &console{halted: func() { m.stop(ErrStopped) }}
	var err error
	m.cgroup, err = l.cgroups.New(l.id, l.info.CPUs, l.info.MemoryBytes)
	if err != nil {
		return nil, err
	}
	m.keeper, err = keeper.Start(l.program, l.id, m.cgroup, m.console)
	if err != nil {
		m.removeCgroup()
		return nil, err
	}
	context.AfterFunc(m.life, m.keeper.Kill)
	go func() {
		<-m.keeper.Done()
		m.stop(ErrStopped)
	}()

	// Ending the machine's life is what interrupts each step of a boot.
	ctx, cancel := context.WithTimeoutCause(ctx, l.timeout, fmt.Errorf("%w: it did not answer within %s", ErrStopped, l.timeout))
	defer cancel()
	detach := context.AfterFunc(ctx, func() { m.stop(context.Cause(ctx)) })
	m.network = &tap.Network{}
	err = l.bringUp(m)
	if err == nil && detach() {
		return m, nil
	}
	return nil, m.abortBoot(ctx, err)
}

func (l launch) bringUp(m *Machine) error {
	sockets, err := m.keeper.Build(l.plan)
	if err != nil {
		return err
	}
	network, err := tap.Listen(sockets)
	if err != nil {
		return err
	}
	m.network = network
	m.control, err = l.start(m.life, m.keeper)
	if err != nil {
		return err
	}
	if l.info.VMM != None {
		defer m.Starting()()
		m.startWatchingRoom()
	}
	if l.restored {
		defer m.callAgent()()
	}
	return m.connect()
}

// abortBoot cleans up after a failed boot and explains it.
func (m *Machine) abortBoot(ctx context.Context, err error) error {
	if cause := m.Err(); cause != nil && !errors.As(err, new(keeper.Refusal)) {
		err = cause
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	m.Close()
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("boot with %s: %w%s", m.info.VMM, err, m.console.lastLines())
}
