package repo

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// parseGoFiles parses every Go file at or below dir, for all platforms, and returns them by path.
func parseGoFiles(t *testing.T, tree fs.FS, dir string) (*token.FileSet, map[string]*ast.File) {
	positions := token.NewFileSet()
	files := map[string]*ast.File{}
	want.NoError(t, fs.WalkDir(tree, dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && path != dir && (entry.Name() == "node_modules" || entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".go") {
			files[path], err = parser.ParseFile(positions, path, fixture.Must(fs.ReadFile(tree, path)), parser.SkipObjectResolution)
		}
		return err
	}))
	return positions, files
}

// stringsIn returns the constant strings that match pattern in the product's code at or below dir.
func stringsIn(t *testing.T, tree fs.FS, dir string, pattern *regexp.Regexp) []string {
	var found []string
	_, files := parseGoFiles(t, tree, dir)
	for path, file := range files {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		named := map[string]string{}
		ast.Inspect(file, func(node ast.Node) bool {
			if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) > 0 {
				named[spec.Names[0].Name] = stringValue(spec.Values[0], named)
			}
			value := stringValue(node, named)
			if pattern.MatchString(value) {
				found = append(found, value)
			}
			return value == ""
		})
	}
	return found
}

// stringValue evaluates literals, named strings and their sums. In a sum, any other term is "*".
func stringValue(node ast.Node, named map[string]string) string {
	switch node := node.(type) {
	case *ast.BasicLit:
		if node.Kind == token.STRING {
			return fixture.Must(strconv.Unquote(node.Value))
		}
	case *ast.Ident:
		return named[node.Name]
	case *ast.BinaryExpr:
		if node.Op == token.ADD {
			return cmp.Or(stringValue(node.X, named), "*") + cmp.Or(stringValue(node.Y, named), "*")
		}
	}
	return ""
}
