//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"postern/internal/server/client"
	"postern/internal/server/e2b"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	apiKey = "e2b_0123456789abcdef0123456789abcdef01234567"
	own    = "/postern/v1/sandboxes"
)

// A server is `postern serve`, and a client that holds each call to its own routes against the OpenAPI file.
type server struct {
	*process
	client.Client
	openAPI   *openapi3.T
	described routers.Router
	// succeeded has each described operation that has.
	succeeded *sync.Map
}

// serve also points the world's commands at the server.
func (w *world) serve(flags string) *server {
	w.t.Helper()
	w.env = append(w.env, "POSTERN_API_KEY="+apiKey)
	s := &server{process: w.start(slices.Concat([]string{"serve", "--listen", "127.0.0.1:0"}, w.machine, w.network, strings.Fields(flags))...), succeeded: &sync.Map{}}
	s.awaitStderr("listens at")
	s.Client = client.Client{URL: regexp.MustCompile(`listens at (\S+)`).FindStringSubmatch(s.stderr.String())[1], Key: apiKey, HTTP: &http.Client{Transport: s}}
	s.openAPI = fixture.Must(openapi3.NewLoader().LoadFromData([]byte(w.sh("curl -sk " + s.URL + "/postern/v1/openapi.yaml").stdout)))
	s.described = fixture.Must(legacy.NewRouter(s.openAPI))
	w.env = append(w.env, "POSTERN_URL="+s.URL, "E2B_API_URL="+s.URL, "E2B_SANDBOX_URL="+s.URL, "E2B_API_KEY="+apiKey)
	return s
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(r)
	if err != nil || !strings.HasPrefix(r.URL.Path, "/postern/v1/") {
		return response, err
	}
	route, parameters, err := s.described.FindRoute(r)
	if err != nil {
		return nil, err
	}
	body := fixture.Must(io.ReadAll(response.Body))
	response.Body = io.NopCloser(bytes.NewReader(body))
	sent := &openapi3filter.RequestValidationInput{Request: r.Clone(r.Context()), PathParams: parameters, Route: route, Options: &openapi3filter.Options{
		AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true,
	}}
	if response.StatusCode/100 == 2 {
		s.succeeded.Store(route.Operation, true)
		sent.Request.Body = fixture.Must(r.GetBody())
		if route.Operation.RequestBody != nil {
			err = openapi3filter.ValidateRequest(r.Context(), sent)
		}
	}
	got := &openapi3filter.ResponseValidationInput{RequestValidationInput: sent, Status: response.StatusCode, Header: response.Header, Options: sent.Options}
	return response, errors.Join(err, openapi3filter.ValidateResponse(r.Context(), got.SetBodyBytes(body)))
}

// as returns the server as the holder of another key sees it.
func (s *server) as(key string) *server {
	other := *s
	other.Key = key
	return &other
}

// ask takes a line such as `PUT /path {"json": 1}`, and returns the status and the body.
func (s *server) ask(line string) string {
	s.t.Helper()
	parts := append(strings.SplitN(line, " ", 3), "{}")
	request := fixture.Must(http.NewRequest(parts[0], s.URL+parts[1], strings.NewReader(parts[2])))
	request.Header = http.Header{"X-Api-Key": {s.Key}, "Content-Type": {"application/json"}}
	response, err := s.HTTP.Do(request)
	want.NoError(s.t, err)
	defer response.Body.Close()
	return "status " + strconv.Itoa(response.StatusCode) + " " + string(fixture.Must(io.ReadAll(response.Body)))
}

// expect asks, and checks the status and that the body holds each of parts.
func (s *server) expect(line string, status int, parts ...string) string {
	s.t.Helper()
	answer := s.ask(line)
	want.Has(s.t, answer, append(parts, "status "+strconv.Itoa(status))...)
	return answer
}

func field(answer, name string) string {
	return append(regexp.MustCompile(`"`+name+`":"([^"]*)"`).FindStringSubmatch(answer), "", "")[1]
}

// create returns the new sandbox's id.
func (s *server) create(order string) string {
	s.t.Helper()
	id := field(s.expect("POST "+own+" "+order, 201), "sandboxID")
	if id == "" {
		s.t.Fatal(&s.stderr)
	}
	return id
}

// in returns all that a script prints in a sandbox.
func (s *server) in(id, script string) string {
	s.t.Helper()
	found, err := client.Call[client.Sandbox](s.t.Context(), s.Client, http.MethodGet, "/sandboxes/"+id, client.None{})
	want.NoError(s.t, err)
	var output strings.Builder
	start := e2b.Start{Process: e2b.Config{Cmd: "bash", Args: []string{"-c", `code() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }; ` + script}}}
	// A command whose guest stands still would otherwise hold up every test.
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Minute)
	defer cancel()
	_, err = client.Guest{Client: s.Client, Sandbox: found}.Run(ctx, start, &output, &output, nil)
	want.NoError(s.t, err)
	return strings.TrimSpace(output.String())
}

func (s *server) metric(name string) float64 {
	return fixture.Must(strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (\S+)`).FindStringSubmatch(s.ask("GET /metrics"))[1], 64))
}

func (s *server) stop() {
	s.t.Helper()
	want.NoError(s.t, s.Process.Signal(syscall.SIGTERM))
	want.Equal(s.t, s.wait(), 0)
}
