// Package want has the assertions that all tests use.
package want

import (
	"encoding/json"
	"flag"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"
)

// Equal takes nil and empty to be the same.
func Equal[V any](t testing.TB, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

// Has checks that text holds each of parts.
func Has(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

// Lacks checks that text holds none of parts.
func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if at := strings.Index(text, part); at >= 0 {
			t.Errorf("%q is in:\n%.1000s", part, text[max(0, at-500):])
		}
	}
}

// NoError ends the test if there is an error.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Error checks that there is an error, and that its text holds each of parts.
func Error(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Errorf("there is no error; want one with %q", parts)
		return
	}
	Has(t, err.Error(), parts...)
}

// Always checks a property on generated values, with the same seed each time.
func Always(t *testing.T, checks int, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks), "rapid.nofailfile": "true"} {
		NoError(t, flag.Set(name, value))
	}
	rapid.Check(t, property)
}

// Pieces generates texts that are made of a few of the given pieces.
func Pieces(pieces ...string) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8), func(chosen []string) string { return strings.Join(chosen, "") })
}

// ReadsWhole checks that value, which was read from the JSON file at path, lost nothing of it.
func ReadsWhole[V any](t testing.TB, path string, value V) {
	t.Helper()
	stored, err := os.ReadFile(path)
	NoError(t, err)
	again, err := json.MarshalIndent(value, "", "  ")
	NoError(t, err)
	for line := range strings.Lines(string(stored)) {
		Has(t, string(again), strings.TrimRight(line, ",\n"))
	}
}
