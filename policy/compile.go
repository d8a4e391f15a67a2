package policy

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"

	"postern/policy/internal/reads"
	"postern/policy/internal/schema"
	"postern/rego"
)

var (
	posternRef = ast.MustParseRef("data.postern")
	libraryRef = posternRef.Append(ast.StringTerm("lib"))
)

// capabilities leaves out whatever uses the network, the clock or randomness.
var capabilities = sync.OnceValue(func() *ast.Capabilities {
	c := ast.CapabilitiesForThisVersion()
	c.AllowNet = []string{}
	c.Builtins = slices.DeleteFunc(c.Builtins, func(b *ast.Builtin) bool {
		return b.Nondeterministic || strings.HasPrefix(b.Name, "crypto.x509.parse_and_verify")
	})
	return c
})

// A library returns the text of each module postern.lib.NAME, by NAME.
type library func() map[string]string

var builtInLibrary library = sync.OnceValue(func() map[string]string {
	texts := map[string]string{}
	// Neither call can fail on embedded files.
	files, _ := fs.Glob(rego.Files, "lib/*.rego")
	for _, file := range files {
		if content, _ := rego.Files.ReadFile(file); !isTestFile(file) {
			texts[strings.TrimSuffix(path.Base(file), ".rego")] = string(content)
		}
	}
	return texts
})

func (c *contents) storedLibrary() map[string]string { return c.Library }

// A program is compiled Rego with its data.
type program struct {
	compiler *ast.Compiler
	store    storage.Store
	data     ast.Object
	// own holds the user's modules by path, parsed but not compiled.
	own map[string]*ast.Module
	// used holds the parts of the library that were loaded.
	used map[string]string
	// lineEnds has a warning for each module with a bare carriage return.
	lineEnds Problems
}

// written returns the user's modules in a fixed order.
func (p *program) written() (modules []*ast.Module) {
	for _, path := range slices.Sorted(maps.Keys(p.own)) {
		modules = append(modules, p.own[path])
	}
	return modules
}

var bareCR = regexp.MustCompile(`\r[^\r\n]`)

// checkLineEnds finds lines that look apart in an editor, and are one to Rego.
func (m module) checkLineEnds() (problems Problems) {
	if found := bareCR.FindStringIndex(m.Text); found != nil {
		problems.addAt(m.path, 1+strings.Count(m.Text[:found[0]], "\n"),
			"a line ends with CR alone, which is no line end in Rego, so a comment hides the rules after it: save the file with LF or CRLF line ends")
	}
	return problems
}

func (m module) parse() (*ast.Module, error) {
	if !utf8.ValidString(m.Text) {
		return nil, ast.NewError(ast.ParseErr, &ast.Location{File: m.path}, "this is not UTF-8 text: save it as UTF-8")
	}
	options := ast.ParserOptions{RegoVersion: ast.RegoV1, Capabilities: capabilities()}
	if m.V0 {
		options = ast.ParserOptions{RegoVersion: ast.RegoV0}
	}
	if strings.TrimSpace(m.Text) == "" {
		return nil, ast.NewError(ast.ParseErr, &ast.Location{File: m.path}, `the file is empty: begin it with "package postern.http"`)
	}
	options.ProcessAnnotation = strings.Contains(m.Text, "rego.metadata.")
	return ast.ParseModuleWithOpts(m.path, m.Text, options)
}

func newProgram(c *contents, library library) (*program, error) {
	data, err := ast.InterfaceToValue(map[string]any(c.Data))
	if err != nil {
		return nil, err
	}
	p := &program{data: data.(ast.Object), own: map[string]*ast.Module{}}
	p.store = inmem.NewFromASTObject(p.data)
	var problems Problems
	for _, m := range c.Modules {
		parsed, err := m.parse()
		if err != nil {
			problems.addError(err)
			problems = append(problems, m.checkLineEnds()...)
			continue
		}
		p.lineEnds = append(p.lineEnds, m.checkLineEnds()...)
		// A copy of the library, kept there for the stock opa, is the library.
		name := textOf(parsed.Package.Path[len(parsed.Package.Path)-1])
		if !parsed.Package.Path.Equal(libraryRef.Append(ast.StringTerm(name))) || !library.hasCopy(name, m.Text) {
			p.own[m.path] = parsed
			checkPackageName(&problems, parsed.Package)
		}
	}
	if len(problems) > 0 {
		return nil, problems.sorted()
	}
	return p, nil
}

// newCompiler returns a compiler that loads the library's modules as they are referred to.
func (p *program) newCompiler(ctx context.Context, library library) (*ast.Compiler, error) {
	txn, err := p.store.NewTransaction(ctx)
	p.used = map[string]string{}
	return ast.NewCompiler().SetErrorLimit(0).WithCapabilities(capabilities()).
		WithPathConflictsCheck(storage.NonEmpty(ctx, p.store, txn)).
		WithModuleLoader(func(resolved map[string]*ast.Module) (map[string]*ast.Module, error) {
			return p.loadLibrary(library(), resolved)
		}), err
}

func (p *program) loadLibrary(texts map[string]string, resolved map[string]*ast.Module) (map[string]*ast.Module, error) {
	wanted := map[string]bool{}
	note := func(ref ast.Ref) bool {
		switch prefix := ref.StringPrefix(); {
		case !ref.HasPrefix(ast.DefaultRootRef):
		case libraryRef.HasPrefix(prefix):
			maps.Copy(wanted, setOf(slices.Collect(maps.Keys(texts))))
		case prefix.HasPrefix(libraryRef):
			wanted[textOf(prefix[len(libraryRef)])] = true
		}
		return false
	}
	for _, module := range resolved {
		for _, rule := range module.Rules {
			ast.WalkRefs(rule, note)
		}
	}
	added := map[string]*ast.Module{}
	for name := range wanted {
		if texts[name] == "" || p.used[name] != "" {
			continue
		}
		file := libraryFile(name)
		parsed, err := module{Text: texts[name], path: file}.parse()
		if err != nil {
			return nil, err
		}
		added[file], p.used[name] = parsed, texts[name]
	}
	return added, nil
}

func libraryFile(name string) string { return "<library>/" + name + ".rego" }

func compile(ctx context.Context, c *contents, library library, flags flags) (*program, error) {
	p, err := newProgram(c, library)
	if err != nil {
		return nil, err
	}
	for _, module := range p.own {
		module.Rules = slices.DeleteFunc(module.Rules, isTestRule)
	}
	if err := p.compile(ctx, library, p.own); err != nil {
		return nil, err
	}
	// Rules such as "quiet if not allow" must see what the flags allow.
	modules, used := maps.Clone(p.own), referredTo(p.compiler)
	for _, kind := range kinds {
		rules := reads.Rules(p.compiler, ruleRef(kind, "allow"))
		if text := flags.rego(kind); text != "" && len(rules) > 0 && used[rules[0]] {
			file := fmt.Sprintf("<flags>/%s.rego", kind)
			modules[file], err = (module{Text: fmt.Sprintf("package postern.%s\n%s", kind, text), path: file}).parse()
			if err != nil {
				return nil, err
			}
		}
	}
	if len(modules) > len(p.own) {
		err = p.compile(ctx, library, modules, hostFlag, registryFlag)
	}
	c.Library = p.used
	return p, err
}

func (p *program) compile(ctx context.Context, library library, modules map[string]*ast.Module, extra ...*ast.Builtin) (err error) {
	p.compiler, err = p.newCompiler(ctx, library)
	if err != nil {
		return err
	}
	known := *capabilities()
	known.Builtins = slices.Concat(known.Builtins, extra)
	p.compiler.WithSchemas(schema.Union()).WithCapabilities(&known).Compile(modules)
	if p.compiler.Failed() {
		return append(asProblems(p.compiler.Errors), p.lineEnds...).sorted()
	}
	return nil
}

// referredTo returns the rules that some rule refers to.
func referredTo(compiler *ast.Compiler) map[*ast.Rule]bool {
	used := map[*ast.Rule]bool{}
	for _, module := range compiler.Modules {
		ast.WalkRules(module, func(rule *ast.Rule) bool {
			for dependency := range compiler.Graph.Dependencies(rule) {
				used[dependency.(*ast.Rule)] = true
			}
			return false
		})
	}
	return used
}
