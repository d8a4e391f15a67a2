package preset_test

import (
	"encoding/json"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"postern/internal/preset"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestEachBuiltInPresetIsSound(t *testing.T) {
	want.Equal(t, preset.Names(), []string{"claude", "codex", "gemini", "opencode"})
	for _, name := range preset.Names() {
		p := fixture.Must(preset.Load(name))
		want.Equal(t, p.Name, name)
		rules := fixture.Must(policy.Load(t.Context(), policy.Sources{Presets: map[string]string{p.RegoName(): p.Rego}}))
		if warnings := rules.Warnings(); len(warnings) > 0 {
			t.Errorf("%s: %v", name, warnings)
		}
		for _, login := range p.Logins {
			files := fixture.Must(p.With(login.Settings).Fill(preset.Values{Placeholder: `a"b`, Workspace: `/a\b`}))
			for file, content := range files {
				if path.Ext(file) == ".json" && !json.Valid([]byte(content)) {
					t.Errorf("%s of %s is no JSON:\n%s", file, name, content)
				}
			}
		}
	}
}

// sample is version 1 of the format, which every later release must read.
const sample = `version: 1
name: acme
command: acme
install: {npm: ["@acme/cli@1.2.3"], packages: [jq]}
memory: 3G
logins:
  - variable: ACME_KEY
    credential: {hosts: [api.acme.example], placeholder_prefix: ak-}
    env: {MODE: key}
env: {MODE: none, QUIET: "1"}
files:
  ~/.acme: "{{last 3 .Placeholder}} {{quote .Workspace}}"
history: [.acme-history]
`

func load(t *testing.T, settings string) (*preset.Preset, error) {
	return preset.Load(fixture.Files{"agent.yaml": settings, "policy.rego": "package postern.http\n"}.Write(t, t.TempDir()))
}

func TestAFolderIsReadAsPeopleSaveIt(t *testing.T) {
	for _, settings := range []string{sample, "---\n" + sample + "---\n", "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n")} {
		p := fixture.Must(load(t, settings))
		both := p.With(p.Logins[0].Settings)
		want.Equal(t, both.Variables(), []string{"MODE=key", "QUIET=1"})
		want.Equal(t, fixture.Must(both.Fill(preset.Values{Placeholder: "ak-12345", Workspace: "/w"})), map[string]string{"~/.acme": `345 "/w"`})
		want.Equal(t, p.Image(), "agent-acme")
	}
}

func TestAMistakeInAFolderIsNamed(t *testing.T) {
	for _, c := range []struct{ old, mistake, message string }{
		{sample, "", "`version: 1`"},
		{"version: 1", "version: 2", "the file has 2"},
		{"name: acme", "name: ../x", "name has"},
		{"command: acme\n", "", "command is missing"},
		{"memory:", "memroy:", "memroy"},
		{"@acme/cli@1.2.3", "--registry=x@1", "NAME@VERSION"},
		{"variable: ACME_KEY", "variable: a b", "name of a variable"},
		{"placeholder_prefix: ak-", "from: 'exec:true'", "remove those keys"},
		{"QUIET", "QUI=ET", "not the name of a variable"},
		{"~/.acme", "~/../acme", "plain path"},
		{"~/.acme", "acme", "plain path"},
		{".Workspace", ".Secret", "Secret"},
		{".acme-history", "../x", "below the user's home"},
		{".acme-history", ".", "below the user's home"},
		{".acme-history", "~/.acme-history", "no ~"},
		{".acme-history", "$HOME/.acme-history", "variable"},
		{".acme-history", ".acme/*.jsonl", "pattern"},
		{"history:", "---\nhistory:", "second document"},
	} {
		_, err := load(t, strings.Replace(sample, c.old, c.mistake, 1))
		want.Error(t, err, c.message)
	}
}

func TestAFolderCannotStandForABuiltInName(t *testing.T) {
	t.Chdir(fixture.Files{"claude/agent.yaml": sample, "claude/policy.rego": ""}.Write(t, t.TempDir()))
	want.Equal(t, fixture.Must(preset.Load("claude")).Name, "claude")
	want.Equal(t, fixture.Must(preset.Load("./claude")).Name, "acme")
}

func TestWritingAFolderCopiesOnlyThePreset(t *testing.T) {
	files := fixture.Files{"agent.yaml": sample, "policy.rego": "package postern.http\n"}
	dir := files.Write(t, t.TempDir())
	fixture.Files{".env": "KEY=private"}.Write(t, dir)
	inside := filepath.Join(dir, "copy")
	want.NoError(t, preset.Write(dir, inside))
	want.Equal(t, fixture.ReadTree(t, inside), files)
	want.Error(t, preset.Write(t.TempDir(), filepath.Join(dir, "other")), "agent.yaml")
}

func TestWritingAPresetReplacesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "mine")
	want.NoError(t, preset.Write("codex", dir))
	want.Error(t, preset.Write("claude", dir), "holds a preset already")
	want.Equal(t, fixture.Must(preset.Load(dir)).Rego, fixture.Must(preset.Load("codex")).Rego)
}
