//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"postern/gateway"
	"postern/gateway/credential"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/guest/agentproto"
	"postern/internal/machine"
)

// A Guest is the inside of a sandbox: its variables, the CA that it trusts, and its machine
// once it has booted. It has no log and no way out, so it can wait in a pool.
// Open makes it part of a sandbox. If it has booted and is not opened, Discard must follow.
type Guest struct {
	ID string

	profile *Profile
	options *config.Options

	inherited   State
	credentials *credential.Set
	// env is what each command gets.
	env []string
	// disk is nil for the profile's image.
	disk    *Disk
	machine atomic.Pointer[machine.Machine]

	// life ends, with an Ending as its cause, when the guest should.
	life context.Context
	stop context.CancelCauseFunc
	// uninterrupted ends when the operator wants the guest gone now, even if it was ending already.
	uninterrupted context.Context
	interrupt     context.CancelFunc
}

// NewID returns a random name for a sandbox.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// NewGuest reads the credentials, and leaves no trace. from is nil unless the guest comes from a snapshot.
func (p *Profile) NewGuest(ctx context.Context, id string, from *State) (*Guest, error) {
	if from == nil {
		fresh, err := gateway.NewState(id)
		if err != nil {
			return nil, err
		}
		fresh.AddressRange = p.options.Network.AddressRange
		from = &State{Gateway: fresh}
	}
	g := &Guest{ID: id, profile: p, options: &p.options, inherited: *from}
	g.life, g.stop = context.WithCancelCause(context.Background())
	g.uninterrupted, g.interrupt = context.WithCancel(context.Background())
	if err := g.prepareCredentials(ctx); err != nil {
		return nil, err
	}
	if err := g.prepareCanaries(); err != nil {
		return nil, err
	}
	env, err := g.guestEnvironment()
	if err != nil {
		return nil, err
	}
	g.env = env
	return g, nil
}

// Discard destroys the machine, if there is one.
func (g *Guest) Discard() {
	g.Stop(Ending{})
	if m := g.Machine(); m != nil {
		m.Close()
	}
}

func (p *Profile) machineConfig() machine.Config {
	o := p.options.Machine
	state, _ := dirs.State() // Open fails if there is none.
	return machine.Config{
		VMM: o.VMM, Accel: o.Accel, Image: o.Image, CPUs: o.CPUs, MemoryBytes: o.Memory, DiskBytes: o.Disk, Cold: o.Cold,
		DiskRate: o.DiskRate, DiskOperations: o.DiskOperations, NetworkRate: o.NetworkRate,
		Folder: p.Folder, ReserveBytes: o.DiskReserve, Cgroups: p.Cgroups, Hide: append([]string{p.options.Audit.Dir, state}, p.Hide...), Notice: p.notifyOnce,
	}
}

// notifyOnce spares a server's operator the same line for each sandbox.
func (p *Profile) notifyOnce(line string) {
	if _, repeated := p.notified.LoadOrStore(line, true); !repeated {
		p.Notifier.Always(line)
	}
}

// E2BUser is the account that programs written for E2B expect, with a home and sudo.
const E2BUser = "user"

// Boot starts a machine that trusts this sandbox's gateway. It has [E2BUser] if withE2BUser or --user asks for it.
func (g *Guest) Boot(withE2BUser bool) error {
	g.inherited.EnvdVersion = agentproto.EnvdVersion
	if err := g.Restore(""); err != nil {
		return err
	}
	defer g.Machine().Starting()()
	if withE2BUser || g.options.Task.User == E2BUser {
		if err := g.Machine().AddUser(g.life, E2BUser, true); err != nil {
			return err
		}
	}
	setup := machine.Setup{CA: g.inherited.Gateway.Certificate, User: g.Defaults().User}
	if dir := g.Defaults().Dir; dir != "" {
		setup.Dirs = append(setup.Dirs, dir)
	}
	for _, login := range g.credentials.GitLogins() {
		setup.GitLogins = append(setup.GitLogins, machine.GitLogin(login))
	}
	setup.GitOverHTTPS = g.gitOverHTTPS()
	_, files := g.profile.registries.GuestSettings()
	for _, file := range files {
		// Under sudo, a client reads root's settings. Without a VM, that home is the host's.
		if name, atHome := strings.CutPrefix(file.Path, "~/"); atHome && g.options.Machine.VMM != "none" {
			setup.Files = append(setup.Files, machine.File{Path: "/root/" + name, Data: file.Data})
		}
		setup.Files = append(setup.Files, machine.File(file))
	}
	settings, err := g.agentFiles()
	if err != nil {
		return err
	}
	setup.Files = append(setup.Files, settings...)
	return g.Machine().Prepare(g.life, setup)
}

// Restore starts the machine that Save stored in a folder.
func (g *Guest) Restore(snapshot string) error {
	config := g.profile.machineConfig()
	config.ID, config.Snapshot = g.ID, snapshot
	if g.disk != nil {
		if config.VMM == machine.None {
			return errors.New("a stored disk needs a virtual machine, and this profile has --vmm none")
		}
		g.disk.applyTo(&config)
	}
	m, err := machine.Boot(g.life, config)
	g.machine.Store(m)
	return err
}

// Machine is nil before a boot.
func (g *Guest) Machine() *machine.Machine { return g.machine.Load() }

// EnvdVersion is that of the agent that the guest booted with. It is empty for a snapshot of the first release.
func (g *Guest) EnvdVersion() string { return g.inherited.EnvdVersion }

// Defaults returns the variables, user and folder that a command starts with.
func (g *Guest) Defaults() machine.Command {
	image := g.Machine().Info().Defaults
	user := cmp.Or(g.options.Task.User, g.userOfImage(image.User))
	if g.inherited.HasOwnUser {
		user = image.User
	}
	return machine.Command{Env: slices.Concat(image.Env, g.env), User: user, Dir: image.Dir}
}
