//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"postern/audit"
	"postern/gateway"
	"postern/gateway/registry"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/machine/host"
	"postern/internal/machine/image/oci"
	"postern/internal/preset"
	"postern/internal/sandbox/livepolicy"
	"postern/policy"
)

const hostGuardrail = "/etc/postern/guardrail"

// A Host is what the process gives all its sandboxes.
type Host struct {
	Notifier Notifier
	// Folder and Cgroups are as in [machine.Config].
	Folder  string
	Cgroups host.Cgroups
	// Hide adds to what a guest with no VMM is not shown.
	Hide []string
	// Memory, if set, bounds what all gateways hold together.
	Memory *gateway.MemoryPool
	// Observer, if set, returns what sees each record of a sandbox.
	Observer func(*Sandbox) func(audit.Record)
}

// A Profile is the part of a sandbox that never holds a guest's data, and so can be shared.
type Profile struct {
	Host
	options config.Options
	// login is the agent's, if it has one.
	login preset.Login

	upstream   gateway.Upstream
	client     *http.Client
	registries *registry.Gate
	source     *livepolicy.Source
	guardrails []*policy.Policy
	// shadow is nil without --shadow.
	shadow     *policy.Policy
	webhookKey []byte
	approver   *approver
	reload     chan struct{}
	// policyStores has the policies that are being written to the audit folder.
	policyStores singleflight.Group
	notified     sync.Map

	mu      sync.Mutex // guards what follows
	current *policy.Policy
	members map[*Sandbox]bool
}

// Load checks the options and reads all that they name.
func Load(ctx context.Context, options config.Options, h Host) (*Profile, error) {
	p := &Profile{Host: h, options: options, reload: make(chan struct{}, 1), members: map[*Sandbox]bool{}}
	for _, step := range []func(context.Context) error{p.loadAgent, p.loadNetwork, p.loadPolicy, p.loadWebhook, p.loadApprover, p.loadMachine} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	var err error
	if p.options.Audit.Dir == "" {
		p.options.Audit.Dir, err = dirs.Audit()
	}
	return p, err
}

// Options returns the profile's, with the audit folder filled in.
func (p *Profile) Options() config.Options { return p.options }

func (p *Profile) loadNetwork(context.Context) (err error) {
	p.upstream, err = p.options.Network.Upstream()
	if err != nil {
		return err
	}
	if err := gateway.CheckAddressRange(p.options.Network.AddressRange, p.upstream, p.options.Limits); err != nil {
		return err
	}
	p.upstream.IsOwnPort = isOwnPort
	p.client, err = p.upstream.Client()
	if err != nil {
		return err
	}
	if p.upstream.ProxyResolves {
		p.Notifier.Always("the upstream proxy resolves names, so keeping internal addresses out of reach is now its job")
	}
	p.registries, err = registry.Open(p.options.Policy.Registries, p.options.Policy.Locks)
	if err != nil {
		return err
	}
	return p.registries.LimitAge(p.options.Policy.MinAge, p.options.Policy.AsOf, p.Notifier.Always)
}

func (p *Profile) loadMachine(ctx context.Context) error {
	err := p.machineConfig().Validate()
	if err != nil || p.options.Machine.VMM == "none" {
		return err
	}
	return oci.Ensure(ctx, p.options.Machine.Image, p.client.Transport, p.Notifier.Always)
}

func (p *Profile) loadPolicy(ctx context.Context) (err error) {
	o := p.options.Policy
	sources := policy.Sources{
		Paths: o.Paths, Data: o.Data, Allow: o.Allow, AllowTCP: o.AllowTCP,
		Registries: p.registries.Origins(), Pinned: p.registries.Pinned(), Presets: p.options.AgentRego(),
	}
	if o.BundleKey != "" {
		sources.BundleKey, err = os.ReadFile(o.BundleKey)
		if err != nil {
			return fmt.Errorf("--bundle-key: %w", err)
		}
	}
	p.source, err = livepolicy.Open(ctx, livepolicy.Config{
		Sources: sources, Watch: o.Watch, BundleURL: o.BundleURL, Poll: o.BundlePoll, Client: p.client, OnlyNewer: o.BundleOnlyNewer,
	})
	if err != nil {
		return err
	}
	p.current = p.source.First()
	paths := slices.Clone(o.Guardrails)
	// One that cannot be read still applies, and so stops the start.
	if _, err := os.Lstat(hostGuardrail); !errors.Is(err, fs.ErrNotExist) {
		paths = append(paths, hostGuardrail)
	}
	for _, path := range paths {
		guardrail, err := policy.Load(ctx, policy.Sources{Paths: []string{path}, Guardrail: true})
		if err != nil {
			return fmt.Errorf("guardrail: %w", err)
		}
		p.guardrails = append(p.guardrails, guardrail)
	}
	if err := p.loadShadow(ctx, sources); err != nil {
		return err
	}
	p.warnAtStart()
	if o.Mode == config.Observe {
		p.Notifier.Always("observe mode is on: what policy would refuse is let through, and recorded")
	}
	return nil
}
