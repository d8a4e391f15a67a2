//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"postern/audit"
	"postern/internal/fleet"
	"postern/test/fixture"
	"postern/test/want"
)

// loner starts a server that has the fleet's key, and no store.
func (w *world) loner(name, flags string) *server {
	w.t.Helper()
	w.env = append(w.env, "POSTERN_FLEET_KEY="+fleetKey)
	return w.serve("--name " + name + " " + flags)
}

// router returns once it has found each of servers. It also points the world's commands at the router.
func (w *world) router(flags string, servers ...*server) *server {
	w.t.Helper()
	args := strings.Fields("router --listen 127.0.0.1:0 --drain 1ms " + flags)
	for _, s := range servers {
		args = append(args, "--server", s.URL)
	}
	r := &server{process: w.start(args...), openAPI: servers[0].openAPI, described: servers[0].described, succeeded: &sync.Map{}}
	r.awaitStderr("listens at")
	for _, s := range servers {
		r.awaitStderr(s.address() + " is up")
	}
	r.URL, r.Key, r.HTTP = regexp.MustCompile(`listens at (\S+)`).FindStringSubmatch(r.stderr.String())[1], apiKey, &http.Client{Transport: r}
	w.env = append(w.env, "POSTERN_URL="+r.URL, "E2B_API_URL="+r.URL, "E2B_SANDBOX_URL="+r.URL)
	return r
}

func (s *server) address() string {
	_, address, _ := strings.Cut(s.URL, "://")
	return address
}

// createOnce returns the status and the id.
func (s *server) createOnce(key string) string {
	request := fixture.Must(http.NewRequest(http.MethodPost, s.URL+"/sandboxes", strings.NewReader("{}")))
	request.Header = http.Header{"X-Api-Key": {s.Key}, "Idempotency-Key": {key}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", field(string(fixture.Must(io.ReadAll(response.Body))), "sandboxID"))
}

// pages returns the ids on each page of a list.
func (s *server) pages(list, idField string) (pages [][]string) {
	for token := ""; len(pages) == 0 || token != ""; {
		response := s.send("localhost"+list+"&nextToken="+token, "X-API-Key: "+s.Key) //nolint:bodyclose // The test closes it at its end.
		var ids []string
		for _, found := range regexp.MustCompile(`"`+idField+`":"([^"]*)"`).FindAllStringSubmatch(string(fixture.Must(io.ReadAll(response.Body))), -1) {
			ids = append(ids, found[1])
		}
		pages, token = append(pages, ids), response.Header.Get("X-Next-Token")
	}
	return pages
}

func TestARouterFillsItsServersAndListsThemAsOne(t *testing.T) {
	w := hostWorld(t)
	w.env = append(w.env, "OTHER="+otherKey)
	flags := "--max-sandboxes 3 --config " + w.write("c.yaml", "keys: {other: {from: 'env:OTHER', profiles: [base]}}")
	a, b := w.loner("a", flags), w.loner("b", flags)
	r := w.router("--wait 100ms", a, b)
	r.as("e2b_"+strings.Repeat("0", 40)).expect("POST /sandboxes", 401)
	r.expect(`POST /sandboxes {"templateID": "unknown"}`, 403, "no template")
	var ids []string
	for range 6 {
		ids = append(ids, r.create("{}"))
	}
	r.expect("POST /sandboxes", 429, "no server of the fleet has room", "maximum number of concurrent")
	want.Equal(t, []float64{a.metric("postern_sandboxes_room"), b.metric("postern_sandboxes_used_ratio")}, []float64{0, 1})

	want.Equal(t, r.pages("/v2/sandboxes?limit=4&order=asc", "sandboxID"), [][]string{ids[:4], ids[4:]})
	slices.Reverse(ids)
	want.Equal(t, r.pages("/v2/sandboxes?limit=2", "sandboxID"), [][]string{ids[:2], ids[2:4], ids[4:]})
	r.as(otherKey).expect("GET /v2/sandboxes", 200, "[]")
	r.as(otherKey).expect("GET /sandboxes/"+ids[0], 404)

	// The router has not heard of this room yet.
	r.expect("DELETE /sandboxes/"+ids[0], 204)
	want.Equal(t, fleet.HomeOf(r.create("{}")), fleet.HomeOf(ids[0]))
	r.expect("GET "+own+"/"+ids[0]+"/outcome", 200, "killed")
	r.expect("POST "+own+"/"+ids[1]+`/ports {"port": 80}`, 501, "not supported through a router")
	r.expect("GET /volumes", 501)
	r.expect("GET "+fleet.StatusPath, 501)
	a.expect("GET "+fleet.StatusPath, 501)
	r.expect("GET /metrics", 200, `postern_router_calls_total{kind="create",status="201"} 7`)
	r.as("none").expect("GET /metrics", 401)

	// With no store, nobody can say that a sandbox is gone while its server is away.
	onA, onB := ids[slices.IndexFunc(ids[1:], isOn("a"))+1], ids[slices.IndexFunc(ids[1:], isOn("b"))+1]
	want.NoError(t, b.Process.Kill())
	b.wait()
	key := "X-API-Key: " + apiKey
	want.Has(t, r.visit("localhost/sandboxes/"+onB, key), "503 Service", "Retry-After: 1", "the server b is out of reach")
	want.Has(t, r.visit("localhost/sandboxes", key), "200 OK", "X-Unreached-Servers: b", onA)
	want.Equal(t, r.in(onA, "echo fine"), "fine")
}

func isOn(name string) func(id string) bool {
	return func(id string) bool { return fleet.HomeOf(id) == name }
}

func TestOneIdempotencyKeyIsOneSandboxThroughAnyRouter(t *testing.T) {
	w := hostWorld(t)
	servers := map[string]*server{"a": w.member("a", ""), "b": w.member("b", ""), "c": w.member("c", "")}
	routers := []*server{w.router("", servers["a"], servers["b"], servers["c"]), w.router("", servers["c"], servers["b"], servers["a"])}
	answers := slices.Compact(atOnce(12, func(i int) string { return routers[i%2].createOnce(fmt.Sprint("key-", i/4)) }))
	want.Equal(t, len(answers), 3)
	want.Equal(t, len(routers[0].pages("/v2/sandboxes?limit=9", "sandboxID")[0]), 3)

	first := routers[0].createOnce("again")
	id := strings.TrimPrefix(first, "201 ")
	bystander := servers[map[string]string{"a": "b", "b": "c", "c": "a"}[fleet.HomeOf(id)]]
	want.NoError(t, bystander.Process.Kill())
	bystander.wait()
	want.Equal(t, routers[1].createOnce("again"), first)
	routers[1].expect("DELETE /sandboxes/"+id, 204)
	second := routers[0].createOnce("again")
	want.Has(t, second, "201 ")
	want.Lacks(t, second, id)
}

func TestPortsPassARouterThatNamesTheRealCaller(t *testing.T) {
	w := hostWorld(t)
	a, b := w.loner("a", ""), w.loner("b", "")
	r := w.router("--trust-proxy 127.0.0.3/32", a, b)
	id, token := r.startEcho("{}", "8000")
	name := "8000-" + id + ".localhost"
	want.Has(t, r.visit(name), "403 Forbidden")
	want.Has(t, r.visit(name+"/readyz", token), "guest saw /readyz", "X-Forwarded-Proto: http\n")
	want.Has(t, r.visit("localhost/page", token, "E2b-Sandbox-Id: "+id, "E2b-Sandbox-Port: 8000"), "guest saw /page")
	want.Has(t, r.visit("49983-"+id+".localhost/sandboxes", "X-API-Key: "+apiKey), "501 Not Implemented")

	holder := map[string]*server{"a": a, "b": b}[fleet.HomeOf(id)]
	for _, c := range []struct{ from, to, recorded string }{
		{"127.0.0.2", r.URL, "127.0.0.2:"}, {"127.0.0.3", r.URL, "192.0.2.7:0"}, {"127.0.0.4", holder.URL, "127.0.0.4:"},
	} {
		seen := w.sh(fmt.Sprintf("curl -s --interface %s -H 'Host: %s' -H '%s' -H '%s: 192.0.2.9:1' -H 'X-Forwarded-For: 192.0.2.8, 192.0.2.7' %s",
			c.from, name, token, fleet.CallerHeader, c.to)).stdout
		want.Has(t, seen, "guest saw")
		want.Lacks(t, seen, fleet.HeaderPrefix)
		want.Has(t, w.log(), c.recorded)
	}
	want.Lacks(t, fmt.Sprint(w.records(audit.KindIngress)), "192.0.2.9", "192.0.2.8")

	// A drain lets a WebSocket end by itself.
	patient := w.router("--drain 4s", a, b)
	socket := patient.send(name, token, "Connection: Upgrade", "Upgrade: websocket").Body.(io.ReadWriteCloser) //nolint:bodyclose // It is closed below.
	patient.expect("GET /readyz", 200)
	want.NoError(t, patient.Process.Signal(syscall.SIGTERM))
	fixture.Eventually(t, "the listener closes", func() bool { return w.sh("curl -s "+patient.URL+"/healthz").status != 0 })
	fixture.Must(io.WriteString(socket, "ping\n"))
	want.Equal(t, fixture.Must(bufio.NewReader(socket).ReadString('\n')), "ping\n")
	socket.Close()
	want.Equal(t, patient.wait(), 0)
}

func TestARouterUsesOnlyServersThatFitItsFleet(t *testing.T) {
	w := hostWorld(t)
	w.write("tls.pem", string(w.ca.LeafPEM("*.boxes.example")))
	const tls = "--tls-cert tls.pem --tls-key tls.pem --domain boxes.example"
	w.expect(w.postern("router", "--server", "127.0.0.1:1"), 125, "openssl rand")
	keyless := w.serve("--name keyless " + tls)
	stranger := w.loner("stranger", "--domain boxes.example --fleet-key "+w.write("other.key", strings.Repeat("x", 32)))
	elsewhere, good := w.loner("elsewhere", ""), w.loner("good", tls)
	w.expect(w.postern("router"), 125, "--server")
	w.expect(w.postern("router", "--server", "http://127.0.0.1:1/api"), 125, "no path")

	r := w.router(tls+" --server "+keyless.URL+" --server "+stranger.URL+" --server "+elsewhere.URL, good)
	r.awaitStderr(keyless.address() + " is not used for now: it has not proved")
	r.awaitStderr(stranger.address() + " is not used for now: it has not proved")
	r.awaitStderr("give both the same --domain")
	// This is HTTP/2 over TLS, with names in the place of headers.
	w.env = slices.DeleteFunc(w.env, func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return name == "E2B_API_URL" || name == "E2B_SANDBOX_URL" || strings.HasSuffix(name, "_PROXY")
	})
	w.env = append(w.env, "E2B_DOMAIN=boxes.example", "SSL_CERT_FILE="+w.write("ca.pem", string(w.ca.PEM())), "HTTPS_PROXY="+tunnelTo(t, r.address()))
	w.expect(w.withSDK("ports.py"), 0, "https://8000-ID.boxes.example/page\n403 served")
	want.Equal(t, fleet.HomeOf(w.sandboxID()), "good")
}

func TestTheStockSDKDrivesRealGuestsThroughARouter(t *testing.T) {
	if _, err := os.Stat("../sdk/.venv"); err != nil {
		t.Skip("the SDK is not installed: run `make sdks`")
	}
	w := guestWorld(t)
	w.https("api.example", fixture.OK)
	const flags = "--allow api.example --secret TOKEN@api.example"
	w.router("--store file://"+w.storeFolder(), w.member("a", flags), w.member("b", flags))
	cmd := exec.Command("../sdk/.venv/bin/python", "../sdk/check.py")
	cmd.Env = w.env
	w.expect(finish(cmd), 0, "done")
}

func TestCallsThroughARouterOutlastADrain(t *testing.T) {
	w := guestWorld(t)
	servers := map[string]*server{"a": w.member("a", ""), "b": w.member("b", "")}
	r, other := w.router("", servers["a"], servers["b"]), w.router("", servers["a"], servers["b"])

	w.write("tool.txt", "uploaded")
	w.expect(w.withSDK("router.py"), 0, "uploaded")
	want.Equal(t, len(r.pages("/v2/templates?limit=9", "templateID")[0]), 1)

	made := r.createOnce("once")
	id := strings.TrimPrefix(made, "201 ")
	r.in(id, counter)
	home := servers[fleet.HomeOf(id)]
	want.NoError(t, home.Process.Signal(syscall.SIGTERM))
	fixture.Eventually(t, "it begins to move", func() bool {
		return field(r.expect("GET /sandboxes/"+id, 200), "state") == "paused" || w.startsOf(id) == 2
	})
	want.Equal(t, atOnce(2, func(i int) string { return []*server{r, other}[i].in(id, "echo here") }), []string{"here", "here"})
	want.Equal(t, r.in(id, count), "1")
	want.Equal(t, home.wait(), 0)
	want.Equal(t, other.createOnce("once"), made)

	// Its first server comes back, and names the new holder to a router that has never heard of it.
	back := w.member(fleet.HomeOf(id), "--listen "+home.address())
	servers[fleet.HomeOf(id)] = back
	fresh := w.router("", servers["a"], servers["b"])
	back.expect("GET /sandboxes/"+id, 421)
	want.Equal(t, fresh.in(id, count), "2")
	want.Equal(t, w.startsOf(id), 2)
}
