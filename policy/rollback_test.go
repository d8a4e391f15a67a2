package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"postern/dns/hostname"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAnArchiveLoadsAsThePolicyThatItWas(t *testing.T) {
	const rules = "package postern.http\nimport data.postern.lib.http\nallow if { input.host in data.hosts; http.read_only }"
	data := fixture.File(t, "data.yaml", "hosts: [a.test]\nsizes: {big: 1.5e30, small: 1}\n")
	flagged := []hostname.Pattern{{Host: "b.test"}}
	first := fixture.Must(Load(t.Context(), Sources{Paths: []string{fixture.File(t, "p.rego", rules)}, Data: []string{data}, Allow: flagged}))
	archive, hash := string(first.Archive()), strings.TrimPrefix(first.Digest(), "sha256:")
	stored := []string{fixture.File(t, hash, archive)}
	allows := func(p *Policy, host string) bool {
		return fixture.Must(p.Decide(t.Context(), HTTP, requestTo("GET", host, "/"))).Allow
	}

	for name, sources := range map[string]Sources{
		"alone":               {Paths: stored},
		"with the same flags": {Paths: stored, Data: []string{data}, Allow: flagged},
		"saved by an editor":  {Paths: []string{fixture.File(t, "old.json", "\ufeff"+strings.Replace(archive, "{", "{\r\n  ", 1)+"\r\n")}},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := Load(t.Context(), sources)
			want.NoError(t, err)
			want.Equal(t, p.Digest(), first.Digest())
			want.Equal(t, len(p.Warnings()), len(first.Warnings()))
			want.Equal(t, []bool{allows(p, "a.test"), allows(p, "b.test"), allows(p, "c.test")}, []bool{true, true, false})
		})
	}

	wider := fixture.Must(Load(t.Context(), Sources{Paths: stored, Allow: []hostname.Pattern{{Host: "c.test"}}}))
	want.Equal(t, []bool{allows(wider, "b.test"), allows(wider, "c.test")}, []bool{true, true})
	want.Error(t, wider.Warnings(), "a new digest")

	older := fixture.File(t, "older", strings.Replace(archive, `{\"GET\", \"HEAD\"}`, `{\"HEAD\"}`, 1))
	want.Equal(t, allows(fixture.Must(Load(t.Context(), Sources{Paths: []string{older}})), "a.test"), false)

	guardrail := fixture.Must(Load(t.Context(), Sources{Paths: []string{fixture.File(t, "g.rego", "package postern.http\nallow := true")}, Guardrail: true}))
	guard := []string{fixture.File(t, "guard", string(guardrail.Archive()))}
	want.Equal(t, fixture.Must(Load(t.Context(), Sources{Paths: guard, Guardrail: true})).Digest(), guardrail.Digest())

	blind := fixture.Must(Load(t.Context(), Sources{Modules: []string{"package postern.http\nallow := true\ndeny contains `no` if input.host in data.blocked"}}))

	for message, sources := range map[string]Sources{
		"pass it with --guardrail":     {Paths: guard},
		"takes no further Rego":        {Paths: append(stored, fixture.File(t, "p.rego", rules))},
		"data.hosts has another value": {Paths: stored, Data: []string{fixture.File(t, "data.yaml", "hosts: [c.test]")}},
		"does not match the digest":    {Paths: []string{fixture.File(t, hash, strings.Replace(archive, "a.test", "c.test", 1))}},
		"cannot read this archived":    {Paths: []string{fixture.File(t, hash, archive[:40])}},
		"data.blocked":                 {Paths: []string{fixture.File(t, "blind", strings.ReplaceAll(string(blind.Archive()), "module1", "g"))}, Guardrail: true},
		"is not signed":                {Paths: stored, BundleKey: []byte("key")},
	} {
		_, err := Load(t.Context(), sources)
		want.Error(t, err, message)
	}
}

func TestAReleasesArchiveKeepsItsDigest(t *testing.T) {
	const dir = "../test/samples/audit-v1/policies"
	name := fixture.Must(os.ReadDir(dir))[0].Name()
	want.Equal(t, fixture.Must(Load(t.Context(), Sources{Paths: []string{filepath.Join(dir, name)}})).Digest(), "sha256:"+name)
}

func TestTheArchiveOfACallersRegoStaysConfined(t *testing.T) {
	callers := fixture.Must(Load(t.Context(), Sources{Modules: []string{"package postern.http\nallow if input.host == `a.test`"}, Guardrail: true, Untrusted: true}))
	p := fixture.Must(Load(t.Context(), Sources{Paths: []string{fixture.File(t, "archive", string(callers.Archive()))}, Guardrail: true}))
	want.Equal(t, p.confined != nil, true)
	want.Equal(t, p.Digest(), callers.Digest())
}
