//go:build linux

package sandbox

import (
	"context"
	"net"
	"strings"

	"postern/audit"
	"postern/internal/dirs"
	"postern/internal/machine"
)

func (s *Sandbox) machineConfig() machine.Config {
	o := s.options.Machine
	state, _ := dirs.State() // Open fails if there is none.
	return machine.Config{
		ID: s.ID, VMM: o.VMM, Accel: o.Accel, Image: o.Image, CPUs: o.CPUs, MemoryBytes: o.Memory, DiskBytes: o.Disk,
		Hide: []string{s.options.Audit.Dir, state}, Notice: s.voice.Always,
	}
}

// boot starts a machine, puts the gateway behind it, and has it trust the gateway.
func (s *Sandbox) boot() (*machine.Machine, error) {
	m, err := machine.Boot(s.life, s.machineConfig())
	if err != nil {
		return nil, err
	}
	s.machine.Store(m)
	s.start.VMM, s.start.Image = m.Info().VMM, m.Info().Image
	if err := s.begin(); err != nil {
		return nil, err
	}
	s.serve(func() error { return s.Serve(m.TCP()) })
	s.serve(func() error { return s.ServeDNS(m.DNS()) })
	s.work.Go(func() {
		for drop := range m.Drops() {
			s.Dropped(drop.Protocol, drop.Destination)
		}
	})
	setup := machine.Setup{CA: s.CA(), User: s.options.Task.User}
	for _, login := range s.credentials.GitLogins() {
		setup.GitLogins = append(setup.GitLogins, machine.GitLogin(login))
	}
	_, files := s.registries.GuestSettings()
	for _, file := range files {
		setup.Files = append(setup.Files, machine.File(file))
	}
	return m, m.Prepare(s.life, setup)
}

// exec records a command and runs it. Arguments may hold anything, so they are kept only on request.
func (s *Sandbox) exec(ctx context.Context, phase string, command machine.Command) (int, error) {
	record := &audit.Record{Kind: audit.KindCommand, Phase: phase, Command: command.Args[:1]}
	if s.options.Audit.RecordArguments {
		record.Command = command.Args
	}
	for _, entry := range command.Env {
		name, _, _ := strings.Cut(entry, "=")
		record.Env = append(record.Env, name)
	}
	if err := s.log.Write(record); err != nil {
		return 0, err
	}
	return s.machine.Load().Run(ctx, command)
}

// Proxy serves an explicit proxy's clients, in place of a machine.
func (s *Sandbox) Proxy(listener net.Listener) error {
	s.start.VMM = "proxy"
	if err := s.begin(); err != nil {
		return err
	}
	s.serve(func() error { return s.ServeProxy(listener) })
	return nil
}
