//go:build linux

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"postern/internal/machine/image"
	"postern/test/fixture"
	"postern/test/want"
)

// flip inverts one byte of a file in place, and sets its time back. A second call repairs it.
func flip(t *testing.T, pattern string) {
	t.Helper()
	path := fixture.Must(filepath.Glob(pattern))[0]
	before, file := fixture.Must(os.Stat(path)), fixture.Must(os.OpenFile(path, os.O_RDWR, 0))
	one, at := make([]byte, 1), before.Size()/2
	fixture.Must(file.ReadAt(one, at))
	fixture.Must(file.WriteAt([]byte{^one[0]}, at))
	want.NoError(t, errors.Join(file.Close(), os.Chtimes(path, before.ModTime(), before.ModTime())))
}

func TestWhatHasChangedSinceItWasStoredIsRefused(t *testing.T) {
	w := guestWorld(t)
	w.expect(w.sh("cp -r "+fixture.Must(image.Find("")).Dir+" own"), 0)
	folder, flags := filepath.Join(w.audit, "../serve/local"), "--image ./own --pool 1"
	s := w.serve(flags)
	id := field(s.expect(`POST /sandboxes {"templateID": "base", "timeout": 3000, "autoPause": true}`, 201), "sandboxID")
	snapshot := field(s.expect("POST /sandboxes/"+id+"/snapshots", 201), "snapshotID")
	fromSnapshot, kept := `POST /sandboxes {"templateID": "`+snapshot+`"}`, folder+"/snapshots/"+snapshot

	flip(t, kept+"/state")
	s.expect(fromSnapshot, 409, "state has another digest")
	flip(t, kept+"/state")
	s.expect("DELETE /sandboxes/"+field(s.expect(fromSnapshot, 201), "sandboxID"), 204)
	want.NoError(t, os.Truncate(kept+"/scratch", 1<<20))
	s.expect(fromSnapshot, 409, "scratch has 1048576 bytes")
	want.NoError(t, os.Remove(kept+"/contents.json"))
	s.expect(fromSnapshot, 409, "contents.json is missing")
	s.expect("DELETE /templates/"+snapshot, 204)

	// Neither the pool nor a running guest carries a changed image on under its old id.
	flip(t, w.dir+"/own/rootfs.ext4")
	s.expect("POST /sandboxes", 409, "rootfs.ext4", "has changed")
	s.expect("POST /sandboxes/"+id+"/pause", 409, "has changed")
	w.expect(w.run("--image ./own", "true"), 125, "has another digest")
	flip(t, w.dir+"/own/rootfs.ext4")
	s.expect("POST /sandboxes/"+id+"/pause", 204)
	s.stop()

	// The first release wrote format 1, and no manifest.
	paused := folder + "/paused/" + id
	record := strings.Replace(string(fixture.Must(os.ReadFile(paused+"/sandbox.json"))), `"version": 2`, `"version": 1, "auto_pause_drops_memory": true`, 1)
	record = regexp.MustCompile(`"envd_version": "[^"]*",`).ReplaceAllString(record, "")
	want.NoError(t, errors.Join(os.WriteFile(paused+"/sandbox.json", []byte(record), 0o600), os.Remove(paused+"/contents.json")))
	flip(t, folder+"/templates/*/state")
	s = w.serve(flags)
	s.awaitStderr("booting afresh")
	s.expect("POST /sandboxes/"+id+"/connect", 200)
	want.Equal(t, s.in(id, "echo alive"), "alive")

	// Its agent cannot store a disk alone, so an automatic pause keeps the memory too.
	s.expect("POST /sandboxes/"+id+`/pause {"memory": false}`, 409, "keep its memory")
	s.expect("POST /sandboxes/"+id+`/timeout {"timeout": 1}`, 204)
	fixture.Eventually(t, "the pause", func() bool { return s.metric("postern_sandboxes_running") == 0 })
	s.expect("GET /sandboxes/"+id, 200, `"paused"`)
}
