package oci

import (
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestOnlyListedRegistriesAndPathsAreAdmitted(t *testing.T) {
	var scopes []Scope
	for _, text := range []string{"docker.io/library", "HTTPS://Registry.example/team/", "whole.example:5000"} {
		scopes = append(scopes, fixture.Must(ParseScope(text)))
	}
	for _, ref := range []string{"ubuntu:24.04", "index.docker.io/library/python", "registry.example/team", "registry.example/team/a/b:1", "whole.example:5000/any"} {
		want.NoError(t, Request{Ref: ref}.Check(scopes))
	}
	for _, ref := range []string{
		"someone/ubuntu", "registry.example/teammate/a", "registry.example/team/../other", "registry.example:444/team/a", "whole.example/any",
		"registry.example.evil.example/team/a", "whole.example:5000@evil.example/a", "",
	} {
		if (Request{Ref: ref}).Check(scopes) == nil {
			t.Errorf("%q is admitted", ref)
		}
	}
	for _, text := range []string{"*.example", "registry.example/a:1", ""} {
		_, err := ParseScope(text)
		want.Error(t, err, "HOST")
	}
}
