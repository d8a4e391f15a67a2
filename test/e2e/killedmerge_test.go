//go:build linux

package e2e

import (
	"os"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestTheNextRunUndoesAMergeThatWasKilled(t *testing.T) {
	w := hostWorld(t)
	before := fixture.Files{"a": "old", "b": "old", "z": "old"}
	dir := before.Write(t, w.dir+"/work")
	const flags = "--workspace work --out work"
	// Files are merged in the order of their names, so thousands of steps lie between b and z.
	p := w.start(w.runArgs(strings.Fields(flags), "sh", "-ec", "for f in a b z; do echo new >$f; done; mkdir m; cd m; seq 5000 | xargs touch")...)
	fixture.Eventually(t, "the start of the merge", func() bool {
		_, err := os.Stat(dir + "/m")
		return err == nil
	})
	want.NoError(t, p.Process.Kill())
	p.wait()
	half := fixture.ReadTree(t, dir)
	want.Equal(t, []string{half["b"], half["z"]}, []string{"new\n", "old"})

	fixture.Files{"b": "mine"}.Write(t, dir)
	w.expect(w.run(flags, "echo $(cat a b z)"), 0, "oldmineold", "was killed while it wrote to "+dir, "now undone", "the old one is b.postern-old")
	want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"a": "old", "b": "mine", "b.postern-old": "old", "z": "old"})
	want.Equal(t, len(fixture.Must(os.ReadDir(dir))), 4)
	want.Lacks(t, w.run(flags, "true").stderr, "killed")
}
