//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

const callModel = `call() { curl -s -H "x-api-key: ${KEY:-$ANTHROPIC_API_KEY}" --json "{\"model\": \"m\"$1}" https://api.anthropic.com/v1/messages; }; `

func TestAnAgentsRulesAddToOthersAndObeyAGuardrail(t *testing.T) {
	w := hostWorld(t)
	model := w.withModel("ANTHROPIC_API_KEY")
	w.https("docs.example", fixture.OK)
	w.write("docs.rego", "package postern.http\nallow if input.origin == \"https://docs.example\"\n")
	w.write("search.rego", "package postern.http\nimport data.postern.lib.model\n"+
		`allow if model.anthropic_accepting("https://api.anthropic.com", {"tool:web_search_20250305"})`)
	w.write("guard.rego", allowAll+`deny contains "not that model" if input.model.name == "m"`)
	const search = `call ', "tools": [{"type": "web_search_20250305", "name": "web_search"}]'`

	w.expect(w.run("--agent claude --policy docs.rego", callModel+"call; curl -s https://docs.example"), 0, fixture.FinalAnswer, "ok\n")
	w.expect(w.run("--agent claude", callModel+search), 0, "a tool that the provider would run")
	w.expect(w.run("--agent claude", callModel+"KEY=sk-ant-of-the-guest call"), 0, "refused")
	w.expect(w.run("--agent claude --guardrail guard.rego", callModel+"call"), 0, "not that model")
	want.Equal(t, len(model.Calls()), 1)
	w.expect(w.run("--agent claude --policy search.rego", callModel+search), 0, fixture.FinalAnswer)
	w.expect(w.postern("audit", "verify"), 0, "intact")
}

func TestAnAgentReachesOnlyTheProviderWhoseKeyTheHostHas(t *testing.T) {
	w := hostWorld(t)
	model := w.withModel("OPENAI_API_KEY")
	const callOpenAI = `curl -s -H "Authorization: Bearer $OPENAI_API_KEY" --json '{"model": "m"}' https://api.openai.com/v1/responses`
	// The mock accepts this key, as a provider would accept one that the guest had brought.
	ownKey := fmt.Sprintf("KEY=%s; KEY=${KEY}%s; call", secret[:5], secret[5:])
	w.expect(w.run("--agent opencode", callModel+ownKey), 0, "refused")
	want.Equal(t, len(model.Calls()), 0)
	w.expect(w.run("--agent opencode", callOpenAI), 0, "response.completed")
}

func TestAnAgentSaysWhatItLacks(t *testing.T) {
	w := hostWorld(t)
	w.withModel("OPENAI_API_KEY")
	w.expect(w.run("--agent claude", "true"), 125, "set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN")
	w.expect(w.run("--agent cloude", "true"), 125, "claude, codex, gemini, opencode")
	w.env = append(w.env, "XDG_CACHE_HOME="+t.TempDir())
	w.expect(w.postern("run", "--agent", "Codex", "--", "true"), 125, "run `postern setup --agent codex`")
}

func TestTheOperatorsCredentialTakesThePlaceOfAnAgents(t *testing.T) {
	w := hostWorld(t)
	w.withModel("UNUSED")
	w.write("key", secret+"\n")
	w.write("c.yaml", "agent: claude\ncredentials:\n  vault: {hosts: [api.anthropic.com], from: 'file:key', env: ANTHROPIC_API_KEY}\n")
	w.expect(w.run("--config c.yaml", callModel+"call"), 0, fixture.FinalAnswer)
	want.Has(t, w.log(), "/v1/messages with vault")
}

func TestACopiedPresetIsTheOperatorsAndNoTaskCanChangeIt(t *testing.T) {
	w := hostWorld(t)
	w.withModel("ANTHROPIC_API_KEY")
	w.expect(w.postern("agent", "write", "claude", "site/mine"), 0, "--agent site/mine")
	before := fixture.ReadTree(t, filepath.Join(w.dir, "site/mine"))
	w.write("site/mine/agent.yaml", strings.Replace(before["agent.yaml"], "\nenv:\n", "\nenv:\n  COLOUR: green\n", 1))
	got := w.run("--agent site/mine --workspace site --out site", callModel+`call; echo $COLOUR; echo 'allow := true' >>mine/policy.rego; echo more >>note.txt`)
	w.expect(got, 0, fixture.FinalAnswer, "green", "not brought back: mine")
	after := fixture.ReadTree(t, filepath.Join(w.dir, "site"))
	want.Equal(t, after["mine/policy.rego"], before["policy.rego"])
	want.Equal(t, after["note.txt"], "first\nmore\n")
}

func TestAnArchivedPolicyKeepsItsAgent(t *testing.T) {
	w := hostWorld(t)
	w.withModel("ANTHROPIC_API_KEY")
	w.expect(w.run("--agent claude", "true"), 0)
	digest := strings.TrimPrefix(w.records(audit.KindStart)[0].Policy, "sha256:")
	archive := filepath.Join(w.audit, "policies", digest)
	w.expect(w.run("--agent claude --policy "+archive, callModel+"call"), 0, fixture.FinalAnswer)
	w.expect(w.run("--agent opencode --policy "+archive, "true"), 125, "made without <agent>/opencode.rego")
}

func TestAServersProfileCanBeAnAgents(t *testing.T) {
	w := hostWorld(t)
	model := &fixture.AgentModel{Key: secret}
	origin := w.https("api.anthropic.com", model.ServeHTTP)
	w.env = append(w.env, "ANTHROPIC_API_KEY="+secret)
	w.write("serve.yaml", fmt.Sprintf("profiles:\n  coder: {agent: claude, service: ['api.anthropic.com:443=%s']}\n", origin.Addr))
	s := w.serve("--config serve.yaml")
	want.Has(t, s.in(s.create(`{"profile": "coder"}`), callModel+"call; cat ~/.claude.json"), fixture.FinalAnswer, "hasCompletedOnboarding")
	want.Has(t, s.in(s.create(`{}`), callModel+"call"), "refused")
	want.Equal(t, len(model.Calls()), 1)
}
