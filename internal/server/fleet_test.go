//go:build linux

package server

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"postern/internal/fleet"
	"postern/internal/fleet/parcel"
	"postern/internal/fleet/store"
	"postern/test/fixture"
	"postern/test/want"
)

// memberOf returns as much of a server as reads and sweeps the store in dir.
func memberOf(t *testing.T, dir string) *Server {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	bucket := fixture.Must(store.Open("file://" + dir))
	sealed := store.Sealed{Bucket: bucket, Key: fixture.Must(fleet.ParseKey("the key of the sample, and of no real fleet"))}
	s := &Server{
		name: "a", store: stateFolder(t.TempDir()), boxes: map[string]*box{},
		fleet: &fleetState{bucket: bucket, sealed: sealed, post: parcel.NewPost(sealed, t.TempDir(), nil), instance: "I", hasStarted: true},
	}
	s.fleet.anonymousLookUps.limit = maxAnonymousLookUps
	want.NoError(t, s.beat(t.Context()))
	return s
}

func copyOfSampleStore(t *testing.T) string {
	dir := t.TempDir()
	want.NoError(t, os.CopyFS(dir, os.DirFS("../../test/samples/store-v1")))
	return dir
}

func expectSampleIsWhole(t *testing.T, f *fleetState) {
	t.Helper()
	sandbox := fixture.Must(f.readClaim(t.Context(), "a-stored"))
	snapshot := fixture.Must(f.readSnapshot(t.Context(), "default", "a-snapshot"))
	templates := fixture.Must(readAllShelves[templateShelf](t.Context(), f, "templates/"))
	names := []string{string(sandbox.State), sandbox.shelf.Record.Metadata["task"], snapshot.Record.Name, templates[0].Template.Name}
	want.Equal(t, names, []string{"stored", "7", "counted:default", "site"})
	for memory, files := range map[string]parcel.Parcel{"a sandbox": sandbox.shelf.Files, "a snapshot": snapshot.Files, "a build": templates[0].Builds["b1"]} {
		dir := t.TempDir()
		want.NoError(t, f.post.Receive(t.Context(), files, dir))
		want.Equal(t, fixture.ReadTree(t, dir), fixture.Files{"image": "shared", "memory": strings.Repeat("\x00", 100_000) + memory})
	}
}

func TestAStoreOfFormatOneOpensWhole(t *testing.T) {
	expectSampleIsWhole(t, memberOf(t, copyOfSampleStore(t)).fleet)
}

func TestASweepRemovesOnlyWhatNothingNeeds(t *testing.T) {
	dir := copyOfSampleStore(t)
	s := memberOf(t, dir)
	fixture.Must(s.writeClaim(store.Running, shelf{Record: record{ID: "a-lost"}}, ""))
	fixture.Must(s.writeClaim(store.Deleted, shelf{Record: record{ID: "a-deleted"}}, ""))
	fixture.Files{"blobs/orphan": "", "snapshots/other/a-damaged": ""}.Write(t, dir)
	leftAfter := func(age time.Duration) (string, error) {
		err := s.sweepStore(t.Context(), time.Now().Add(age))
		left := slices.DeleteFunc([]string{"sandboxes/a-deleted", "blobs/orphan", "sandboxes/a-lost"}, func(name string) bool {
			_, err := os.Stat(filepath.Join(dir, name))
			return err != nil
		})
		return strings.Join(left, " "), err
	}
	const day = 24 * time.Hour
	left, err := leftAfter(3 * day)
	want.Error(t, err, "a-damaged")
	want.Equal(t, left, "blobs/orphan sandboxes/a-lost")
	want.NoError(t, os.Remove(filepath.Join(dir, "snapshots/other/a-damaged")))
	want.Equal(t, fixture.Must(leftAfter(day)), "blobs/orphan sandboxes/a-lost")
	want.Equal(t, fixture.Must(leftAfter(3*day)), "sandboxes/a-lost")
	want.Equal(t, fixture.Must(leftAfter(8*day)), "")
	expectSampleIsWhole(t, s.fleet)
}
