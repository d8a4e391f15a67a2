//go:build linux

package template

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"postern/internal/build"
	"postern/test/want"
)

func TestReferencesNestAsInAShell(t *testing.T) {
	values := variables{"A": "1", "EMPTY": ""}
	for word, expected := range map[string]string{
		"/lib${NONE:+:${NONE}}": "/lib", "/lib${A:+:${A}}": "/lib:1", "${NONE:-${EMPTY:-$A}}.": "1.", "${A:-${A:+no}}": "1",
		"${EMPTY-no}${NONE-yes}": "yes", "${EMPTY+yes}${EMPTY:+no}": "yes", `{"a": "$A"}`: `{"a": "1"}`, "^a$ $1 $(id) ${A%x}": "^a$ $1 $(id) ${A%x}",
	} {
		want.Equal(t, values.expand(word), expected)
	}
}

func TestAShortRecipeCannotFillTheServersMemory(t *testing.T) {
	long := Step{Type: "ENV", Args: []string{"PATH", strings.Repeat("a", 100_000)}}
	for _, step := range []Step{
		{Type: "WORKDIR", Args: []string{"$PATH"}}, {Type: "USER", Args: []string{"$PATH"}},
		{Type: "RUN", Args: []string{"true"}}, {Type: "ENV", Args: []string{"B", "$PATH"}},
	} {
		steps := append([]Step{long}, slices.Repeat([]Step{step}, 200)...)
		want.NoError(t, Recipe{Steps: steps[:3]}.addTo(&build.Plan{}, nil))
		want.Error(t, Recipe{Steps: steps}.addTo(&build.Plan{}, nil), "larger than 16 MiB")
	}
	var many []Step
	for i := range 1001 {
		many = append(many, Step{Type: "ENV", Args: []string{fmt.Sprint("V", i), ""}})
	}
	want.NoError(t, Recipe{Steps: many[1:]}.addTo(&build.Plan{}, nil))
	want.Error(t, Recipe{Steps: many}.addTo(&build.Plan{}, nil), "1000 variables")

	login := &struct{ Type, Username, Password string }{"registry", "me", strings.Repeat("a", 4096)}
	want.NoError(t, Recipe{FromImage: "a", FromImageRegistry: login}.Check())
	login.Password = strings.Repeat("a", maxLogin)
	want.Error(t, Recipe{FromImage: "a", FromImageRegistry: login}.Check(), "64 KiB")
	want.Error(t, Recipe{FromTemplate: "a" + strings.Repeat(" ", 1024)}.Check(), "1 KiB")
}
