package repo

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// loadPublicPackages reads the compiler's own description of each package that another module can import.
func loadPublicPackages(t *testing.T) []*types.Package {
	var public []string
	for _, path := range goList(t, "-f", "{{if .GoFiles}}{{.ImportPath}}{{end}}", "postern/...") {
		if !isInternal(path) && !strings.HasPrefix(path, "postern/cmd/") && !strings.HasPrefix(path, "postern/test/") {
			public = append(public, path)
		}
	}
	exports := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, public...)...) {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var packages []*types.Package
	for _, path := range public {
		packages = append(packages, fixture.Must(compiled.Import(path)))
	}
	return packages
}

func goList(t *testing.T, args ...string) []string {
	var stderr strings.Builder
	command := exec.Command("go", append([]string{"list"}, args...)...)
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// A goAPI lists exported names. It calls each type what users call it, so that the type can move to
// an internal package and leave an alias behind.
type goAPI struct {
	lines   []string
	names   map[*types.TypeName]string
	reached []*types.Named // types that users cannot name, but can get a value of
}

func listGoAPI(packages []*types.Package) []string {
	api := &goAPI{names: map[*types.TypeName]string{}}
	var exported []types.Object
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				exported = append(exported, pkg.Scope().Lookup(name))
			}
		}
	}
	for _, object := range exported {
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		_, isType := object.(*types.TypeName)
		if isType && isNamed && isHidden(named.Obj()) && api.names[named.Obj()] == "" {
			api.names[named.Obj()] = qualified(object)
		}
	}
	for _, object := range exported {
		api.addObject(object)
	}
	for i := 0; i < len(api.reached); i++ {
		api.addType(api.names[api.reached[i].Obj()], api.reached[i])
	}
	return api.lines
}

func isHidden(name *types.TypeName) bool {
	return name.Pkg() != nil && strings.HasPrefix(name.Pkg().Path(), "postern/") && (isInternal(name.Pkg().Path()) || !name.Exported())
}

func qualified(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return strings.TrimPrefix(object.Pkg().Path(), "postern/") + "." + object.Name()
}

func (a *goAPI) add(words ...string) {
	a.lines = append(a.lines, strings.TrimSpace(strings.Join(words, " ")))
}

func (a *goAPI) addObject(object types.Object) {
	name := qualified(object)
	switch object := object.(type) {
	case *types.Const:
		a.add(name, "const", a.format(object.Type()), "=", object.Val().ExactString())
	case *types.Var:
		a.add(name, "var", a.format(object.Type()))
	case *types.Func:
		a.add(name, a.format(object.Type()))
	case *types.TypeName:
		if same := a.format(object.Type()); same != name {
			a.add(name, "=", same)
		} else {
			a.addType(name, types.Unalias(object.Type()))
		}
	}
}

func (a *goAPI) addType(name string, t types.Type) {
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		a.add(name, "struct")
		a.addFields(name, underlying, nil)
		if types.Comparable(t) {
			a.add(name, "comparable")
		}
	case *types.Interface:
		a.add(name, "interface")
		// A new method would break every implementation, so they all share one line too.
		if !slices.ContainsFunc(slices.Collect(underlying.Methods()), func(m *types.Func) bool { return !m.Exported() }) {
			a.add(name, "implemented by", a.format(underlying))
		}
	default:
		a.add(name, "type", a.format(underlying))
	}
	for receiver, set := range map[string]types.Type{"method": t, "pointer method": types.NewPointer(t)} {
		for method := range types.NewMethodSet(set).Methods() {
			if method.Obj().Exported() {
				a.add(name+"."+method.Obj().Name(), receiver, a.format(method.Type()))
			}
		}
	}
}

// addFields also adds those that are promoted. The tags are the keys of records and config files.
func (a *goAPI) addFields(name string, fields *types.Struct, embeddedIn []*types.Struct) {
	role := "field"
	if len(embeddedIn) > 0 {
		role = "promoted field"
	}
	for i := range fields.NumFields() {
		field := fields.Field(i)
		if field.Exported() {
			a.add(name+"."+field.Name(), role, a.format(field.Type()))
			for tag := range strings.FieldsSeq(fields.Tag(i)) {
				key, _, _ := strings.Cut(strings.TrimSuffix(tag, `"`), ",")
				a.add(name+"."+field.Name(), "key", key+`"`)
			}
		}
		inner := field.Type().Underlying()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem().Underlying()
		}
		if promoted, ok := inner.(*types.Struct); ok && field.Embedded() && !slices.Contains(embeddedIn, promoted) {
			a.addFields(name, promoted, append(embeddedIn, fields))
		}
	}
}

// format is types.TypeString without the names of parameters, which are free to change.
func (a *goAPI) format(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if t.TypeArgs().Len() > 0 {
			return a.nameOf(t) + "[" + a.formatAll(slices.Collect(t.TypeArgs().Types())) + "]"
		}
		return a.nameOf(t)
	case *types.Pointer:
		return "*" + a.format(t.Elem())
	case *types.Slice:
		return "[]" + a.format(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), a.format(t.Elem()))
	case *types.Map:
		return "map[" + a.format(t.Key()) + "]" + a.format(t.Elem())
	case *types.Signature:
		variadic := ""
		if t.Variadic() {
			variadic = "..."
		}
		return strings.TrimSuffix(fmt.Sprintf("func(%s%s) (%s)", a.format(t.Params()), variadic, a.format(t.Results())), " ()")
	case *types.Tuple:
		var members []types.Type
		for member := range t.Variables() {
			members = append(members, member.Type())
		}
		return a.formatAll(members)
	case *types.Interface:
		var methods []string
		for method := range t.Methods() {
			methods = append(methods, method.Name()+strings.TrimPrefix(a.format(method.Type()), "func"))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return t.String()
	}
}

func (a *goAPI) formatAll(all []types.Type) string {
	var formatted []string
	for _, t := range all {
		formatted = append(formatted, a.format(t))
	}
	return strings.Join(formatted, ", ")
}

func (a *goAPI) nameOf(t *types.Named) string {
	if !isHidden(t.Obj()) {
		return qualified(t.Obj())
	}
	if a.names[t.Obj()] == "" {
		a.names[t.Obj()] = "internal." + t.Obj().Name()
		a.reached = append(a.reached, t)
	}
	return a.names[t.Obj()]
}

// A sourceImporter type-checks packages from their text, by import path.
type sourceImporter map[string]string

func (s sourceImporter) Import(path string) (*types.Package, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", s[path], 0)
	if err != nil {
		return nil, err
	}
	return (&types.Config{Importer: s}).Check(path, files, []*ast.File{file}, nil)
}

func TestOnlyABreakInAGoAPIIsReported(t *testing.T) {
	const hidden = "package x; type Moved struct{ A int }; func (Moved) M() {}; type Bare struct{}"
	list := func(source string) []string {
		if strings.Contains(source, "x.") {
			source = `import "postern/p/internal/x"; ` + source
		}
		sources := sourceImporter{"postern/p": "package p; " + source, "postern/p/internal/x": hidden}
		return listGoAPI([]*types.Package{fixture.Must(sources.Import("postern/p"))})
	}
	for _, c := range []struct{ change, before, after, reported string }{
		{"a function goes", "func F() {}", "", "p.F func()"},
		{"a parameter's type changes", "func F(int) {}", "func F(int64) {}", "p.F func(int)"},
		{"a result comes", "func F() {}", "func F() error { return nil }", "p.F func()"},
		{"a list stops being variadic", "func F(...int) {}", "func F([]int) {}", "p.F func([]int...)"},
		{"a constant's value changes", "const C = 1", "const C = 2", "p.C const untyped int = 1"},
		{"a variable's type changes", "var V int", "var V string", "p.V var int"},
		{"a field goes", "type T struct{ A, B int }", "type T struct{ A int }", "p.T.B field int"},
		{"a promoted field goes", "type T struct{ e }; type e struct{ A int }", "type T struct{}", "p.T.A promoted field int"},
		{"a field's key changes", "type T struct{ A int `json:\"a\"` }", "type T struct{ A int `json:\"b\"` }", `p.T.A key json:"a"`},
		{"a struct stops being comparable", "type T struct{}", "type T struct{ f func() }", "p.T comparable"},
		{"a method needs a pointer", "type T int; func (T) M() {}", "type T int; func (*T) M() {}", "p.T.M method func()"},
		{"a pointer's method goes", "type T int; func (*T) M() {}", "type T int", "p.T.M pointer method func()"},
		{"an interface gains a method", "type I interface{ A() }", "type I interface{ A(); B() }", "p.I implemented by interface{A()}"},
		{"an interface is sealed", "type I interface{ A() }", "type I interface{ A(); b() }", "p.I implemented by interface{A()}"},
		{"an alias loses a field", "type T = x.Moved", "type T = x.Bare", "p.T.A field int"},
		{"an unexported result loses a field", "type r struct{ A int }; var V r", "type r struct{}; var V r", "internal.r.A field int"},

		{"names are added", "type T struct{ A int }", "type T struct{ A, B int }; func (T) M() {}; func F() {}; const C = 1", ""},
		{"a parameter is renamed", "func F(a int, f func(b int)) {}", "func F(c int, g func(d int)) {}", ""},
		{"a method stops needing a pointer", "type T int; func (*T) M() {}", "type T int; func (T) M() {}", ""},
		{"a sealed interface gains a method", "type I interface{ A(); b() }", "type I interface{ A(); b(); C() }", ""},
		{"a type moves behind an alias", "type T struct{ A int }; func (T) M() {}; func F(T) {}", "type T = x.Moved; func F(x.Moved) {}", ""},
	} {
		t.Run(c.change, func(t *testing.T) {
			gone := missing(list(c.before), list(c.after))
			if c.reported == "" {
				want.Equal(t, gone, nil)
			} else if !slices.Contains(gone, c.reported) {
				t.Errorf("%q is not among %q", c.reported, gone)
			}
		})
	}
}
