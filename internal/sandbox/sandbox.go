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
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"postern/audit"
	"postern/gateway"
	"postern/gateway/credential"
	"postern/gateway/registry"
	"postern/internal/config"
	"postern/internal/control"
	"postern/internal/dirs"
	"postern/internal/livepolicy"
	"postern/internal/machine"
	"postern/internal/version"
	"postern/internal/webhook"
	"postern/policy"
)

// A Voice takes Postern's own lines. [*notice.Printer] is one.
type Voice interface {
	// Print is for lines that a guest can cause at any rate.
	Print(string)
	Always(string)
}

// A Sandbox goes through Prepare, Open, then Boot or ServeProxy, and End.
type Sandbox struct {
	*gateway.Gateway
	ID string

	options config.Options
	voice   Voice

	upstream    gateway.Upstream
	client      *http.Client
	credentials *credential.Set
	registries  *registry.Gate
	canaries    map[string]string
	policy      *livepolicy.Source
	guardrails  []*policy.Policy
	webhookKey  []byte

	log     *audit.Stream
	webhook *webhook.Sender
	machine atomic.Pointer[machine.Machine]
	reload  chan struct{}
	// start is the first record. It is written once the machine is known.
	start   audit.Record
	started bool

	// life ends, with an Ending as its cause, when the sandbox should.
	life context.Context
	stop context.CancelCauseFunc
	work sync.WaitGroup
	// closers run, last first, after the log is sealed.
	closers []func()
	gaveUp  atomic.Pointer[Ending]
}

// Prepare checks the options and reads all that they name. It leaves no trace.
func Prepare(ctx context.Context, options config.Options, voice Voice) (*Sandbox, error) {
	s := &Sandbox{ID: strings.ToLower(rand.Text()[:12]), options: options, voice: voice, reload: make(chan struct{}, 1)}
	s.life, s.stop = context.WithCancelCause(context.Background())
	for _, step := range []func(context.Context) error{s.prepareNetwork, s.preparePolicy, s.prepareCredentials, s.prepareAlarm} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	var err error
	if s.options.Audit.Dir == "" {
		s.options.Audit.Dir, err = dirs.Audit()
	}
	return s, err
}

func (s *Sandbox) prepareNetwork(context.Context) (err error) {
	if s.upstream, err = s.options.Network.Upstream(); err != nil {
		return err
	}
	if s.client, err = s.upstream.Client(); err != nil {
		return err
	}
	if s.upstream.ProxyResolves {
		s.voice.Always("the upstream proxy resolves names, so keeping internal addresses out of reach is now its job")
	}
	s.registries, err = registry.Open(s.options.Policy.Registries, s.options.Policy.Locks)
	return err
}

// Open starts the log and the gateway. Unless it fails, End must follow.
func (s *Sandbox) Open() error {
	keyFile, err := dirs.AuditKey()
	if err != nil {
		return err
	}
	o := s.options
	if s.log, err = audit.Create(audit.Options{Dir: o.Audit.Dir, Sandbox: s.ID, KeyFile: keyFile, Sync: o.Audit.Sync}); err != nil {
		return err
	}
	s.start = audit.Record{
		Kind: audit.KindStart, Postern: version.String(), Mode: cmp.Or(o.Policy.Mode, config.Enforce),
		Caller: control.Operator(), Labels: config.Map(o.Audit.Labels),
	}
	if err := s.openGateway(); err != nil {
		return s.End(Failure(err))
	}
	s.start.Policy = s.policy.First().Digest()
	for _, guardrail := range s.guardrails {
		s.start.Guardrails = append(s.start.Guardrails, guardrail.Digest())
	}
	s.startExports()
	return nil
}

func (s *Sandbox) openGateway() (err error) {
	o := s.options
	identity := policy.Sandbox{ID: s.ID, Phase: phaseTask, Labels: s.start.Labels}
	if o.Task.Setup != "" {
		identity.Phase = phaseSetup
	}
	s.Gateway, err = gateway.New(gateway.Config{
		Sandbox: identity, Policy: s.policy.First(), Guardrails: s.guardrails, Observe: o.Policy.Mode == config.Observe,
		Log: s.log, Credentials: s.credentials, Registries: s.registries, Redact: o.Audit.Redact,
		Upstream: s.upstream, Limits: o.Limits, Capture: o.Audit.Capture, Canaries: s.canaries,
		Notice: s.voice.Print, OnAlert: s.onAlert, GiveUp: s.giveUp,
	})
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
	s.work.Go(s.followPolicy)
	return nil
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
	s.Stop(ending)
	if s.Gateway != nil {
		s.Close()
	}
	if m := s.machine.Load(); m != nil {
		m.Close()
	}
	s.work.Wait()
	var err error
	if !s.started {
		err = s.log.Write(&s.start)
	}
	err = cmp.Or(err, s.log.Write(ending.record(s.credentials)), s.log.Close())
	s.log.Close() // It is sealed, if that is still possible, whatever failed above.
	for i := range s.closers {
		s.closers[len(s.closers)-1-i]()
	}
	return errors.Join(ending.Err, err, s.writeReport())
}
