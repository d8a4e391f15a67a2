//go:build linux

// Package sandbox wires one sandbox together: its credentials, policy, log,
// gateway and machine.
package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"postern/audit"
	"postern/gateway"
	"postern/gateway/credential"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/machine"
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

// A Sandbox is made by [Profile.New]. After Open, and Boot before or after
// that, Begin lets traffic flow. End must follow any of them.
type Sandbox struct {
	*gateway.Gateway
	ID string

	profile  *Profile
	options  *config.Options
	notifier Notifier

	inherited   State
	credentials *credential.Set
	// env is what each command gets.
	env []string

	log     *audit.Stream
	webhook *webhook.Sender
	machine atomic.Pointer[machine.Machine]
	// start is the first record. It is written once the machine is known.
	start   audit.Record
	started bool
	// rulesMu orders the profile's changes of policy with each other and with the end.
	rulesMu sync.Mutex

	// life ends, with an Ending as its cause, when the sandbox should.
	life context.Context
	stop context.CancelCauseFunc
	work sync.WaitGroup
	// closers run, last first, after the log is sealed.
	closers []func()
	gaveUp  atomic.Pointer[Ending]
	// held is set while an alert or the operator has the guest paused.
	held atomic.Bool
	// thawOnResume is set if it was held during a snapshot, which froze its processes.
	thawOnResume atomic.Bool
	ports        ports
}

// NewID returns a random name for a sandbox.
func NewID() string { return strings.ToLower(rand.Text()[:12]) }

// New reads the credentials, and leaves no trace. from is nil unless the guest comes from a snapshot.
func (p *Profile) New(ctx context.Context, id string, from *State) (s *Sandbox, err error) {
	s = &Sandbox{ID: id, profile: p, options: &p.options, notifier: p.Notifier}
	s.life, s.stop = context.WithCancelCause(context.Background())
	if from != nil {
		s.inherited = *from
	} else if s.inherited.Gateway, err = gateway.NewState(id); err != nil {
		return nil, err
	}
	if err := s.prepareCredentials(ctx); err != nil {
		return nil, err
	}
	if err := s.prepareCanaries(); err != nil {
		return nil, err
	}
	s.env, err = s.guestEnvironment()
	return s, err
}

// An Order says for whom a sandbox is opened. Its zero value is the user's own.
type Order struct {
	// Stream names the log, and is the sandbox's id by default.
	Stream, Caller string
	Metadata       map[string]string
	Narrowing      Narrowing
}

// Open starts the log and the gateway.
func (s *Sandbox) Open(ctx context.Context, order Order) error {
	p, o := s.profile, s.options
	guardrails, err := p.guardrailsFor(ctx, order.Narrowing)
	if err != nil {
		return err
	}
	registries, err := p.registries.Narrow(order.Narrowing.Locks)
	if err != nil {
		return Refused{err}
	}
	if err := s.openLog(order); err != nil {
		return err
	}
	identity := policy.Sandbox{ID: s.ID, Phase: o.Policy.Phase, Labels: s.start.Labels, Metadata: order.Metadata}
	if o.Task.Setup != "" {
		identity.Phase = phaseSetup
	}
	s.Gateway, err = gateway.New(gateway.Config{
		Sandbox: identity, State: s.inherited.Gateway, Policy: p.policy(), Guardrails: guardrails, Observe: o.Policy.Mode == config.Observe,
		Log: s.log, Credentials: s.credentials, Registries: registries, Redact: o.Audit.Redact,
		Upstream: p.upstream, Limits: o.Limits, Memory: p.Memory, Capture: o.Audit.Capture, Canaries: s.inherited.Canaries,
		Notice: s.notifier.Print, OnAlert: s.onAlert, GiveUp: s.giveUp, OnFault: func(err error) { s.Stop(Failure(err)) },
	})
	if err != nil {
		return err
	}
	s.start.Policy, s.start.Guardrails = s.Rules().Policy, s.Rules().Guardrails
	s.startExports(cmp.Or(order.Stream, s.ID))
	return nil
}

func (s *Sandbox) openLog(order Order) (err error) {
	o := s.options
	options := audit.Options{Dir: o.Audit.Dir, Sandbox: cmp.Or(order.Stream, s.ID), Sync: o.Audit.Sync}
	if options.KeyFile, err = dirs.AuditKey(); err != nil {
		return err
	}
	if s.profile.Observer != nil {
		options.Observe = s.profile.Observer(s)
	}
	s.start = audit.Record{
		Kind: audit.KindStart, Postern: version.String(), Mode: cmp.Or(o.Policy.Mode, config.Enforce), Caller: order.Caller,
		Labels: config.Map(o.Audit.Labels), Metadata: order.Metadata, Parent: s.inherited.Stream, ParentSeq: s.inherited.Seq,
	}
	if order.Caller == "" {
		s.start.Caller = control.Operator()
	}
	s.log, err = audit.Create(options)
	return err
}

// begin writes the first record, and only then lets anything else write one.
func (s *Sandbox) begin() error {
	s.started = true
	if err := s.log.Write(&s.start); err != nil {
		return err
	}
	stopControl, err := control.Serve(s.ID, s)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, stopControl)
	s.rulesMu.Lock()
	defer s.rulesMu.Unlock()
	s.profile.setMember(s, true)
	return s.applyCurrentPolicy()
}

// serve runs one of the gateway's loops. The sandbox does not outlive its failure.
func (s *Sandbox) serve(loop func() error) {
	s.work.Go(func() {
		if err := loop(); err != nil {
			s.Stop(Failure(fmt.Errorf("the gateway stopped: %w", err)))
		}
	})
}

// End destroys the machine, records the ending and seals the log. It returns
// the ending's own error, joined with any that ending met.
func (s *Sandbox) End(ending Ending) error {
	s.rulesMu.Lock()
	s.Stop(ending)
	s.profile.setMember(s, false)
	s.rulesMu.Unlock()
	if s.ports.close(); s.Gateway != nil {
		s.Close()
	}
	if m := s.machine.Load(); m != nil {
		m.Close()
	}
	s.work.Wait()
	if s.ports.relays.Wait(); s.log == nil {
		return ending.Err
	}
	var err error
	if !s.started {
		err = s.log.Write(&s.start)
	}
	err = cmp.Or(err, s.log.Write(ending.record(s.credentials)), s.log.Close())
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	return errors.Join(ending.Err, err, s.writeReport())
}
