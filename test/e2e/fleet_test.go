//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

const fleetKey = "0123456789abcdef0123456789abcdef"

func (w *world) storeFolder() string { return filepath.Join(w.dir, "store") }

func (w *world) pausedOn(server string) string {
	return filepath.Join(w.audit, "../serve", server, "paused")
}

// member starts a server of a fleet whose store is a folder.
func (w *world) member(name, flags string) *server {
	w.t.Helper()
	w.env = append(w.env, "POSTERN_FLEET_KEY="+fleetKey)
	return w.serve("--name " + name + " --audit audit-" + name + " --drain 1ms --store file://" + w.storeFolder() + " " + flags)
}

// startsOf counts the guests that the servers have started under an id.
func (w *world) startsOf(id string) (starts int) {
	for _, folder := range fixture.Must(filepath.Glob(w.dir + "/audit-*")) {
		for r, err := range audit.Read(folder) {
			want.NoError(w.t, err)
			if r.Kind == audit.KindStart && strings.HasPrefix(r.Sandbox, id) {
				starts++
			}
		}
	}
	return starts
}

func TestASandboxMovesBetweenServersAndRunsOnOneAtATime(t *testing.T) {
	w := guestWorld(t)
	api := w.https("api.example", fixture.OK)
	w.env = append(w.env, "OTHER="+otherKey)
	w.write("serve.yaml", "keys: {other: {from: 'env:OTHER', profiles: [base]}}")
	const flags = "--config serve.yaml --allow api.example --secret TOKEN@api.example"
	const call = `code -H "Authorization: Bearer $TOKEN" https://api.example`
	a, b := w.member("a", flags), w.member("b", flags)
	id := a.create(`{"timeout": 3000, "metadata": {"task": "a-private-label"}}`)
	a.in(id, counter)
	want.Equal(t, a.in(id, count+call), "1\n200")
	b.expect("GET /sandboxes/"+id, 421, "on the server a")

	a.expect("POST /sandboxes/"+id+"/pause", 204)
	want.Equal(t, fixture.Must(os.ReadDir(w.pausedOn("a"))), nil)
	want.Equal(t, w.sh("grep -rlE 'Authorization: Bearer|PRIVATE KEY|a-private-label' store/blobs store/disks store/sandboxes").stdout, "")
	b.expect("GET /v2/sandboxes", 200, id, `"state":"paused"`, "a-private-label")
	b.as(otherKey).expect("GET /v2/sandboxes", 200, "[]")
	b.as(otherKey).expect("POST /sandboxes/"+id+"/connect", 404)
	b.as(otherKey).expect("DELETE /sandboxes/"+id, 404)

	servers := []*server{a, b}
	answers := atOnce(20, func(i int) string {
		return servers[i%2].ask("POST /sandboxes/" + id + `/connect {"timeout": 3000}`)[:10]
	})
	want.Equal(t, strings.Join(answers, ""), strings.Repeat("status 200", 10)+strings.Repeat("status 421", 10))
	want.Equal(t, w.startsOf(id), 2)
	holder, other, name := a, b, "a"
	if b.metric("postern_sandboxes_running") == 1 {
		holder, other, name = b, a, "b"
	}
	want.Equal(t, holder.in(id, count), "2")

	holder.stop()
	fixture.Eventually(t, "the other server resumes it by itself", func() bool { return field(other.ask("GET /sandboxes/"+id), "state") == "running" })
	want.Equal(t, other.in(id, count+call), "3\n200")
	want.Equal(t, api.Last().Header.Get("Authorization"), "Bearer "+secret)

	// A crash loses what runs, and nothing that is stored.
	stored := other.create("{}")
	other.in(stored, "echo kept >/note")
	other.expect("POST /sandboxes/"+stored+`/pause {"memory": false}`, 204)
	want.NoError(t, other.Process.Kill())
	other.wait()
	holder = w.member(name, flags)
	holder.expect("POST /sandboxes/"+stored+"/connect", 200)
	want.Equal(t, holder.in(stored, "cat /note"), "kept")
	crashed := map[string]string{"a": "b", "b": "a"}[name]
	want.NoError(t, os.Chtimes(filepath.Join(w.storeFolder(), "servers", crashed), time.Time{}, time.Now().Add(-time.Minute)))
	holder.expect("GET /sandboxes/"+id, 404, "it was lost when the server "+crashed)
	checkMovedLog(w, holder, stored)
}

func TestAFleetSharesSnapshotsAndTemplatesAndOutlastsItsStore(t *testing.T) {
	w := guestWorld(t)
	a, b := w.member("a", ""), w.member("b", "")
	want.Has(t, a.build("tools", `{"fromTemplate": "base", "steps": [{"type": "RUN", "args": ["echo built >/var/tmp/note"]}]}`), `"status":"ready"`)
	id := field(b.expect(`POST /sandboxes {"templateID": "tools", "timeout": 3000}`, 201), "sandboxID")
	want.Equal(t, b.in(id, "cat /var/tmp/note; sudo chmod 777 /"), "built")
	b.in(id, counter)
	want.Equal(t, b.in(id, count), "1")
	b.expect("POST /sandboxes/"+id+`/snapshots {"name": "counted"}`, 201)
	child := field(a.expect(`POST /sandboxes {"templateID": "counted"}`, 201), "sandboxID")
	want.Equal(t, a.in(child, count), "2")
	a.expect("DELETE /sandboxes/"+child, 204)
	a.expect("DELETE /templates/counted", 204)
	b.expect("GET /snapshots", 200, "[]")
	b.expect("DELETE /templates/tools", 204)
	a.expect("GET /v2/templates", 200, "[]")

	want.NoError(t, os.Rename(w.storeFolder(), w.storeFolder()+".away"))
	a.awaitStderr("the store is out of reach")
	b.awaitStderr("the store is out of reach")
	want.Equal(t, b.in(id, count), "2")
	b.expect("POST /sandboxes/"+id+"/pause", 204)
	onDisk := filepath.Join(w.pausedOn("b"), id)
	want.Equal(t, exists(onDisk), true)
	a.expect("POST /sandboxes/"+id+"/connect", 503)
	want.NoError(t, os.Rename(w.storeFolder()+".away", w.storeFolder()))
	fixture.Eventually(t, "it leaves for the store", func() bool { return !exists(onDisk) })
	a.awaitStderr("the store is back")

	blobs := fixture.Must(filepath.Glob(w.storeFolder() + "/blobs/*"))
	want.NoError(t, os.Rename(blobs[0], blobs[0]+".whole"))
	whole := fixture.Must(os.ReadFile(blobs[0] + ".whole"))
	want.NoError(t, os.WriteFile(blobs[0], whole[:len(whole)-1], 0o600))
	a.expect("POST /sandboxes/"+id+"/connect", 500, filepath.Base(blobs[0]))
	want.NoError(t, os.Rename(blobs[0]+".whole", blobs[0]))
	a.expect("POST /sandboxes/"+id+"/connect", 200)
	want.Equal(t, a.in(id, count), "3")
	a.expect("POST /sandboxes/"+id+"/pause", 204)
	b.expect("DELETE /sandboxes/"+id, 204)
	a.expect("GET /sandboxes/"+id, 404)
	want.Equal(t, fixture.Must(filepath.Glob(w.storeFolder()+"/blobs/*")), nil)
}

func TestAGuestOnTheHostSeesNeitherTheFleetsKeyNorItsStore(t *testing.T) {
	w := hostWorld(t)
	w.env = append(w.env, "AWS_SECRET_ACCESS_KEY="+fleetKey)
	w.write("plain", "shown")
	s := w.member("a", "--fleet-key "+w.write("key", fleetKey))
	id := s.create("{}")
	want.Equal(t, s.in(id, "cd "+w.dir+"; cat plain key; ls store; cat /proc/*/environ 2>/dev/null | grep -ac "+fleetKey[:8]+"[8]; true"), "shown0")
	s.expect("DELETE /sandboxes/"+id, 204)
}

func TestAStoreNeedsTheFleetsKey(t *testing.T) {
	w := hostWorld(t)
	w.member("a", "").stop()
	serve := func(key string, flags ...string) result {
		w.env = append(w.env, "POSTERN_FLEET_KEY="+key, "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret")
		return w.postern(append([]string{"serve", "--vmm", "none", "--listen", "127.0.0.1:0"}, flags...)...)
	}
	folder := "file://" + w.storeFolder()
	w.expect(serve("", "--store", "s3://bucket?endpoint=http://127.0.0.1:1"), 125, "so it needs a key", "openssl rand")
	w.expect(serve("", "--store", folder), 125, "another fleet key, or with none")
	w.expect(serve(strings.Repeat("x", 32), "--store", folder), 125, "another fleet key")
	w.expect(serve("short", "--store", folder), 125, "fewer than 32 characters")
	w.expect(serve(fleetKey, "--store", w.storeFolder()), 125, "file:///PATH")
	w.member("b", "--fleet-key "+w.write("key", "\ufeff"+fleetKey+"\r\n")).stop()
}
