package config_test

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"postern/internal/config"
	"postern/test/fixture"
	"postern/test/want"
)

func parse(args ...string) (config.Options, error) {
	var o config.Options
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o.Bind(flags, config.ForRun)
	if err := flags.Parse(args); err != nil {
		return o, config.FlagError(err)
	}
	return o, o.ReadFile(flags)
}

const sample = `allow: [A.example, "https://b.example"]
allow-tcp: db.example:5432
policy: rules
memory: 1.5G
timeout: 1m
audit_sync: true
listen: 127.0.0.1:1
label: {team: red}
limits: {body_size: 2K}
internal: ["*.corp.example", 203.0.113.0/24, 192.0.2.1]
registry: [{kind: npm, url: "https://r.example"}]
credentials:
  search: {hosts: [s.example], from: "file:key", header: X-Token}
`

func TestAFileAddsToListsAndYieldsToFlags(t *testing.T) {
	for _, saved := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n")} {
		path := fixture.File(t, "postern.yaml", saved)
		o, err := parse("--config", path, "--allow", "c.example", "--timeout", "2s")
		want.NoError(t, err)
		want.Equal(t, fmt.Sprint(o.Policy.Allow, o.Policy.AllowTCP, o.Policy.Registries), "[c.example a.example b.example:443] [db.example:5432] [npm=https://r.example]")
		want.Equal(t, o.Policy.Paths, []string{filepath.Join(filepath.Dir(path), "rules")})
		want.Equal(t, []int64{o.Machine.Memory, o.Limits.BodyBytes, int64(o.Task.Timeout)}, []int64{3 << 29, 2048, int64(2 * time.Second)})
		want.Equal(t, fmt.Sprint(o.Audit.Sync, o.Audit.Labels, o.Network.InternalHosts, o.Network.InternalRanges), "true [{team red}] [*.corp.example] [203.0.113.0/24 192.0.2.1/32]")
		want.Equal(t, o.Credentials.Named["search"].Header, "X-Token")
	}
}

func TestAFaultInAFileNamesItsLine(t *testing.T) {
	for content, message := range map[string]string{
		"\nalow: [a.example]":                             `c.yaml:2: there is no key "alow": did you mean allow?`,
		"limits:\n  conections: 1":                        "c.yaml:2:",
		"limits:\n  memory: 7M":                           "c.yaml:2: \"7M\" is too little memory for a gateway to serve requests: use 8M or more",
		"limits:\n  total_memory: 512K":                   "use 8M or more",
		"profiles:\n  a:\n    limits: {total_memory: 1G}": "c.yaml:3: limits.total_memory is for the whole server",
		"limits:\n\tmemory: 64M":                          "spaces, not tabs",
		"limits:\n  memory:\u00a064M\n  names: 5":         "no-break spaces",
		"```yaml\nlimits: {memory: 64M}\n```":             "remove the lines with ```",
		"memory: 512":                                     "c.yaml:1:",
		"allow: a.example\nallow: b.example":              "c.yaml:2: allow is set twice",
		"mode: [observe]":                                 "c.yaml:1:",
		"allow: a.example\n---\nmode: observe":            "second document",
		"credentials:\n  a:\n    hots: [a]":               "c.yaml:3: field hots",
		"credentials:\n  a: pasted-secret":                "c.yaml:2:",
		"upstream_proxy: http://u:pasted-secret@":         "c.yaml:1:",
	} {
		_, err := parse("--config", fixture.File(t, "c.yaml", content))
		want.Error(t, err, message)
		want.Lacks(t, fmt.Sprint(err), "pasted")
	}
}

func TestABadFlagNeverRepeatsWhatMayBeASecret(t *testing.T) {
	for _, flag := range []string{"--secret=pasted-secret@a.example", "--env=pasted-secret", "--registry=https://u:pasted-secret@a.example", "--webhook=pasted-secret"} {
		_, err := parse(flag)
		want.Error(t, err, strings.Split(flag, "=")[0])
		want.Lacks(t, fmt.Sprint(err), "pasted")
	}
}

func TestAProfileInheritsItsMemoryLimitOrSetsItsOwn(t *testing.T) {
	const file = "limits: {memory: 8M, total_memory: 1G}\nprofiles: {same: {}, large: {limits: {memory: 512M}}}"
	o := fixture.Must(parse("--config", fixture.File(t, "c.yaml", file), "--memory", "2G"))
	want.Equal(t, o.GatewayMemory(), 8<<20)
	want.Equal(t, o.TotalMemory(), 1<<30)
	want.Equal(t, o.Serve.Profiles["same"].GatewayMemory(), 8<<20)
	want.Equal(t, o.Serve.Profiles["large"].GatewayMemory(), 512<<20)
	want.Equal(t, new(config.Options).GatewayMemory(), 128<<20)
}

func TestOneSecretCanGoToTwoHosts(t *testing.T) {
	o := fixture.Must(parse("--secret", "T@a.example", "--secret", "T@b.example"))
	want.Equal(t, fmt.Sprint(fixture.Must(o.Credentials.Specs())["T"].Hosts), "[a.example b.example]")
}

func TestAProfilesRegistriesInheritTheAgeLimit(t *testing.T) {
	const file = "as_of: 2025-06-01\nprofiles: {none: {}, java: {registry: [maven]}, same: {registry: [npm]}, own: {registry: [pypi], min_age: 1h}}"
	profiles := fixture.Must(parse("--config", fixture.File(t, "c.yaml", file), "--min-age", "2d")).Serve.Profiles
	for name, limit := range map[string]string{"none": "0s 1", "java": "0s 1", "same": "48h0m0s 2025", "own": "1h0m0s 2025"} {
		p := profiles[name].Policy
		want.Equal(t, fmt.Sprint(p.MinAge, " ", p.AsOf.Year()), limit)
	}
}
