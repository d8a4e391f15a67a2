package credential_test

import (
	"strings"
	"testing"

	"postern/dns/hostname"
	"postern/gateway/credential"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	apiKey = "sk-test-03-Zm9vYmFyYmF6cXV4MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1ub3BxcnN0dXZ3eHl6QUJDREVGR0hJSktM"
	// given is the source under which open supplies apiKey.
	given = "env:POSTERN_TEST_GIVEN"
)

var target = credential.Target{Scheme: "https", Host: "api.example", Port: 443, Methods: []string{"POST"}, Paths: []string{"/"}}

func hosts(host string) []hostname.Pattern {
	return []hostname.Pattern{fixture.Must(hostname.ParsePattern(host))}
}

func open(t testing.TB, spec credential.Spec) *credential.Set {
	t.Helper()
	set, err := credential.Open(t.Context(), map[string]credential.Spec{"key": spec}, credential.Options{Given: map[string]string{given: apiKey}})
	want.NoError(t, err)
	return set
}

func guestEnv(set *credential.Set) map[string]string {
	env := map[string]string{}
	for _, entry := range set.GuestEnv() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}
