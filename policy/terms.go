package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"
)

func inputTerm(in *Input, fields []field) (*ast.Term, error) {
	items := make([][2]*ast.Term, 0, len(fields))
	for _, f := range fields {
		term, err := f.term(in)
		if err != nil {
			return nil, fmt.Errorf("input.%s is not JSON that policy can read: it is malformed, repeats a key or has a huge number", f.name)
		} else if term != nil {
			items = append(items, ast.Item(f.key, term))
		}
	}
	return ast.ObjectTerm(items...), nil
}

// validText makes a string survive the round trip through a record's JSON.
func validText(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}

func text(s string) *ast.Term                       { return ast.StringTerm(validText(s)) }
func integer(n int64) *ast.Term                     { return ast.NewTerm(ast.Number(strconv.FormatInt(n, 10))) }
func item(key string, value *ast.Term) [2]*ast.Term { return ast.Item(text(key), value) }

func texts(values []string) *ast.Term {
	items := make([]*ast.Term, len(values))
	for i, value := range values {
		items[i] = text(value)
	}
	return ast.ArrayTerm(items...)
}

func multimap(values map[string][]string) *ast.Term {
	items := make([][2]*ast.Term, 0, len(values))
	for name, list := range values {
		if !utf8.ValidString(name) {
			return multimap(withValidNames(values))
		}
		items = append(items, item(name, texts(list)))
	}
	return ast.ObjectTerm(items...)
}

// withValidNames loses no value when two names become one.
func withValidNames(values map[string][]string) map[string][]string {
	merged := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		merged[validText(name)] = append(merged[validText(name)], values[name]...)
	}
	return merged
}

func dictionary(values map[string]string) *ast.Term {
	items := make([][2]*ast.Term, 0, len(values))
	for name, value := range values {
		items = append(items, item(name, text(value)))
	}
	return ast.ObjectTerm(items...)
}

func gitTerm(git *Git) *ast.Term {
	refs := make([]*ast.Term, len(git.Refs))
	for i, ref := range git.Refs {
		refs[i] = ast.ObjectTerm(item("name", text(ref.Name)), item("old", text(ref.Old)),
			item("new", text(ref.New)), item("delete", ast.InternedTerm(ref.Delete)))
	}
	return ast.ObjectTerm(item("repo", text(git.Repo)), item("operation", text(git.Operation)), item("refs", ast.ArrayTerm(refs...)))
}

func registryTerm(in *Input) (*ast.Term, error) {
	r := in.Registry
	if r == nil {
		return nil, nil
	}
	items := [][2]*ast.Term{
		item("ecosystem", text(r.Ecosystem)), item("operation", text(r.Operation)),
		item("name", text(r.Name)), item("version", text(r.Version)),
	}
	if r.Published != "" {
		items = append(items, item("published", text(r.Published)))
	}
	if r.NamedBy != "" {
		items = append(items, item("named_by", text(r.NamedBy)))
	}
	return ast.ObjectTerm(items...), nil
}

func findingsTerm(in *Input) (*ast.Term, error) {
	if in.Findings == nil {
		return nil, nil
	}
	findings := make([]*ast.Term, len(in.Findings))
	for i, found := range in.Findings {
		findings[i] = ast.ObjectTerm(item("kind", text(found.Kind)), item("place", text(found.Place)))
	}
	return ast.ArrayTerm(findings...), nil
}

// integersOf returns nil unless all the terms are integers.
func integersOf(terms []*ast.Term) (integers []int64) {
	for _, term := range terms {
		number, _ := term.Value.(ast.Number)
		value, ok := number.Int64()
		if !ok {
			return nil
		}
		integers = append(integers, value)
	}
	return integers
}
