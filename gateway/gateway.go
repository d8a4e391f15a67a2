// Package gateway is a sandbox's only way out. It ends DNS, TLS and HTTP, asks
// policy, records the decision, adds credentials and forwards.
//
// What happens to a request is in request.go, and to a connection in accept.go.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"postern/audit"
	"postern/dns"
	"postern/dns/hostname"
	"postern/gateway/credential"
	"postern/gateway/internal/ca"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/detect"
	"postern/gateway/internal/help"
	"postern/gateway/internal/http1"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/record"
	"postern/gateway/internal/relay"
	"postern/gateway/internal/upstream"
	"postern/gateway/registry"
	"postern/policy"
)

// A Log takes the gateway's records. [*audit.Stream] is one.
type Log interface {
	// Write returns once the record would survive a crash of this process. It
	// gives a decision its ID.
	Write(*audit.Record) error
	StorePolicy(digest string, archive []byte) error
	StoreBody(content []byte, truncated bool) (*audit.Body, error)
	Size() int64
}

// Config describes the gateway of one sandbox. Policy and Log are required.
type Config struct {
	// Sandbox is what policy sees as input.sandbox. The default phase is "task".
	Sandbox policy.Sandbox
	// State is a fresh one by default. Its phase goes before that of Sandbox.
	State  *State
	Policy *policy.Policy
	// Guardrails must all allow too, in every mode.
	Guardrails []*policy.Policy
	// Observe lets through what Policy alone would refuse.
	Observe bool
	// Shadow may be nil. It is asked too, and its answer is recorded where it differs from Policy's.
	Shadow *policy.Policy
	// AskTimeout is how long a request that a rule asks about waits for an answer. The default is 5 minutes.
	AskTimeout time.Duration
	// OnHold gets each such request, which [Gateway.Approve] or [Gateway.Deny] then answers. It runs
	// in a goroutine of its own, and ctx ends when the request has an answer or needs none any more.
	OnHold func(ctx context.Context, request AccessRequest)
	Log    Log

	Credentials *credential.Set
	Registries  *registry.Gate
	// Findings are the operator's own kinds of secret for input.findings, by name.
	Findings map[string]*regexp.Regexp
	// Redact names further headers, query parameters and JSON keys to mask.
	Redact   []string
	Upstream Upstream
	Limits   Limits
	// Memory is shared with the other gateways of the process. It may be nil.
	Memory *MemoryPool
	// Notice gets one line for the operator about each refusal. The line holds
	// text that the guest chose.
	Notice func(string)

	// Capture names the hosts whose bodies are kept in the log, scrubbed.
	Capture []hostname.Pattern
	// Canaries are fake secrets by name, in lower-case letters and digits.
	// Sending one anywhere raises an alert.
	Canaries map[string]string
	// OnAlert gets each alert before the traffic that raised it goes on. Of the
	// gateway's methods it may call only Cut.
	OnAlert func(audit.Record)
	// GiveUp is called when the guest gives up. It must not wait for Close.
	GiveUp func(reason string)
	// OnFault gets a panic in the gateway's own work, after which its network is cut.
	OnFault func(error)
}

// A Gateway serves one sandbox, and shares nothing with any other.
type Gateway struct {
	config    Config
	limits    Limits
	authority *ca.Authority
	resolver  *dns.Resolver
	network   *upstream.Network
	budget    *memory.Budget
	http1     *http1.Server
	handoff   *handoff

	// The stages of request.go.
	parser   *parse.Parser
	judge    *decide.Judge
	shadow   *decide.Shadow
	recorder *record.Recorder
	relay    *relay.Relay
	detector *detect.Detector
	desk     *help.Desk
	grants   *help.Grants

	connections, requests, turns slots
	handshakes                   *rate.Limiter

	// life ends with Close, which then waits for all work.
	life   context.Context
	end    context.CancelCauseFunc
	workMu sync.RWMutex
	work   sync.WaitGroup
}

var errClosed = errors.New("the sandbox has ended")

// New returns a gateway. It stores the
// policies in the log, and writes no record until traffic arrives.
func New(config Config) (*Gateway, error) {
	if config.Policy == nil || config.Log == nil {
		return nil, errors.New("a gateway needs a policy and a log")
	}
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	g := &Gateway{config: config, limits: config.Limits}
	table, err := config.State.table(g.limits.Names)
	if err != nil {
		return nil, err
	}
	g.resolver = &dns.Resolver{Table: table, Judge: g.judgeQuery, IsReachable: config.Upstream.isReachable}
	g.authority, err = ca.Open(config.State.Certificate, config.State.Key)
	if err != nil {
		return nil, err
	}
	g.network, err = config.Upstream.network(false)
	if err != nil {
		return nil, err
	}
	if config.State.AddressRange != dns.DefaultRange {
		g.network.MadeUp = config.State.AddressRange
	}
	if err := g.storePolicies(withGuardrails(config.Policy, config.Guardrails)...); err != nil {
		return nil, err
	}
	if config.Shadow != nil {
		if err := g.storePolicies(config.Shadow); err != nil {
			return nil, err
		}
	}
	g.life, g.end = context.WithCancelCause(context.Background())
	g.budget = config.Memory.newBudget(g.limits.MemoryBytes)
	g.http1 = &http1.Server{MaxHeaderBytes: g.limits.HeaderBytes, Budget: g.budget}
	g.connections = newSlots(g.limits.Connections)
	g.requests = newSlots(g.limits.Requests)
	g.turns = newSlots(max(2, runtime.NumCPU()))
	g.handshakes = rate.NewLimiter(rate.Limit(g.limits.Handshakes), g.limits.Handshakes)
	g.connectStages()
	g.startHTTP2()
	g.spawn(func() { g.recorder.KeepFlushing(g.life) })
	return g, nil
}

func (c Config) withDefaults() (Config, error) {
	c.Limits = c.Limits.withDefaults()
	err := c.Limits.check()
	if err == nil && c.Credentials == nil {
		c.Credentials, err = credential.Open(context.Background(), nil, credential.Options{})
	}
	if err != nil {
		return c, err
	}
	if c.State == nil {
		c.State, err = NewState(c.Sandbox.ID)
		if err != nil {
			return c, fmt.Errorf("making the sandbox's CA: %w", err)
		}
	}
	c.Sandbox.Phase = cmp.Or(c.State.Phase, c.Sandbox.Phase, phaseTask)
	c.Sandbox.Marks = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.State.Marks, c.Sandbox.Marks))))
	c.AskTimeout = cmp.Or(c.AskTimeout, defaultAskTimeout)
	if c.AskTimeout < 0 || c.AskTimeout > maxGrantLife {
		return c, fmt.Errorf("a held request waits for up to %s: lower --ask-timeout", maxGrantLife)
	}
	return c, nil
}

// CA returns the PEM certificate that the guest must trust.
func (g *Gateway) CA() []byte { return g.authority.PEM() }

// Close ends every connection and stops every Serve method. When it returns,
// the last record is written.
func (g *Gateway) Close() error {
	g.workMu.Lock()
	if g.life.Err() == nil {
		defer g.budget.Close()
	}
	g.end(errClosed)
	g.workMu.Unlock()
	err := g.handoff.Close()
	g.work.Wait()
	g.relay.Close()
	g.parser.GitHub.Close()
	g.recorder.Flush()
	return err
}

// begin counts one more piece of work, unless the gateway is closed.
func (g *Gateway) begin() bool {
	g.workMu.RLock()
	defer g.workMu.RUnlock()
	if g.life.Err() != nil {
		return false
	}
	g.work.Add(1)
	return true
}

func (g *Gateway) spawn(work func()) bool {
	if !g.begin() {
		return false
	}
	go func() {
		defer g.work.Done()
		defer g.recoverPanic()
		work()
	}()
	return true
}

// recoverPanic, when deferred, keeps a panic from ending the other sandboxes of this process.
func (g *Gateway) recoverPanic() {
	fault := recover()
	switch fault {
	case http.ErrAbortHandler:
		panic(fault)
	case nil:
		return
	}
	g.Cut()
	err := errors.New(g.recorder.SafeText(fmt.Sprintf("the gateway has a fault: %v\n%s", fault, debug.Stack())))
	g.recorder.Notice(err.Error())
	if g.config.OnFault != nil {
		g.config.OnFault(err)
	}
}

// serveUntilClosed runs serve, and closes socket when the gateway closes.
func (g *Gateway) serveUntilClosed(socket io.Closer, serve func() error) error {
	defer socket.Close()
	if !g.begin() {
		return nil
	}
	defer g.work.Done()
	stop := context.AfterFunc(g.life, func() { socket.Close() })
	defer stop()
	if err := serve(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
