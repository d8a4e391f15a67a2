package policy

import (
	"os"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAReleasesCopyOfTheLibraryStillLoadsButAnEditedOneDoesNot(t *testing.T) {
	released := string(fixture.Must(os.ReadFile("../test/samples/library-v1/registry.rego")))
	const rules = "package postern.http\nallow if data.postern.lib.registry.read(`npm`, `https://a.example`)"
	_, err := Load(t.Context(), Sources{Modules: []string{released, rules}})
	want.NoError(t, err)
	_, err = Load(t.Context(), Sources{Modules: []string{released + "\nmore := true\n", rules}})
	want.Error(t, err, "reserved for the built-in library")
}
