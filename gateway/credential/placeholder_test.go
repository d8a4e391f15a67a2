package credential_test

import (
	"strings"
	"testing"

	"postern/gateway/credential"
	"postern/test/want"
)

func TestAPrefixOfAnyReasonableCharactersWorks(t *testing.T) {
	for _, prefix := range []string{"123456:", "1|", "1//", "$aact_", "FlyV1 fm2_", "a+b="} {
		set := open(t, credential.Spec{Hosts: hosts(target.Host), From: given, Env: "KEY", PlaceholderPrefix: prefix})
		placeholder, r := guestEnv(set)["KEY"], modelCall()
		want.Equal(t, strings.HasPrefix(placeholder, prefix+"postern_"), true)
		r.Header.Set("Authorization", "token "+placeholder)
		want.NoError(t, set.Plan(r, target).Attach(t.Context(), r))
		want.Equal(t, r.Header.Get("Authorization"), "token "+apiKey)
	}
}

func TestAGuestKeepsThePlaceholderThatItHolds(t *testing.T) {
	const held = "postern_e5528efc18a757cd6580e6c6e9bf4dc9"
	set, err := credential.Open(t.Context(), map[string]credential.Spec{"key": {Hosts: hosts(target.Host), From: given, Env: "KEY"}},
		credential.Options{Given: map[string]string{given: "ghp_0123"}, Placeholders: map[string][]string{"key": {held}}})
	want.NoError(t, err)
	want.Equal(t, guestEnv(set)["KEY"], held)
}

func TestAMistakenPlaceIsNamedAndNotRepeated(t *testing.T) {
	const key = "123456:pasted"
	for message, spec := range map[string]credential.Spec{
		"holds the secret":                  {Env: "KEY", PlaceholderPrefix: key},
		"printable":                         {Env: "KEY", PlaceholderPrefix: "a\n"},
		"within one segment":                {Env: "KEY", PlaceholderPrefix: "1//", PlaceholderPaths: []string{"/<key>"}},
		"add `env`":                         {Header: "X-Token", PlaceholderFields: []string{"token"}},
		"entry 1 of `placeholder_paths`":    {Env: "KEY", PlaceholderPaths: []string{"/bot" + key}},
		"entry 2 of `placeholder_paths`":    {Env: "KEY", PlaceholderPaths: []string{"/<key>", "/**/<key>"}},
		"entry 1 of `placeholder_fields`":   {Env: "KEY", PlaceholderFields: []string{"token=" + key}},
		"entry 1 of `placeholder_messages`": {Env: "KEY", PlaceholderMessages: []string{"PASS " + key}},
	} {
		spec.Hosts, spec.From = hosts(target.Host), given
		_, err := credential.Open(t.Context(), map[string]credential.Spec{"key": spec}, credential.Options{Given: map[string]string{given: key}})
		want.Error(t, err, message)
		want.Lacks(t, err.Error(), key)
	}
}
