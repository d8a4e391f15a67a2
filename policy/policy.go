// Package policy loads Rego and decides on traffic with it. A decision depends
// only on the policy and the input, so it can be derived again from a record.
package policy

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"postern/dns/hostname"
	"postern/policy/internal/engine"
	"postern/policy/internal/reads"
)

// Sources says what a policy is made of. The zero value refuses all HTTP and TCP.
type Sources struct {
	// Paths are Rego files, folders and .tar.gz bundles, or one file that [Policy.Archive] filled.
	Paths []string
	// Modules are Rego texts that are already in memory.
	Modules []string
	// Presets are Rego texts by file name. Like Allow, they add to the rest. Beside
	// an archive, which is whole, they must be among its files already.
	Presets map[string]string
	// Data are JSON or YAML files, merged at the root of data.
	Data []string
	// Bundle is a .tar.gz bundle that is already in memory.
	Bundle []byte
	// BundleKey is a PEM public key. If it is set, there must be a bundle, here
	// or among Paths, and each bundle must be signed with it.
	BundleKey []byte

	// Allow and AllowTCP add to the allow rules of postern.http and postern.tcp.
	Allow, AllowTCP []hostname.Pattern
	// Registries are origins at which registry metadata and downloads are allowed.
	Registries []string
	// Pinned has no effect on decisions, but the digest covers it.
	Pinned map[string]string

	// Guardrail marks a policy that must allow as well.
	Guardrail bool
	// Untrusted marks Rego that must not be able to take this process's memory. It is
	// compiled and evaluated in a child process, which may use 256 MB. The child is this
	// program again, and this package takes it over before main starts.
	Untrusted bool
}

// A Policy never changes, and is safe for concurrent use.
type Policy struct {
	archive []byte
	digest  string
	flags   flags
	// Both are nil if there is no Rego, and otherwise one is.
	engine   *engine.Engine
	confined *confined

	// written holds the modules as they were parsed, for warnings that quote them.
	written   []*ast.Module
	data      ast.Object
	packages  map[Kind]*ruleset
	guardrail bool
	warnings  Problems
	// missingData are warnings too, except that a guardrail with any is not loaded.
	missingData Problems
	planners    planners
	signed      []SignedBundle
	// memory is nil unless the policy is remembering.
	memory *memory
}

var kinds = []Kind{HTTP, TCP, DNS}

// Load reads, checks and compiles a policy. A fault in its files comes back as [Problems].
func Load(ctx context.Context, sources Sources) (*Policy, error) {
	contents, skipped, err := sources.read()
	if err != nil {
		return nil, err
	}
	var testWarnings Problems
	if !sources.Untrusted {
		testWarnings = contents.testWarnings()
	}
	if err := contents.dropTests(); err != nil {
		return nil, err
	}
	if contents.archive != nil {
		return contents.openRestored(ctx)
	}
	var p *Policy
	if sources.Untrusted && len(contents.Modules) > 0 {
		p, err = buildConfined(ctx, contents, topicLoad)
	} else {
		p, err = build(ctx, contents, builtInLibrary)
	}
	if err != nil {
		return nil, err
	}
	if sources.Guardrail && len(p.missingData) > 0 {
		return nil, p.missingData.sorted()
	}
	p.warnings = append(p.warnings, testWarnings...)
	for _, file := range skipped {
		p.warnings.addAt(file, 0, "this file is not loaded: a folder gives its .rego files, data.json and data.yaml")
	}
	archive, err := contents.encode()
	return p.sealed(archive), err
}

// Open loads what [Policy.Archive] returned, with the library that it holds. A guardrail
// that came as [Sources.Modules] and pins nothing may be a caller's, and is opened as [Sources.Untrusted].
func Open(ctx context.Context, archive []byte) (*Policy, error) {
	contents, err := decodeArchive(archive)
	if err != nil {
		return nil, fmt.Errorf("cannot read the stored policy: %w", err)
	}
	var p *Policy
	if contents.isUntrusted() {
		p, err = buildConfined(ctx, contents, topicOpen)
	} else {
		p, err = build(ctx, contents, contents.storedLibrary)
	}
	if err != nil {
		return nil, err
	}
	return p.sealed(slices.Clone(archive)), nil
}

func (p *Policy) sealed(archive []byte) *Policy {
	sum := sha256.Sum256(archive)
	p.archive, p.digest = archive, "sha256:"+hex.EncodeToString(sum[:])
	return p
}

func newPolicy(c *contents) *Policy {
	return &Policy{flags: newFlags(c), guardrail: c.Guardrail, signed: c.signed, packages: map[Kind]*ruleset{}}
}

// build notes in c which parts of the library it used.
func build(ctx context.Context, c *contents, library library) (*Policy, error) {
	p := newPolicy(c)
	if len(c.Modules) == 0 {
		return p, nil
	}
	program, err := compile(ctx, c, library, p.flags)
	if err != nil {
		return nil, err
	}
	p.engine, err = engine.New(ctx, program.compiler, program.store, p.flags.builtins())
	if err != nil {
		return nil, err
	}
	p.data, p.written = program.data, program.written()
	for _, kind := range kinds {
		if rules := newRuleset(program.compiler, kind); rules != nil {
			p.packages[kind] = rules
		}
	}
	if problems := p.check(program); len(problems) > 0 {
		return nil, problems.sorted()
	}
	p.engine.Precompute(ctx, constants(program.compiler))
	for kind, rules := range p.packages {
		rules.footprint = p.footprintOf(kind, rules.rules)
	}
	p.planBodies()
	return p, ctx.Err()
}

func (p *Policy) footprintOf(kind Kind, rules []*ast.Rule) footprint {
	return newFootprint(kind, reads.Guarded(p.engine.Compiler, p.constantAt, rules...))
}

// constantAt is a [reads.Constants].
func (p *Policy) constantAt(ref ast.Ref) (*ast.Term, int) {
	prefix := ref.StringPrefix()
	for length := 2; length <= len(prefix); length++ {
		if value := p.engine.Constant(prefix[:length]); value != nil {
			return value, length
		}
	}
	value, err := p.data.Find(prefix[1:])
	if err != nil || len(reads.Rules(p.engine.Compiler, prefix)) > 0 {
		return nil, 0
	}
	return ast.NewTerm(value), len(prefix)
}

// constants lists the rules that can neither read input nor take arguments.
func constants(compiler *ast.Compiler) (refs []ast.Ref) {
	seen := map[string]bool{}
	for _, module := range compiler.Modules {
		for _, rule := range module.Rules {
			ref := pathOf(rule)
			if len(rule.Head.Args) > 0 || seen[ref.String()] {
				continue
			}
			seen[ref.String()] = true
			if len(reads.Of(compiler, reads.Rules(compiler, ref)...)) == 0 {
				refs = append(refs, ref)
			}
		}
	}
	return refs
}

func pathOf(rule *ast.Rule) ast.Ref {
	return rule.Module.Package.Path.Extend(rule.Head.Ref().GroundPrefix())
}

// Digest is "sha256:" and the hex SHA-256 of the archive. It does not depend on
// where the files are kept, nor on the order of flags.
func (p *Policy) Digest() string { return p.digest }

// Archive returns all that [Open] needs to make the same decisions.
func (p *Policy) Archive() []byte { return slices.Clone(p.archive) }

// Reads reports whether decisions of a kind may look at the part of the input at path.
func (p *Policy) Reads(kind Kind, path ...string) bool {
	if len(path) > 0 && p.flags.reads(kind, path[0]) {
		return true
	}
	rules := p.packages[kind]
	return rules != nil && rules.view.Reaches(path...)
}

// ReadsFor is [Policy.Reads] for the HTTP rules alone, without those that open by
// comparing another origin, host or method than that of in.
func (p *Policy) ReadsFor(in *Input, path ...string) bool {
	rules := p.packages[HTTP]
	return rules != nil && slices.ContainsFunc(rules.branches, func(b *branch) bool {
		return b.guard.Admits(guardOf(in)) && reads.View{b.tree}.Reaches(path...)
	})
}
