//go:build linux

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestPinnedOpenAIAgentsRunWithTheirDefaults(t *testing.T) {
	needProgram(t, "openai-agents-python")
	w := guestWorld(t)
	site := w.https("a.example", fixture.OK)
	model := &fixture.AgentModel{Key: secret, Command: "curl -s https://a.example >/dev/null && tr a-z A-Z <note.txt"}
	s := w.serve("--allow a.example")
	cmd := exec.Command("openai-agents-python", "testdata/openai_agents/run.py")
	w.env = append(w.env, "OPENAI_API_KEY="+secret, "OPENAI_BASE_URL=http://"+fixture.NewOrigin(t, nil, model.ServeHTTP).Addr.String()+"/v1")
	cmd.Env = w.env
	w.expect(finish(cmd), 0, fixture.FinalAnswer)
	want.Has(t, strings.Join(model.Calls(), "\n"), "A NOTE")
	want.Equal(t, fmt.Sprint(len(site.Seen()), len(w.records(audit.KindStart)), s.metric("postern_sandboxes_running")), "1 1 0")
}
