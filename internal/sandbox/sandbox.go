//go:build linux

// Package sandbox wires one sandbox together: its credentials, policy, log,
// gateway and machine.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"postern/audit"
	"postern/gateway"
	"postern/gateway/registry"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/sandbox/control"
	"postern/internal/sandbox/webhook"
	"postern/internal/version"
	"postern/policy"
)

const (
	phaseSetup = "setup"
	phaseTask  = "task"
)

// A Notifier takes Postern's own lines. [*notice.Printer] is one.
type Notifier interface {
	// Print is for lines that a guest can cause at any rate.
	Print(string)
	Always(string)
}

// A Sandbox is a guest with its log and its gateway. [Guest.Open] makes one,
// Begin or Proxy lets its traffic flow, and End must follow.
type Sandbox struct {
	Guest   *Guest
	Gateway *gateway.Gateway

	profile  *Profile
	options  *config.Options
	notifier Notifier

	log *logMeter
	// webhook is nil without --webhook.
	webhook *webhook.Sender
	// start is the first record. It is written once the machine is known.
	start   audit.Record
	started bool
	// rulesMu orders the profile's changes of policy with each other and with the end.
	rulesMu sync.Mutex

	work sync.WaitGroup
	// closers run, last first, after the log is sealed.
	closers []func()
	gaveUp  atomic.Pointer[Ending]
	// held is set while an alert or the operator has the guest paused.
	held atomic.Bool
	// thawOnResume is set if it was held during a snapshot, which froze its processes.
	thawOnResume atomic.Bool
	ports        *ports
	protected    protection
	// access is nil unless the sandbox runs a Task.
	access control.Task
}

// An Order says for whom a sandbox is opened. Its zero value is the user's own.
type Order struct {
	// Stream names the log, and is the sandbox's id by default.
	Stream, Caller string
	Metadata       map[string]string
	Narrowing      Narrowing
	// Template is NAME:BUILD, if the guest starts from one.
	Template string
	// IsBuild keeps the sandbox in the phase setup.
	IsBuild bool
	// IsResume says that the sandbox has run before, and LogUse what it used then.
	IsResume bool
	LogUse   LogUse
}

// Open starts the guest's log and gateway. If it fails, it discards the guest.
func (g *Guest) Open(ctx context.Context, order Order) (*Sandbox, error) {
	s, err := g.open(ctx, order)
	if err != nil {
		g.Discard()
	}
	return s, err
}

func (g *Guest) open(ctx context.Context, order Order) (*Sandbox, error) {
	p := g.profile
	guardrails, err := p.guardrailsFor(ctx, order.Narrowing)
	if err != nil {
		return nil, err
	}
	registries, err := p.registries.Narrow(order.Narrowing.Locks)
	if err != nil {
		return nil, Refused{err}
	}
	s := &Sandbox{
		Guest: g, profile: p, options: g.options, notifier: p.Notifier,
		log: p.newLogMeter(order.LogUse), start: g.startRecord(order), ports: newPorts(),
	}
	if err := s.admitStart(order, guardrails); err != nil {
		return nil, err
	}
	stream := cmp.Or(order.Stream, g.ID)
	s.log.stream, err = s.createStream(stream)
	if err != nil {
		return nil, err
	}
	s.Gateway, err = s.newGateway(order, guardrails, registries)
	if err != nil {
		return nil, s.seal(Failure(err))
	}
	rules := s.Gateway.Rules()
	s.start.Policy, s.start.Guardrails = rules.Policy, rules.Guardrails
	if p.shadow != nil {
		s.start.Shadow = &audit.Shadow{Policy: p.shadow.Digest()}
	}
	s.startExports(stream)
	return s, nil
}

func (g *Guest) startRecord(order Order) audit.Record {
	o := g.options
	start := audit.Record{
		Kind: audit.KindStart, Postern: version.String(), Mode: cmp.Or(o.Policy.Mode, config.Enforce), Caller: order.Caller,
		Labels: config.Map(o.Audit.Labels), Metadata: order.Metadata, Template: order.Template, Parent: g.inherited.Stream, ParentSeq: g.inherited.Seq,
	}
	if order.Caller == "" {
		start.Caller = control.Operator()
	}
	return start
}

func (s *Sandbox) createStream(name string) (*audit.Stream, error) {
	keyFile, err := dirs.AuditKey()
	if err != nil {
		return nil, err
	}
	options := audit.Options{Dir: s.options.Audit.Dir, Sandbox: name, KeyFile: keyFile, Sync: s.options.Audit.Sync}
	if s.profile.Observer != nil {
		options.Observe = s.profile.Observer(s)
	}
	return audit.Create(options)
}

func (s *Sandbox) newGateway(order Order, guardrails []*policy.Policy, registries *registry.Gate) (*gateway.Gateway, error) {
	g, p, o := s.Guest, s.profile, s.options
	identity := policy.Sandbox{ID: g.ID, Phase: o.Policy.Phase, Labels: s.start.Labels, Metadata: s.start.Metadata}
	if o.Task.Setup != "" || order.IsBuild {
		identity.Phase = phaseSetup
	}
	findings, err := o.Policy.FindingPatterns()
	if err != nil {
		return nil, err
	}
	return gateway.New(gateway.Config{
		Sandbox: identity, State: g.inherited.Gateway, Policy: p.policy(), Guardrails: guardrails, Observe: o.Policy.Mode == config.Observe,
		Shadow: p.shadow, AskTimeout: o.Policy.AskTimeout,
		Log: s.log, Credentials: g.credentials, Registries: registries, Redact: o.Audit.Redact, Findings: findings,
		Upstream: p.upstream, Limits: o.Limits, Memory: p.Memory, Capture: o.Audit.Capture, Canaries: g.inherited.Canaries,
		Notice: s.notifier.Print, OnAlert: s.onAlert, OnHold: s.onHold(), GiveUp: s.giveUp, OnFault: func(err error) { g.Stop(Failure(err)) },
	})
}

// Begin puts the gateway behind the machine.
func (s *Sandbox) Begin() error {
	m := s.Guest.Machine()
	s.start.VMM, s.start.Image = m.Info().VMM, m.Info().Image
	if err := s.begin(); err != nil {
		return err
	}
	s.serve(func() error { return s.Gateway.Serve(m.TCP()) })
	s.serve(func() error { return s.Gateway.ServeDNS(m.DNS()) })
	s.work.Go(func() { s.reportHolds(m) })
	s.work.Go(func() {
		for drop := range m.Drops() {
			s.Gateway.Dropped(drop.Protocol, drop.Destination)
		}
	})
	return nil
}

// Proxy serves an explicit proxy's clients, in place of a machine.
func (s *Sandbox) Proxy(listener net.Listener) error {
	s.start.VMM = "proxy"
	if err := s.begin(); err != nil {
		return err
	}
	s.serve(func() error { return s.Gateway.ServeProxy(listener) })
	return nil
}

// begin writes the first record, and only then lets anything else write one.
func (s *Sandbox) begin() error {
	s.started = true
	if err := s.log.Write(&s.start); err != nil {
		return err
	}
	stopControl, err := control.Serve(s.Guest.ID, s.Gateway, s.SetPaused, s.access)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, stopControl)
	s.rulesMu.Lock()
	defer s.rulesMu.Unlock()
	s.profile.addMember(s)
	return s.applyCurrentPolicy()
}

// serve runs one of the gateway's loops. The sandbox does not outlive its failure.
func (s *Sandbox) serve(loop func() error) {
	s.work.Go(func() {
		if err := loop(); err != nil {
			s.Guest.Stop(Failure(fmt.Errorf("the gateway stopped: %w", err)))
		}
	})
}

// End destroys the machine, records the ending and seals the log. It returns
// the ending's own error, joined with any that ending met.
func (s *Sandbox) End(ending Ending) error {
	s.rulesMu.Lock()
	s.Guest.Stop(ending)
	s.profile.removeMember(s)
	s.rulesMu.Unlock()
	s.ports.close()
	s.Gateway.Close()
	s.Guest.Discard()
	s.work.Wait()
	s.ports.relays.Wait()
	// A caller often kills a sandbox in the moment after its task gave up.
	if gaveUp := s.gaveUp.Load(); gaveUp != nil && ending.Outcome == audit.Killed {
		ending = *gaveUp
	}
	return s.seal(ending)
}

func (s *Sandbox) seal(ending Ending) error {
	var startErr error
	if !s.started {
		startErr = s.log.Write(&s.start)
	}
	refusalsErr := s.log.writeLaterRefusals()
	endErr := s.log.Write(ending.record(s.Guest.credentials))
	closeErr := s.log.stream.Close()
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	return errors.Join(ending.Err, cmp.Or(startErr, refusalsErr, endErr, closeErr), s.writeReport())
}
