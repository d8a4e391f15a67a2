//go:build linux

package e2e

import (
	"testing"

	"postern/internal/machine/image"
	"postern/test/want"
)

func TestPinnedAgentImageServesItsUser(t *testing.T) {
	if _, err := image.Find("agent-claude"); err != nil {
		t.Skip("test/tools/agent-image/install has not built the image")
	}
	w := guestWorld(t)
	again := w.postern("setup", "--agent", "claude")
	w.expect(again, 0, "the image is ready", "postern run --agent claude")
	want.Lacks(t, again.stderr, "building")

	const newer = "./newer"
	w.write("newer/policy.rego", "package postern.http\n")
	w.write("newer/agent.yaml", `{version: 1, name: claude, command: claude, install: {npm: ["@anthropic-ai/claude-code@99.0.0"]}}`)
	w.expect(w.run("--agent "+newer, `id -u; for name in node git gh rg claude; do command -v $name; done; bash -lc 'command -v claude'
		mkdir tool; echo '{"name": "tool", "version": "1.0.0", "bin": "main"}' >tool/package.json
		printf '#!/bin/sh\necho installed by $(id -un)' >tool/main
		npm install --global --offline --silent ./tool; tool`),
		0, "1000\n", "/gh\n", "/rg\n", "/opt/agent/bin/claude\n/opt/agent/bin/claude\n", "installed by agent", "run `postern setup --agent "+newer+"` to update it")
}
