//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"postern/internal/machine"
	"postern/internal/machine/image"
)

// A Disk takes the place of a profile's image.
type Disk struct {
	// Image is an image folder, and Changes, if set, what a guest wrote over it.
	Image, Changes string
	Defaults       image.Config
	Size           Size
	// Cold is for a disk that boots only once.
	Cold bool
}

// Size is how large a machine is.
type Size struct {
	CPUs        int   `json:"cpus"`
	MemoryBytes int64 `json:"memory_bytes"`
	DiskBytes   int64 `json:"disk_bytes"`
}

// Within returns s with no part above limit's. A part that is zero gets limit's.
func (s Size) Within(limit Size) Size {
	return Size{
		CPUs:        min(cmp.Or(s.CPUs, limit.CPUs), limit.CPUs),
		MemoryBytes: min(cmp.Or(s.MemoryBytes, limit.MemoryBytes), limit.MemoryBytes),
		DiskBytes:   min(cmp.Or(s.DiskBytes, limit.DiskBytes), limit.DiskBytes),
	}
}

// Size returns that of the profile's own guests.
func (p *Profile) Size() Size {
	o := p.options.Machine
	return Size{cmp.Or(o.CPUs, machine.DefaultCPUs), cmp.Or(o.Memory, machine.DefaultMemoryBytes), cmp.Or(o.Disk, machine.DefaultDiskBytes)}
}

// UseDisk comes before Boot. The disk chooses the default user, unless the guest was stored and so has one already.
func (g *Guest) UseDisk(d Disk) {
	g.disk = &d
	if g.inherited.Stream == "" {
		g.inherited.HasOwnUser = true
	}
}

func (d *Disk) applyTo(config *machine.Config) {
	config.Image, config.Changes, config.Defaults = d.Image, d.Changes, &d.Defaults
	config.CPUs, config.MemoryBytes, config.DiskBytes = d.Size.CPUs, d.Size.MemoryBytes, d.Size.DiskBytes
	config.Cold = config.Cold || d.Cold
}

// BuildEnvironment is what Postern gives the steps of a build. It has no canary: a step may store its
// variables, and a harness set them again in a task, where they would hide that sandbox's own.
func (g *Guest) BuildEnvironment() []string {
	return slices.DeleteFunc(slices.Clone(g.env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, isCanary := g.inherited.Canaries[name]
		return isCanary
	})
}

// Admit records a caller's command, which must not run if this fails.
func (s *Sandbox) Admit(command machine.Command) error {
	if name := s.Guest.SecretIn(strings.Join(slices.Concat(command.Args, command.Env), "\n")); name != "" {
		return fmt.Errorf("the command or a variable holds the secret of credential %s, which must stay outside the guest", name)
	}
	return s.RecordCommand(command.Args, command.Env)
}

// Bind returns a context that also ends, with the Ending as its cause, when the guest does.
func (g *Guest) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(g.life, func() { cancel(context.Cause(g.life)) })
	return ctx, func() {
		detach()
		cancel(nil)
	}
}

// GuardedTransport is for what the host fetches on another's word. It reaches no internal host but a service.
func (p *Profile) GuardedTransport() (http.RoundTripper, error) {
	guarded, err := p.upstream.GuardedClient()
	if err != nil {
		return nil, err
	}
	return diskGuard{guarded.Transport, p.HostDisk()}, nil
}
