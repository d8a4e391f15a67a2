package workspace

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"postern/test/fixture"
	"postern/test/want"
)

func TestTheWorkspaceBecomesWhatTheTaskLeft(t *testing.T) {
	dir := newFolder(t)
	want.Always(t, 300, func(r *rapid.T) {
		before, guest := drawTree(r, "before"), drawTree(r, "guest")
		before.replace(t, dir)
		out := prepareInPlace(dir)
		report, err := out.Apply(guest.tar())
		if after := readTree(t, dir); err != nil || len(report.Skipped) > 0 || !maps.Equal(after, guest) {
			r.Fatalf("the folder holds %v; %+v, %v", after, report, err)
		}
		if changes := fixture.Must(Compare(out.base, guest.tar(), 0)); !slices.Equal(changes, report.Changes) {
			r.Fatalf("Compare gives %v, and Apply %v", changes, report.Changes)
		}
	})
}

func TestAReadOnlyFolderThatTheTaskOpenedStaysOpen(t *testing.T) {
	dir := newFolder(t)
	tree{"a": {os.ModeDir | 0o555, ""}, "a/a": {0o644, ""}}.replace(t, dir)
	guest := tree{"a": {os.ModeDir | 0o755, ""}, "a/a": {os.ModeDir | 0o755, ""}}
	fixture.Must(prepareInPlace(dir).Apply(guest.tar()))
	want.Equal(t, readTree(t, dir), guest)
}

func TestAWorkspaceThatComesBackAsItWentInHasNoChanges(t *testing.T) {
	dir := newFolder(t)
	want.Always(t, 50, func(r *rapid.T) {
		before := drawTree(r, "before")
		before.replace(t, dir)
		out := prepareInPlace(dir)
		var packed bytes.Buffer
		want.NoError(t, out.base.Pack(&packed))
		report, err := out.Apply(&packed)
		if err != nil || len(report.Changes)+len(report.Skipped) > 0 || !maps.Equal(readTree(t, dir), before) {
			r.Fatalf("%+v, %v", report, err)
		}
	})
}

// prepareEither makes the destination the workspace itself, or a separate folder.
func prepareEither(r *rapid.T, dir string) *Out {
	if rapid.Bool().Draw(r, "in place") {
		return prepareInPlace(dir)
	}
	return fixture.Must(PrepareOut(dir, nil, 0))
}

func TestNeitherTheHostsNorTheTasksWorkIsLost(t *testing.T) {
	dir := newFolder(t)
	want.Always(t, 300, func(r *rapid.T) {
		before, host, guest := drawTree(r, "before"), drawTree(r, "host"), drawTree(r, "guest")
		before.replace(t, dir)
		out := prepareEither(r, dir)
		for name, n := range host {
			if n.Mode.IsRegular() && n != before[name] {
				host[name] = node{n.Mode, "the host's"}
			}
		}
		host.replace(t, dir)
		_, err := out.Apply(guest.tar())
		if err != nil {
			r.Fatal(err)
		}
		after := readTree(t, dir)
		beside := strings.NewReplacer(guestSuffix, "", oldSuffix, "")
		isKept := func(name string, n node) bool {
			return slices.ContainsFunc(slices.Collect(maps.Keys(after)), func(place string) bool {
				return beside.Replace(place) == name && after[place] == n
			})
		}
		for name, n := range host {
			if !n.Mode.IsDir() && (n != before[name] || !out.inPlace) && !isKept(name, n) {
				r.Fatalf("the host's %s is lost from %v", name, after)
			}
		}
		for name, n := range guest {
			if !n.Mode.IsDir() && (n != before[name] || !out.inPlace) && !isKept(name, n) {
				r.Fatalf("the task's %s is lost from %v", name, after)
			}
		}
	})
}

func TestAMergeCanBeRolledBackWhereverItFails(t *testing.T) {
	dir := newFolder(t)
	failures := 0
	want.Always(t, 300, func(r *rapid.T) {
		before, guest := drawTree(r, "before"), drawTree(r, "guest")
		before.replace(t, dir)
		out := prepareEither(r, dir)
		root := fixture.Must(os.OpenRoot(dir))
		defer root.Close()
		received := newResult(out.base, 0)
		received.stage = fixture.Must(newStaging(root, out.inPlace))
		want.NoError(t, received.receive(guest.tar()))
		// The merge fails when it comes to a file that has gone from the staging folder.
		if staged := fixture.Must(readDir(root, received.stage.dir)); len(staged) > 0 && rapid.Bool().Draw(r, "fails") {
			gone := staged[rapid.IntRange(0, len(staged)-1).Draw(r, "at")]
			want.NoError(t, root.Remove(received.stage.dir+"/"+gone.Name()))
		}
		m := newMerge(out, received)
		if m.run() != nil {
			failures++
		}
		if err := m.rollBack(); err != nil {
			r.Fatal(err)
		}
		want.NoError(t, received.stage.remove())
		if after := readTree(t, dir); !maps.Equal(after, before) {
			r.Fatalf("the folder holds %v", after)
		}
	})
	want.Equal(t, failures > 30, true)
}

func TestAFailureHalfwayThroughApplyLeavesTheFolderAsItWas(t *testing.T) {
	dir := newFolder(t)
	before := tree{"a": {0o644, "old"}, "b": {0o644, "old"}}
	before.replace(t, dir)
	out := prepareInPlace(dir)
	guest := tree{"a": {0o644, "new"}, "b": {os.ModeDir | 0o555, ""}, "b/a": {0o644, "new"}}
	stream := guest.tar()
	_, err := out.Apply(notifyingReader{stream, func() {
		staging := fixture.Must(os.ReadDir(dir))[0].Name()
		want.NoError(t, os.Remove(dir+"/"+staging+"/2"))
	}})
	want.Error(t, err, "nothing was written", `cannot write "b/a"`)
	want.Equal(t, readTree(t, dir), before)
}

// A notifyingReader calls atEnd when it has nothing more to give.
type notifyingReader struct {
	rest  *bytes.Buffer
	atEnd func()
}

func (r notifyingReader) Read(p []byte) (int, error) {
	if r.rest.Len() == 0 {
		r.atEnd()
	}
	return r.rest.Read(p)
}

func TestEarlierPullsLeaveNoTraceInTheResult(t *testing.T) {
	dir := newFolder(t)
	want.Always(t, 60, func(r *rapid.T) {
		drawTree(r, "before").replace(t, dir)
		out := prepareInPlace(dir)
		if rapid.Bool().Draw(r, "separate") {
			tree{}.replace(t, dir)
			out = fixture.Must(PrepareOut(dir, nil, 0))
		}
		for range 3 {
			guest := drawTree(r, "guest")
			report, err := out.Apply(guest.tar())
			if after := readTree(t, dir); err != nil || len(report.Lines()) > 0 || !maps.Equal(after, guest) {
				r.Fatalf("the folder holds %v; %+v, %v", after, report, err)
			}
		}
	})
}
