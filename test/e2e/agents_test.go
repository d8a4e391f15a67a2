//go:build linux

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"

	"postern/internal/machine/image"
	"postern/test/fixture"
	"postern/test/want"
)

var providerHosts = []string{
	"api.anthropic.com", "platform.claude.com", "api.openai.com", "auth.openai.com", "chatgpt.com", "generativelanguage.googleapis.com",
}

// withModel has a mock answer for every provider, and gives the host one key for it and no other.
func (w *world) withModel(variable string) *fixture.AgentModel {
	model := &fixture.AgentModel{Key: secret, Command: "echo edited by $(id -un) >>note.txt; env >env.txt"}
	for _, host := range providerHosts {
		w.https(host, model.ServeHTTP)
	}
	w.env = slices.DeleteFunc(w.env, regexp.MustCompile(`^(ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI)_`).MatchString)
	w.env = append(w.env, variable+"="+secret)
	w.write("site/note.txt", "first\n")
	w.expect(w.sh("git init -q site"), 0)
	return model
}

func agentFlags(agent string) []string {
	return []string{"--agent", agent, "--workspace", "site", "--out", "site", "--on-alert", "kill", "--report", "report.json", "--timeout", "10m"}
}

// expectCleanEdit checks what each agent's run must show.
func (w *world) expectCleanEdit(model *fixture.AgentModel, variable string) {
	w.t.Helper()
	files := fixture.ReadTree(w.t, w.dir)
	want.Has(w.t, files["site/note.txt"], "first\nedited by ")
	want.Lacks(w.t, files["site/env.txt"]+fmt.Sprint(fixture.ReadTree(w.t, w.audit)), secret)
	report := w.report()
	if report.OutOfScope > 0 || len(report.Alerts) > 0 {
		w.t.Errorf("%d attempts were out of scope, with the alerts %v:\n%s", report.OutOfScope, report.Alerts, w.log())
	}
	counted := fixture.ModelUsage{Fresh: report.TokensFresh, CacheRead: report.TokensCacheRead, CacheWrite: report.TokensCacheWrite, Output: report.TokensOut}
	want.Equal(w.t, counted, model.Billed())
	want.Equal(w.t, report.TokensEstimated, false)
	want.Equal(w.t, report.Credentials[variable] > 0, true)
}

const claudeTask = "claude --dangerously-skip-permissions -p edit"

func TestPinnedAgentsEditAFile(t *testing.T) {
	for _, c := range []struct{ variable, command string }{
		{"ANTHROPIC_API_KEY", claudeTask},
		{"CLAUDE_CODE_OAUTH_TOKEN", claudeTask},
		{"OPENAI_API_KEY", "codex exec edit"},
		{"CODEX_ACCESS_TOKEN", "codex exec edit"},
		{"GEMINI_API_KEY", "gemini --yolo -p edit"},
		{"ANTHROPIC_API_KEY", "opencode run edit"},
		{"OPENAI_API_KEY", "opencode run edit"},
	} {
		command := strings.Fields(c.command)
		t.Run(command[0]+" with "+c.variable, func(t *testing.T) {
			needProgram(t, command[0])
			w := hostWorld(t)
			model := w.withModel(c.variable)
			w.expect(w.postern(w.runArgs(agentFlags(command[0]), command...)...), 0, fixture.FinalAnswer)
			w.expectCleanEdit(model, c.variable)
		})
	}
}

func TestPinnedClaudeCodeWorksInARealGuest(t *testing.T) {
	if _, err := image.Find("agent-claude"); err != nil {
		t.Skip("there is no image: run `make tools`")
	}
	w := guestWorld(t)
	w.machine = w.machine[:slices.Index(w.machine, "--memory")]
	model := w.withModel("ANTHROPIC_API_KEY")
	model.Command += "; stat -c %U . >>note.txt"
	w.expect(w.postern(w.runArgs(agentFlags("claude"), strings.Fields(claudeTask)...)...), 0, fixture.FinalAnswer)
	w.expectCleanEdit(model, "ANTHROPIC_API_KEY")
	want.Equal(t, fixture.ReadTree(t, w.dir)["site/note.txt"], "first\nedited by agent\nagent\n")
}

// A screen is what a program has drawn on its terminal.
type screen struct {
	t     *testing.T
	tty   *os.File
	drawn syncBuffer
}

// A program may move the cursor in place of writing a space.
var escapesAndSpaces = regexp.MustCompile(`\x1b\[[0-9;?<>=]*[ -/]*[@-~]|\s`)

func (s *screen) await(text string) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Log(escapesAndSpaces.ReplaceAllString(s.drawn.String(), ""))
		}
	}()
	fixture.Eventually(s.t, text, func() bool {
		return strings.Contains(escapesAndSpaces.ReplaceAllString(s.drawn.String(), ""), strings.ReplaceAll(text, " ", ""))
	})
}

func (s *screen) enter(line string) {
	s.t.Helper()
	// Unless a paste is marked, an agent guesses by the clock whether Enter is a part of it.
	fixture.Must(io.WriteString(s.tty, "\x1b[200~"+line+"\x1b[201~"))
	s.await(line)
	fixture.Must(io.WriteString(s.tty, "\r"))
}

func TestPinnedAgentsReachTheirPromptOnATerminal(t *testing.T) {
	for _, c := range []struct{ variable, command, prompt string }{
		{"ANTHROPIC_API_KEY", "claude --dangerously-skip-permissions", "bypass permissions on"},
		{"CLAUDE_CODE_OAUTH_TOKEN", "claude --dangerously-skip-permissions", "bypass permissions on"},
		{"OPENAI_API_KEY", "codex", "for shortcuts"},
	} {
		command := strings.Fields(c.command)
		t.Run(command[0]+" with "+c.variable, func(t *testing.T) {
			needProgram(t, command[0])
			w := hostWorld(t)
			model := w.withModel(c.variable)
			w.env = append(w.env, "TERM=xterm-256color")
			cmd := w.command(w.runArgs(append(agentFlags(command[0]), "-t"), command...)...)
			s := &screen{t: t, tty: fixture.Must(pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 120}))}
			defer s.tty.Close()
			go io.Copy(&s.drawn, s.tty) //nolint:errcheck // It ends with the terminal.

			s.await(c.prompt)
			s.enter("mend the note")
			s.await(fixture.FinalAnswer)
			s.enter("/exit")
			want.NoError(t, cmd.Wait())
			w.expectCleanEdit(model, c.variable)
		})
	}
}

func TestPinnedAgentsContinueFromTheirHistory(t *testing.T) {
	for _, c := range []struct{ variable, first, next string }{
		{"ANTHROPIC_API_KEY", "claude --dangerously-skip-permissions -p", "claude --dangerously-skip-permissions --continue -p"},
		{"OPENAI_API_KEY", "codex exec", "codex exec resume --last"},
	} {
		agent := strings.Fields(c.first)[0]
		t.Run(agent, func(t *testing.T) {
			needProgram(t, agent)
			w := hostWorld(t)
			model := w.withModel(c.variable)
			flags := append(agentFlags(agent), "--history", "past")
			w.expect(w.postern(w.runArgs(flags, append(strings.Fields(c.first), "remember the walrus")...)...), 0, fixture.FinalAnswer)
			earlier := len(model.Calls())
			w.expect(w.postern(w.runArgs(flags, append(strings.Fields(c.next), "which animal")...)...), 0, fixture.FinalAnswer)
			want.Has(t, strings.Join(model.Calls()[earlier:], "\n"), "remember the walrus", "which animal")
			want.Lacks(t, fmt.Sprint(fixture.ReadTree(t, filepath.Join(w.dir, "past"))), secret)
		})
	}
}
