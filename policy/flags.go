package policy

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/types"

	"postern/dns/hostname"
)

// flags are the allow rules from the command line. They are kept in Go, where
// no module and no data can reach them, and where they need no compiling.
type flags struct {
	hosts      map[Kind]map[hostname.Pattern]bool
	registries map[string]bool
}

func newFlags(c *contents) flags {
	return flags{map[Kind]map[hostname.Pattern]bool{HTTP: setOf(c.Allow), TCP: setOf(c.AllowTCP)}, setOf(c.Registries)}
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}

// matchHost costs two look-ups per label, however many patterns there are.
func (f flags) matchHost(kind Kind, host string, port uint16) (hostname.Pattern, bool) {
	patterns := f.hosts[kind]
	for p, more := (hostname.Pattern{Host: host}), len(patterns) > 0; more; p.Subdomains = true {
		for _, p.Port = range [...]uint16{port, 0} {
			if patterns[p] && p.Match(host, port) {
				return p, true
			}
		}
		_, p.Host, more = strings.Cut(p.Host, ".")
	}
	return hostname.Pattern{}, false
}

func (f flags) matchRegistry(origin, operation string) bool {
	return f.registries[origin] && (operation == "metadata" || operation == "download")
}

func (f flags) allow(kind Kind, in *Input) bool {
	_, ok := f.matchHost(kind, in.Host, in.Port)
	return ok || kind == HTTP && in.Registry != nil && f.matchRegistry(in.registryOrigin(), in.Registry.Operation)
}

// registryOrigin is the origin of the registry whose read this is, which may keep its files elsewhere.
func (in *Input) registryOrigin() string { return cmp.Or(in.Registry.NamedBy, in.Origin) }

func (f flags) reads(kind Kind, field string) bool {
	return len(f.hosts[kind]) > 0 && (field == "host" || field == "port") ||
		kind == HTTP && len(f.registries) > 0 && (field == "origin" || field == "registry")
}

var (
	hostFlag     = &ast.Builtin{Name: "postern_flags.host", Decl: types.NewFunction(types.Args(types.S, types.S, types.N), types.B)}
	registryFlag = &ast.Builtin{Name: "postern_flags.registry", Decl: types.NewFunction(types.Args(types.S, types.S), types.B)}
)

// rego returns the flags as rules, for a policy that refers to its own allow.
func (f flags) rego(kind Kind) string {
	var rules string
	if len(f.hosts[kind]) > 0 {
		rules += fmt.Sprintf("allow if %s(%q, input.host, input.port)\n", hostFlag.Name, kind)
	}
	if kind == HTTP && len(f.registries) > 0 {
		rules += fmt.Sprintf("allow if %s(input.origin, input.registry.operation)\n", registryFlag.Name)
		rules += fmt.Sprintf("allow if %s(input.registry.named_by, input.registry.operation)\n", registryFlag.Name)
	}
	return rules
}

func (f flags) builtins() map[string]*topdown.Builtin {
	return map[string]*topdown.Builtin{
		hostFlag.Name: {Decl: hostFlag, Func: func(_ topdown.BuiltinContext, args []*ast.Term, yield func(*ast.Term) error) error {
			number, _ := args[2].Value.(ast.Number)
			port, _ := number.Int()
			_, ok := f.matchHost(Kind(textOf(args[0])), textOf(args[1]), uint16(port))
			return yield(ast.InternedTerm(ok))
		}},
		registryFlag.Name: {Decl: registryFlag, Func: func(_ topdown.BuiltinContext, args []*ast.Term, yield func(*ast.Term) error) error {
			return yield(ast.InternedTerm(f.matchRegistry(textOf(args[0]), textOf(args[1]))))
		}},
	}
}

// textOf returns "" for anything but a string.
func textOf(term *ast.Term) string {
	text, _ := term.Value.(ast.String)
	return string(text)
}
