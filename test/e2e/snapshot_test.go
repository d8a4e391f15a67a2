//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

// counter counts in memory alone, and answers each line on its pipe.
const counter = `mkfifo /ask /answer; bash -c 'while read </ask; do echo $((++n)) >/answer; done' &>/dev/null &`

const count = "echo >/ask; cat /answer; "

func TestSnapshotForksGoOnApart(t *testing.T) {
	w := guestWorld(t)
	api := w.https("api.example", fixture.OK)
	w.write("p.rego", `package postern.http
		mark contains "first" if input.usage.requests == 0
		allow if input.usage.requests == 0
		allow if { input.usage.requests < 3; input.sandbox.marks == ["first"] }`)
	s := w.serve("--policy p.rego --secret TOKEN@api.example")
	parent := s.create(`{"timeout": 3000}`)
	s.in(parent, counter)
	const call = `code --resolve api.example:443:$(cat /address) -H "Authorization: Bearer $(cat /placeholder)" https://api.example; `
	want.Equal(t, s.in(parent, "getent hosts x.example api.example | awk 'END {print $1}' >/address; echo $TOKEN >/placeholder;"+count+count+call), "1\n2\n200")

	family := append(strings.Fields(w.postern("sandbox", "fork", "--count", "2", parent).stdout), parent)
	want.Equal(t, len(family), 3)
	var random []string
	for _, id := range family {
		random = append(random, s.in(id, "head -c 16 /dev/urandom | base64"))
		want.Equal(t, s.in(id, count+count+"touch /later-"+id+"; ls /later-*; "+call+call+call), "3\n4\n/later-"+id+"\n200 200 403")
	}
	want.Equal(t, len(slices.Compact(slices.Sorted(slices.Values(random)))), 3)
	want.Equal(t, fmt.Sprint(len(api.Seen()), api.Last().Header["Authorization"]), "7 [Bearer "+secret+"]")

	split := w.records(audit.KindLifecycle)[0]
	for _, start := range w.records(audit.KindStart) {
		if start.Sandbox != parent {
			want.Equal(t, fmt.Sprint(start.Parent, start.ParentSeq, split.Event), fmt.Sprint(parent, split.Seq, "forked"))
		}
	}
}

func TestSnapshotsOutliveTheServerAndACrashLeavesNothing(t *testing.T) {
	w := guestWorld(t)
	w.https("api.example", fixture.OK)
	const flags = "--allow api.example --secret TOKEN@api.example --drain 1ms"
	s := w.serve(flags)
	id := s.create(`{"timeout": 3000}`)
	// A container's process is in such a cgroup, beside that of the tasks.
	s.in(id, "mkdir /sys/fs/cgroup/engine; echo $$ >/sys/fs/cgroup/engine/cgroup.procs; "+counter)
	want.Equal(t, s.in(id, count+`code -H "Authorization: Bearer $TOKEN" https://api.example`), "1\n200")
	s.stop()
	folder := filepath.Join(w.audit, "../serve/local")
	want.Equal(t, w.sh("grep -rlF "+secret+" "+folder).stdout, "")
	want.Has(t, w.sh("grep -rlF 'Authorization: Bearer' "+folder).stdout, id)
	w.expect(w.postern("audit", "verify"), 0, "intact")

	s = w.serve(flags)
	s.expect("GET /sandboxes/"+id, 200, `"state":"paused"`)
	time.Sleep(2 * time.Second) // A guest that kept its old time would now be behind.
	before := time.Now().Unix()
	s.expect("POST /sandboxes/"+id+`/connect {"timeout": 3000}`, 200)
	want.Equal(t, fixture.Must(strconv.ParseInt(s.in(id, "date +%s"), 10, 64)) >= before, true)
	want.Equal(t, s.in(id, count+"ip link add br0 type bridge && code https://api.example"), "2\n200")

	want.Equal(t, len(leftovers(id)) > 0, true)
	fixture.Files{"partial/half/memory": ""}.Write(t, folder)
	want.NoError(t, s.Process.Kill())
	fixture.Eventually(t, "nothing is left", func() bool { return leftovers(id) == nil })
	w.serve(flags).expect("GET /v2/sandboxes", 200, "[]")
	left := fixture.Must(filepath.Glob(folder + "/pa*/*"))
	want.Equal(t, left, nil)
}

func TestSnapshotTemplatesHoldNothingOfASandbox(t *testing.T) {
	w := guestWorld(t)
	const script = "ls /mine 2>&1 || true; touch /mine; sha256sum <$SSL_CERT_FILE; head -c 16 /dev/urandom | base64"
	first, second := strings.Split(w.run("", script).stdout, "\n"), strings.Split(w.run("", script).stdout, "\n")
	want.Has(t, second[0], "No such file")
	want.Equal(t, first[1] != second[1] && first[2] != second[2], true)
	want.Equal(t, len(fixture.Must(filepath.Glob(fixture.Must(os.UserCacheDir())+"/postern/templates/*/machine.json"))) > 0, true)
}

func TestAPublishedPortIsOnLoopbackAndOnRecord(t *testing.T) {
	w := guestWorld(t)
	sh := w.shell("--publish 18080:8000")
	sh.do("cd /tmp; echo inside >page; python3 -m http.server -b 127.0.0.1 8000 &>/dev/null & until curl -s localhost:8000; do sleep 0.1; done")
	want.Equal(t, w.sh("curl -s 127.0.0.1:18080/page; curl -s 127.0.0.2:18080/page").stdout, "inside\n")
	sh.end()
	want.Equal(t, fmt.Sprint(len(w.records(audit.KindIngress)), w.records(audit.KindIngress)[0].Port, w.records(audit.KindResult)[0].BytesOut > 7), "1 8000 true")
}
