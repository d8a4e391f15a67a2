//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

const wakeful = `{"autoPause": true, "autoResume": {"enabled": true}}`

func TestOnlyTrafficWithTheTokenResumesASandboxThatAskedForIt(t *testing.T) {
	s := hostWorld(t).serve("")
	id, token := s.startEcho(wakeful, "8000")
	s.expect("POST /sandboxes/"+id+`/timeout {"timeout": 0}`, 204)
	fixture.Eventually(t, "a pause", func() bool { return field(s.ask("GET /sandboxes/"+id), "state") == "paused" })
	want.Has(t, s.visit("8000-"+id+".localhost"), "403 Forbidden")
	want.Has(t, s.visit("49983-"+id+".localhost/health"), "401 Unauthorized")
	s.expect("GET /sandboxes/"+id, 200, `"paused"`)
	want.Has(t, s.visit("8000-"+id+".localhost", token), "guest saw")
	s.expect("POST /sandboxes/"+id+"/pause", 204)
	want.Equal(t, s.in(id, "echo awake"), "awake")

	id, token = s.startEcho(`{"autoPause": true}`)
	s.expect("POST /sandboxes/"+id+"/pause", 204)
	want.Has(t, s.visit("8000-"+id+".localhost", token), "502 Bad Gateway", "is paused")
}

func TestTrafficDoesNotResumeWhatAnAlertHolds(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	s := w.serve("--allow a.example --canary KEY --on-alert pause")
	id, token := s.startEcho(wakeful, "8000")
	s.in(id, "(until test -e /tmp/go; do sleep 0.1; done; curl a.example/$KEY) &>/dev/null &")
	s.in(id, "(sleep 0.5; touch /tmp/go) &>/dev/null &")
	w.awaitLog("lifecycle paused")
	want.Has(t, s.visit("8000-"+id+".localhost", token), "423 Locked")
	want.Lacks(t, w.log(), "resumed")
	w.expect(w.postern("sandbox", "resume", id), 0)
	want.Has(t, s.visit("8000-"+id+".localhost", token), "guest saw")
}

func TestASandboxThatIsStoredWithoutMemoryBootsAgain(t *testing.T) {
	w := guestWorld(t)
	api := w.https("api.example", fixture.OK)
	s := w.serve("--allow api.example --secret TOKEN@api.example")
	want.Has(t, s.build("site", `{"fromImage": "e2bdev/base", "startCmd": "echo started >>~/starts", "readyCmd": "test -e ~/starts"}`), `"ready"`)
	id := field(s.expect(`POST /sandboxes {"templateID": "site", "autoResume": {"enabled": true}}`, 201), "sandboxID")
	s.expect("DELETE /templates/site", 204)
	s.in(id, "echo $TOKEN >~/placeholder; cat /proc/sys/kernel/random/boot_id >~/boot; : >~/starts")
	const look = `grep -qf ~/boot /proc/sys/kernel/random/boot_id && echo same boot; id -un; code -H "Authorization: Bearer $(cat ~/placeholder)" https://api.example`

	// A restored guest has no kernel files of its own.
	s.expect("POST /sandboxes/"+id+"/pause", 204)
	want.Equal(t, s.in(id, look), "same boot\nuser\n200")
	s.expect("POST /sandboxes/"+id+`/pause {"memory": false}`, 204)
	access := "X-Access-Token: " + field(s.ask("GET /sandboxes/"+id), "envdAccessToken")
	want.Has(t, s.visit("49983-"+id+".localhost/health", access), "502 Bad Gateway")
	s.stop()

	s = w.serve("--allow api.example --secret TOKEN@api.example")
	s.expect("POST /sandboxes/"+id+"/connect", 200)
	want.Equal(t, s.in(id, "until test -s ~/starts; do sleep 0.1; done; "+look), "user\n200")
	want.Equal(t, fmt.Sprint(len(api.Seen()), api.Last().Header["Authorization"]), "2 [Bearer "+secret+"]")
	s.expect("POST /sandboxes/"+id+`/snapshots {"name": "disk", "memory": false}`, 201)
	want.Equal(t, s.in(id, "echo awake"), "awake")
	s.expect("DELETE /sandboxes/"+id, 204)
	copied := s.create(`{"profile": "disk"}`)
	want.Equal(t, s.in(copied, look), "user\n200")
	want.Has(t, fmt.Sprint(w.records(audit.KindStart)), id+"_3")

	keptImages := func() int { return len(fixture.Must(filepath.Glob(w.audit + "/../serve/local/images/*"))) }
	s.expect("DELETE /templates/disk", 204)
	want.Equal(t, keptImages(), 1)
	s.expect("DELETE /sandboxes/"+copied, 204)
	fixture.Eventually(t, "no kept image", func() bool { return keptImages() == 0 })
}

func TestASnapshotsNameIsItsKeysOwn(t *testing.T) {
	w := guestWorld(t)
	w.write("other.key", otherKey)
	s := w.serve("--config " + w.write("serve.yaml", `keys: {other: {from: "file:other.key", profiles: [base]}}`))
	id := s.create("{}")
	take := "POST /sandboxes/" + id + "/snapshots "
	s.expect(`POST /v3/templates {"name": "built"}`, 202)
	for _, name := range []string{"base", "built:v1", "../up"} {
		s.expect(take+`{"name": "`+name+`"}`, 400)
	}
	s.expect(take+`{"name": "Seeded", "memory": false}`, 201, `"snapshotID":"seeded:default"`)
	s.expect(take+`{"name": "seeded:v2", "memory": false}`, 201)
	s.in(id, "echo later >/note")
	s.expect(take+`{"name": "seeded"}`, 201)
	want.Equal(t, s.metric("postern_sandboxes_stored"), 2)
	want.Equal(t, s.in(s.create(`{"profile": "seeded"}`), "cat /note"), "later")
	s.expect(`POST /v3/templates {"name": "seeded:v3"}`, 400, "snapshot")

	first, err := s.HTTP.Do(withKey(http.MethodGet, s.URL+"/snapshots?name=seeded&limit=1"))
	want.NoError(t, err)
	first.Body.Close()
	want.Lacks(t, s.expect("GET /snapshots?name=seeded&nextToken="+first.Header.Get("X-Next-Token"), 200, "seeded:v2"), "default")
	want.Equal(t, strings.TrimSpace(s.ask("GET /snapshots?name=seed")), "status 200 []")

	other := s.as(otherKey)
	other.expect("GET /snapshots?name=seeded", 200, "[]")
	other.expect(`POST /sandboxes {"templateID": "seeded"}`, 403)
	other.expect("DELETE /templates/seeded:v2", 404)
	s.expect("DELETE /templates/seeded:v2", 204)
}
