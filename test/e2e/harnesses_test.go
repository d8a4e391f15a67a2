//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// withHarness runs a harness in a copy of testdata/harnesses, with a home of its own and no telemetry.
func (w *world) withHarness(program string, args ...string) result {
	want.NoError(w.t, os.CopyFS(w.dir, os.DirFS("testdata/harnesses")))
	cmd := exec.Command(program, args...)
	cmd.Dir = w.dir
	cmd.Env = append(w.env, "HOME="+w.t.TempDir(), "HARBOR_TELEMETRY=off", "LITELLM_LOCAL_MODEL_COST_MAP=True")
	return finish(cmd)
}

// inspect runs a task of tasks.py, and expects a full score.
func (w *world) inspect(task string) result {
	got := w.withHarness("inspect", "eval", "tasks.py@"+task, "--model", "none", "--display", "plain")
	w.expect(got, 0)
	want.Has(w.t, got.stdout+got.stderr, "accuracy  1.000")
	return got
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
