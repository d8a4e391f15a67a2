//go:build linux

package sandbox

import (
	"strings"
	"testing"

	"postern/dns/hostname"
	"postern/gateway/credential"
	"postern/internal/config"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	neverDenies = "deny contains \"no\" if input.query.force == \"true\"\n"
	denyOnly    = "package postern.http\n\n"
)

// floodedWorld drops what is held to a rate, as a notifier does while a guest floods it.
type floodedWorld struct{ world }

func (*floodedWorld) Print(string) {}

func linesAtStart(t *testing.T, options config.Options) string {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	options.Machine.VMM = "none"
	var w floodedWorld
	fixture.Must(Load(t.Context(), options, Host{Notifier: &w}))
	return strings.Join(w.lines, "\n")
}

func TestTheStartWarnsAboutEveryPolicy(t *testing.T) {
	lines := linesAtStart(t, config.Options{
		Policy: config.Policy{
			Paths:      []string{fixture.File(t, "p.rego", denyOnly+`deny contains "no" if input.json.email == "a"`)},
			Guardrails: []string{fixture.File(t, "g.rego", allowAll+strings.Repeat(neverDenies, maxWarnings+2))},
			Shadow:     []string{fixture.File(t, "s.rego", denyOnly+`deny contains "no" if input.host in data.blocked`)},
			Data:       []string{fixture.File(t, "d.yaml", "blocked: a.example")},
		},
		Audit:    config.Audit{Redact: []string{"email"}},
		Warnings: []string{"c.yaml:1: a key"},
	})
	want.Has(t, lines, "warning: c.yaml:1: a key", `p.rego:3: input.json.email is always "[masked]"`,
		"g.rego:4: input.query.force is a list", "warning: guardrail: and 2 more", "warning: shadow policy: ", `s.rego:3: "a.example" in data.blocked is not a list`)
}

func TestEachReloadWarns(t *testing.T) {
	w := newWorld(t, 0)
	w.reload(denyOnly + `deny contains "no" if input.host in data.blocked`)
	fixture.Eventually(t, "the warning", func() bool { return w.timesPrinted("p.rego:3: data.blocked is not set") == 1 })
}

func TestATunnelToACredentialsPortIsNamed(t *testing.T) {
	for both, overlaps := range map[string]bool{
		"a.example a.example:443": true, "a.example:5432 *.example:5432": true, "*.example a.example:443": true, "*.example *.example:443": true,
		"a.example a.example:22": false, "a.example b.example:443": false, "a.example *.a.example:443": false,
	} {
		bound, tunnel, _ := strings.Cut(both, " ")
		name, spec, err := credential.ParseSecret("KEY@" + bound)
		want.NoError(t, err)
		lines := linesAtStart(t, config.Options{
			Policy:      config.Policy{AllowTCP: []hostname.Pattern{fixture.Must(hostname.ParsePattern(tunnel))}},
			Credentials: config.Credentials{Secrets: []config.Secret{{Name: name, Spec: spec}}},
		})
		if overlaps != strings.Contains(lines, "--allow-tcp "+tunnel+" opens no tunnel where the credential KEY is") {
			t.Errorf("%s: %q", both, lines)
		}
	}
}
