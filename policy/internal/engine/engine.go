// Package engine runs queries against compiled Rego and its data, within a time limit.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/metrics"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// Timeout limits one session. It is wall time, so it allows for a busy host.
const Timeout = 2 * time.Second

// ErrTimeout ends a decision that takes too long.
var ErrTimeout = fmt.Errorf("policy took longer than %v", Timeout)

// An Engine is safe for concurrent use once Precompute is done.
type Engine struct {
	Compiler  *ast.Compiler
	store     storage.Store
	txn       storage.Transaction
	builtins  map[string]*topdown.Builtin
	constants topdown.VirtualCache
	hostLists hostLists
}

// New takes a store that nothing will write to again.
func New(ctx context.Context, compiler *ast.Compiler, store storage.Store, builtins map[string]*topdown.Builtin) (*Engine, error) {
	txn, err := store.NewTransaction(ctx)
	return &Engine{Compiler: compiler, store: store, txn: txn, builtins: builtins, constants: topdown.NewVirtualCache()}, err
}

// Precompute evaluates rules that do not read input, once and for all. That is
// what makes a set built from a long list as cheap as a short one. A rule that
// fails is left to fail when it is used.
func (e *Engine) Precompute(ctx context.Context, rules []ast.Ref) {
	session := e.Start(ctx, nil, Limits{})
	defer session.Close()
	for _, rule := range rules {
		var value *ast.Term
		err := session.Solve(ast.NewBody(ast.Equality.Expr(ast.VarTerm("x"), ast.NewTerm(rule))), func(solution topdown.QueryResult) error {
			value = solution["x"]
			return nil
		})
		if err == nil && value != nil {
			e.constants.Put(rule, value)
		}
	}
}

// Constant returns the value that Precompute found for a rule, or nil.
func (e *Engine) Constant(rule ast.Ref) *ast.Term {
	value, _ := e.constants.Get(rule)
	return value
}

// A Session answers queries about one input.
type Session struct {
	// Tracer, if set, sees every step, with no rule skipped.
	Tracer topdown.QueryTracer

	engine *Engine
	ctx    context.Context
	input  *ast.Term
	cancel topdown.Cancel
	timer  *time.Timer
	detach func() bool
	cache  *cache
	values valueCount
}

// Limits say what a session may use besides its two seconds.
type Limits struct {
	// Began, unless it is zero, is when those seconds started.
	Began time.Time
	// FewValues makes a built-in fail before it makes very many values. It is for
	// live traffic, since a record may be of a decision that had no such limit.
	FewValues bool
}

// Start starts the clock. Close the session after use.
func (e *Engine) Start(ctx context.Context, input *ast.Term, limits Limits) *Session {
	s := &Session{engine: e, ctx: ctx, input: input, cancel: topdown.NewCancel()}
	left := Timeout
	if !limits.Began.IsZero() {
		left -= time.Since(limits.Began)
	}
	s.timer = time.AfterFunc(left, s.cancel.Cancel)
	s.detach = context.AfterFunc(ctx, s.cancel.Cancel)
	if limits.FewValues {
		s.ctx = context.WithValue(ctx, valueCountKey{}, &s.values)
	}
	return s
}

// Close stops the clock.
func (s *Session) Close() {
	s.timer.Stop()
	s.detach()
}

// Err says why the session can answer no more, or is nil.
func (s *Session) Err() error {
	if err := s.ctx.Err(); err != nil || !s.cancel.Cancelled() {
		return err
	}
	return ErrTimeout
}

// Solve calls each for every solution. A built-in that fails is an error, since
// otherwise a deny rule would just be undefined.
func (s *Session) Solve(query ast.Body, each func(topdown.QueryResult) error) (err error) {
	// A nested call gets a cache of its own, and one that saw an error is
	// dropped: it may hold values that were computed after the error.
	memo := s.cache
	s.cache = nil
	if memo == nil {
		memo = &cache{VirtualCache: topdown.NewVirtualCache(), constants: s.engine.constants, hostLists: &s.engine.hostLists}
	}
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("policy evaluation crashed: %.200s", fmt.Sprint(fault))
		}
	}()
	e := s.engine
	q := topdown.NewQuery(query).WithCompiler(e.Compiler).WithStore(e.store).WithTransaction(e.txn).
		WithInput(s.input).WithBuiltins(e.builtins).WithMetrics(metrics.NoOp()).WithCancel(s.cancel).
		WithStrictBuiltinErrors(true).WithVirtualCache(memo)
	if s.Tracer != nil {
		q = q.WithQueryTracer(s.Tracer).WithIndexing(false).WithEarlyExit(false).WithVirtualCache(topdown.NewVirtualCache())
	}
	s.values.err = nil
	err = q.Iter(s.ctx, each)
	if err == nil {
		s.cache = memo
		return nil
	}
	return cmp.Or(s.Err(), s.values.err, withoutValues(err))
}

// withoutValues keeps the place of a built-in's error and drops its message,
// which may quote a part of the request that must not reach a log.
func withoutValues(err error) error {
	fault, ok := errors.AsType[*topdown.Error](err)
	if !ok || fault.Location == nil {
		return err
	}
	cause := fault.Message
	switch fault.Code {
	case topdown.BuiltinErr, topdown.TypeErr:
		cause = fmt.Sprintf("%.120s was given a value that it cannot handle", fault.Location.Text)
	case topdown.ConflictErr:
		cause = "this rule gives two different values at once"
		// The library fails on purpose by a conflict under a key that says why.
		message, err := strconv.Unquote(string(fault.Location.Text))
		if err == nil && strings.HasPrefix(fault.Location.File, "<library>/") {
			cause = message
		}
	}
	return fmt.Errorf("%s:%d: %s", fault.Location.File, fault.Location.Row, cause)
}
