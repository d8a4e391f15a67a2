//go:build linux

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"slices"
	"strings"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

// startEcho creates a sandbox through the E2B API, with a server at each port. It returns the header that opens them.
func (s *server) startEcho(order string, ports ...string) (id, token string) {
	s.t.Helper()
	created := s.expect("POST /sandboxes "+order, 201)
	id = field(created, "sandboxID")
	script := "cat >/tmp/echo.py <<'END'\n" + string(fixture.Must(os.ReadFile("testdata/echo_server.py"))) + "END\n"
	for _, port := range ports {
		script += "python3 /tmp/echo.py " + port + " &>/dev/null & until curl -s localhost:" + port + "; do sleep 0.1; done\n"
	}
	s.in(id, script)
	return id, "E2b-Traffic-Access-Token: " + field(created, "trafficAccessToken")
}

// send asks the server for an address such as NAME/PATH, with headers such as "A: b".
func (s *server) send(address string, headers ...string) *http.Response {
	s.t.Helper()
	host, path, _ := strings.Cut(address, "/")
	request := fixture.Must(http.NewRequest(http.MethodGet, s.URL+"/"+path, nil))
	request.Host = host
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	want.NoError(s.t, err)
	s.t.Cleanup(func() { response.Body.Close() })
	return response
}

// visit returns the whole answer to send.
func (s *server) visit(address string, headers ...string) string {
	s.t.Helper()
	return string(fixture.Must(httputil.DumpResponse(s.send(address, headers...), true))) //nolint:bodyclose // The test closes it at its end.
}

func TestAPortIsReachedByNameOrHeaderWithItsToken(t *testing.T) {
	w := hostWorld(t)
	s := w.serve("")
	id, token := s.startEcho("{}", "8000")
	_, othersToken := s.startEcho("{}")
	name, key := "8000-"+id+".localhost", "X-API-Key: "+apiKey
	access := "X-Access-Token: " + field(s.expect("GET /sandboxes/"+id, 200, `"domain":"localhost:`), "envdAccessToken")
	byHeader := []string{"E2b-Sandbox-Id: " + id, "E2b-Sandbox-Port: 8000"}

	for _, wrong := range []string{"A: b", othersToken, key} {
		want.Has(t, s.visit(name, wrong), "403 Forbidden")
		want.Has(t, s.visit("localhost", append(byHeader, wrong)...), "403 Forbidden")
	}
	want.Equal(t, len(w.records(audit.KindIngress)), 0)

	page := s.visit(strings.ToUpper(name)+".:80/sandboxes", token, access, key, "Authorization: Bearer "+apiKey, "X-Own: kept")
	want.Has(t, page, "guest saw /sandboxes", "X-Own: kept", "Set-Cookie: a=1\r\n")
	page += s.visit("localhost/sandboxes", append(byHeader, access)...)
	want.Has(t, page, "Content-Security-Policy: sandbox")
	want.Equal(t, strings.Count(page, "guest saw"), 2)
	for _, secret := range []string{token, access, key} {
		want.Lacks(t, page, strings.Fields(secret)[1])
	}
	want.Equal(t, fmt.Sprint(len(w.records(audit.KindIngress)), w.records(audit.KindIngress)[0].Port), "2 8000")

	want.Has(t, s.visit("8001-"+id+".localhost", token), "502 Bad Gateway", "port 8001 is not open")
	want.Has(t, s.visit("70000-"+id+".localhost", token), "400 Bad Request")
	agent := "49983-" + id + ".localhost"
	want.Has(t, s.visit(agent+"/health", access), "204 No Content")
	want.Has(t, s.visit(agent+"/health", token), "401 Unauthorized")
	want.Has(t, s.visit(agent+"/sandboxes", key), "501 Not Implemented")
	want.Has(t, s.visit("api.localhost/sandboxes", key), id)
}

func TestOnlyTheOperatorMakesPortsPublic(t *testing.T) {
	s := hostWorld(t).serve("--config " + fixture.File(t, "c.yaml", "profiles: {open: {public_ports: true}}"))
	s.expect(`POST /sandboxes {"network": {"allowPublicTraffic": true}}`, 403, "--public-ports")
	public, token := s.startEcho(`{"templateID": "open"}`, "8000", "49999")
	private, _ := s.startEcho(`{"templateID": "open", "network": {"allowPublicTraffic": false}}`)
	want.Has(t, s.visit("8000-"+public+".localhost"), "guest saw")
	want.Has(t, s.visit("8000-"+private+".localhost"), "403 Forbidden")
	want.Has(t, s.visit("49999-"+public+".localhost"), "403 Forbidden")
	want.Has(t, s.visit("49999-"+public+".localhost", token), "guest saw")
}

func TestACutNetworkEndsAWebSocketToAPort(t *testing.T) {
	w := hostWorld(t)
	w.http("a.example", fixture.OK)
	s := w.serve("--allow a.example --canary KEY --on-alert cut")
	id, token := s.startEcho("{}", "8000")
	name := "8000-" + id + ".localhost"
	socket := s.send(name, token, "Connection: Upgrade", "Upgrade: websocket").Body.(io.ReadWriter) //nolint:bodyclose // The test closes it at its end.
	lines := bufio.NewReader(socket)
	fixture.Must(io.WriteString(socket, "ping\n"))
	want.Equal(t, fixture.Must(lines.ReadString('\n')), "ping\n")

	s.in(id, "curl -s a.example/$KEY")
	_, err := lines.ReadByte()
	want.Equal(t, fmt.Sprint(err), "EOF")
	want.Has(t, s.visit(name, token), "network has ended")
}

func TestAConnectionToAPortEndsWhenItsCallerLeaves(t *testing.T) {
	w := hostWorld(t)
	s := w.serve("")
	id, token := s.startEcho("{}", "8000")
	for _, path := range []string{"/silent", "/endless"} {
		response := s.send("8000-"+id+".localhost"+path, token)
		want.Has(t, fixture.Must(bufio.NewReader(response.Body).ReadString('\n')), "guest saw")
		response.Body.Close()
	}
	fixture.Eventually(t, "both results", func() bool { return len(w.records(audit.KindResult)) == 2 })
	fixture.Eventually(t, "a failed write", func() bool { return s.in(id, "test -e ~/left && echo left") == "left" })
}

func TestRequestsToANameCannotOverfillTheLog(t *testing.T) {
	w := hostWorld(t)
	s := w.serve("--config " + w.write("c.yaml", "limits: {log_size: 16K}"))
	id, token := s.startEcho("{}", "8000")
	var answers string
	for range 60 {
		answers += s.visit("8000-"+id+".localhost", token)
	}
	want.Has(t, answers, "200 OK", "507 Insufficient Storage")
	want.Equal(t, len(w.records(audit.KindIngress)), strings.Count(answers, "200 OK"))
}

// tunnelTo stands in for DNS. It is a proxy that connects every name to address.
func tunnelTo(t *testing.T, address string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		upstream := fixture.Must(net.Dial("tcp", address))
		defer upstream.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(upstream, client) }()
		_, _ = io.Copy(client, upstream)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestTheSDKNeedsOnlyTheDomain(t *testing.T) {
	w := hostWorld(t)
	w.write("tls.pem", string(w.ca.LeafPEM("*.boxes.example")))
	s := w.serve("--tls-cert tls.pem --tls-key tls.pem --domain boxes.example")
	w.env = slices.DeleteFunc(w.env, func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return name == "E2B_API_URL" || name == "E2B_SANDBOX_URL" || strings.HasSuffix(name, "_PROXY")
	})
	w.env = append(w.env, "E2B_DOMAIN=boxes.example", "SSL_CERT_FILE="+w.write("ca.pem", string(w.ca.PEM())),
		"HTTPS_PROXY="+tunnelTo(t, strings.TrimPrefix(s.URL, "https://")))
	w.expect(w.withSDK("ports.py"), 0, "https://8000-ID.boxes.example/page\n403 served")
}
