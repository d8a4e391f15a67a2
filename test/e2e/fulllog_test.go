//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"postern/audit"
	"postern/internal/server/client"
	"postern/internal/server/e2b"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAFullLogStaysFullThroughAPauseAndAForkStartsItsOwn(t *testing.T) {
	w := guestWorld(t)
	w.http("a.example", fixture.OK)
	flags := "--allow a.example --drain 1ms --config " + w.write("serve.yaml", "limits: {log_size: 1M}")
	s := w.serve(flags)
	id := s.create(`{"timeout": 3000}`)
	// The program does not exist, so only a refusal by the host names the limit.
	isRefused := func(id string) bool {
		found := fixture.Must(client.Call[client.Sandbox](t.Context(), s.Client, http.MethodGet, "/sandboxes/"+id, client.None{}))
		start := e2b.Start{Process: e2b.Config{Cmd: strings.Repeat("x", 600_000)}}
		_, err := client.Guest{Client: s.Client, Sandbox: found}.Run(t.Context(), start, io.Discard, io.Discard, nil)
		return strings.Contains(fmt.Sprint(err), "limits.log_size is 1048576")
	}
	s.expect("PUT "+own+"/"+id+`/policy {"rego": ["package postern.http\nallow := true\n`+strings.Repeat(`#`+strings.Repeat("x", 997)+`\n`, 2000)+`"]}`, 507, "limits.log_size")
	want.Equal(t, []bool{isRefused(id), isRefused(id)}, []bool{false, true})

	s.stop()
	s = w.serve(flags)
	s.expect("POST /sandboxes/"+id+`/connect {"timeout": 3000}`, 200)
	want.Equal(t, isRefused(id), true)
	want.Equal(t, s.in(id, "code a.example"), "200")
	want.Equal(t, isRefused(field(s.expect("POST "+own+"/"+id+"/fork", 201), "sandboxID")), false)
	s.expect("DELETE /sandboxes/"+id, 204)
	s.expect("GET "+own+"/"+id+"/outcome", 200, `"outcome":"killed"`)
}

func TestATasksFilesComeBackWhenTheirListDoesNotFitTheLog(t *testing.T) {
	w := hostWorld(t)
	flags := "--out out --config " + w.write("c.yaml", "limits: {log_size: 200K}")
	w.expect(w.run(flags, "seq 3000 | xargs touch"), 0, "does not list all 3000 files")
	want.Equal(t, len(fixture.ReadTree(t, w.dir+"/out")), 3000)
	want.Equal(t, len(w.records(audit.KindFile)), 1)
	want.Equal(t, w.records(audit.KindLimit)[0].Limit, "log_size")
}

func TestConnectionsToAPublishedPortCannotOverfillTheLog(t *testing.T) {
	w := hostWorld(t)
	s := w.serve("--config " + w.write("c.yaml", "limits: {log_size: 16K}"))
	id := s.create("{}")
	s.in(id, "cd /; python3 -m http.server -b 127.0.0.1 8000 &>/dev/null & until curl -s localhost:8000; do sleep 0.1; done")
	address := field(s.expect("POST "+own+"/"+id+`/ports {"port": 8000}`, 201), "address")
	codes := w.sh("curl -sI -w '%{http_code} ' -o /dev/null 'http://" + address + "/?[1-60]'").stdout
	want.Has(t, codes, "200 200 ", "000 000 ")
	want.Equal(t, len(w.records(audit.KindIngress)), strings.Count(codes, "200"))
}
