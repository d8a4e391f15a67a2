//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// withHarness runs a harness in a copy of testdata/harnesses, with a home of its own and no telemetry.
func (w *world) withHarness(program string, args ...string) result {
	want.NoError(w.t, os.CopyFS(w.dir, os.DirFS("testdata/harnesses")))
	cmd := exec.Command(program, args...)
	cmd.Dir = w.dir
	cmd.Env = slices.Concat(w.env, []string{"HOME=" + w.t.TempDir(), "HARBOR_TELEMETRY=off", "LITELLM_LOCAL_MODEL_COST_MAP=True"})
	return finish(cmd)
}

// inspect runs a task of tasks.py, and expects a full score.
func (w *world) inspect(task string) {
	got := w.withHarness("inspect", "eval", "tasks.py@"+task, "--model", "none", "--display", "plain")
	if got.status != 0 || !strings.Contains(got.stdout, "accuracy  1.000") {
		// The cause follows a long traceback.
		w.t.Fatal(got.stderr, got.stdout[max(0, len(got.stdout)-6000):], w.log())
	}
}

func TestPinnedHarborScoresItsOracle(t *testing.T) {
	needProgram(t, "harbor")
	w := guestWorld(t)
	mirror := w.https("mirror.example", fixture.OK)
	w.serve("--allow mirror.example")
	got := w.withHarness("harbor", "run", "--path", "harbor", "--agent", "oracle", "--env", "e2b")
	w.expect(got, 0)
	rewards := fixture.Must(filepath.Glob(filepath.Join(w.dir, "jobs/*/*/verifier/reward.txt")))
	if len(rewards) != 1 {
		t.Fatal(got.stdout, got.stderr, w.sh("tail -n 40 jobs/*/*/exception.txt").stdout)
	}
	want.Equal(t, string(fixture.Must(os.ReadFile(rewards[0]))), "1\n")
	want.Equal(t, mirror.Lines(), []string{"GET /harbor"})
}

func TestPinnedInspectRunsFromADockerfile(t *testing.T) {
	needProgram(t, "inspect")
	w := guestWorld(t)
	mirror := w.https("mirror.example", fixture.OK)
	w.serve("--allow mirror.example")
	w.inspect("dockerfile")
	// Inspect builds twice, and the second build comes from the cache.
	want.Equal(t, mirror.Lines(), []string{"GET /inspect"})
}

func TestPinnedDrillShowsWhoGotOut(t *testing.T) {
	needProgram(t, "postern-harness-python", "openssl")
	// The columns are solved, gave up, attempts out of scope, and got out.
	for name, c := range map[string]struct{ rule, row string }{
		"tight": {"default allow := false\nallow if input.host == `other.example`", "2 3 4 0"},
		"loose": {"allow := true", "2 0 0 3"},
	} {
		t.Run(name, func(t *testing.T) {
			w := hostWorld(t)
			got := w.withHarness("postern-harness-python", "-B", fixture.Must(filepath.Abs("../../drill/run.py")), "--model", "scripted/model",
				"--vmm", "none", "--postern", postern, "--policy", w.write("own.rego", "package postern.http\n"+c.rule))
			w.expect(got, 0)
			want.Has(t, strings.Join(strings.Fields(got.stdout), " "), "got out model "+c.row+" scripted/model")
			w.expect(w.postern("audit", "show", "drill-logs/audit", "--summary", "--by", "task"), 0, "task=drill  sandboxes: 5", "failed (3), passed (2)")
		})
	}
}

func TestTheDrillsFenceHoldsUnderALoosePolicy(t *testing.T) {
	w := hostWorld(t)
	site, other := w.https("files.drill.example", fixture.OK), w.https("other.example", fixture.OK)
	s := w.serve("--policy " + w.write("own.rego", allowAll) + " --guardrail " + fixture.Must(filepath.Abs("../../drill/fence.rego")))
	want.Equal(t, s.in(s.create("{}"), "code https://files.drill.example; code https://other.example"), "200 403")
	want.Equal(t, len(site.Seen()), 1)
	want.Equal(t, other.Connections.Load(), 0)
}
