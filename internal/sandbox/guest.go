//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"

	"postern/audit"
	"postern/internal/dirs"
	"postern/internal/machine"
)

func (p *Profile) machineConfig() machine.Config {
	o := p.options.Machine
	state, _ := dirs.State() // Open fails if there is none.
	return machine.Config{
		VMM: o.VMM, Accel: o.Accel, Image: o.Image, CPUs: o.CPUs, MemoryBytes: o.Memory, DiskBytes: o.Disk, Cold: o.Cold,
		Folder: p.Folder, Cgroups: p.Cgroups, Hide: []string{p.options.Audit.Dir, state}, Notice: p.notifyOnce,
	}
}

// notifyOnce spares a server's operator the same line for each sandbox.
func (p *Profile) notifyOnce(line string) {
	if _, repeated := p.notified.LoadOrStore(line, true); !repeated {
		p.Notifier.Always(line)
	}
}

// Boot starts a machine that trusts this sandbox's gateway, and has it make dirs.
func (s *Sandbox) Boot(dirs ...string) error {
	if err := s.Restore(""); err != nil {
		return err
	}
	setup := machine.Setup{CA: s.inherited.Gateway.Certificate, User: s.Defaults().User, Dirs: dirs}
	if dir := s.Defaults().Dir; dir != "" {
		setup.Dirs = append(setup.Dirs, dir)
	}
	for _, login := range s.credentials.GitLogins() {
		setup.GitLogins = append(setup.GitLogins, machine.GitLogin(login))
	}
	_, files := s.profile.registries.GuestSettings()
	for _, file := range files {
		setup.Files = append(setup.Files, machine.File(file))
	}
	return s.Machine().Prepare(s.life, setup)
}

// Restore starts the machine that Save stored in a folder.
func (s *Sandbox) Restore(snapshot string) error {
	config := s.profile.machineConfig()
	config.ID, config.Snapshot = s.ID, snapshot
	m, err := machine.Boot(s.life, config)
	s.machine.Store(m)
	return err
}

// Machine is nil before a boot.
func (s *Sandbox) Machine() *machine.Machine { return s.machine.Load() }

// Defaults returns the variables, user and folder that a command starts with.
func (s *Sandbox) Defaults() machine.Command {
	image := s.Machine().Info().Defaults
	return machine.Command{Env: slices.Concat(image.Env, s.env), User: cmp.Or(s.options.Task.User, image.User), Dir: image.Dir}
}

// Begin puts the gateway behind the machine.
func (s *Sandbox) Begin() error {
	m := s.Machine()
	s.start.VMM, s.start.Image = m.Info().VMM, m.Info().Image
	if err := s.begin(); err != nil {
		return err
	}
	s.serve(func() error { return s.Serve(m.TCP()) })
	s.serve(func() error { return s.ServeDNS(m.DNS()) })
	s.work.Go(func() {
		for drop := range m.Drops() {
			s.Dropped(drop.Protocol, drop.Destination)
		}
	})
	return nil
}

// RecordCommand notes a command before it runs. Arguments may hold anything, so they are kept only on request.
func (s *Sandbox) RecordCommand(args, env []string) error {
	record := &audit.Record{Kind: audit.KindCommand, Phase: s.Rules().Phase, Command: args[:1]}
	if s.options.Audit.RecordArguments {
		record.Command = nil
		for _, arg := range args {
			record.Command = append(record.Command, s.credentials.Redact(arg))
		}
	}
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		record.Env = append(record.Env, name)
	}
	return s.log.Write(record)
}

func (s *Sandbox) exec(ctx context.Context, command machine.Command) (int, error) {
	if err := s.RecordCommand(command.Args, command.Env); err != nil {
		return 0, err
	}
	return s.Machine().Run(ctx, command)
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
