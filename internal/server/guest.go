//go:build linux

package server

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"postern/internal/fleet"
	"postern/internal/guest/agentproto"
	"postern/internal/machine/space"
	"postern/internal/sandbox"
	"postern/internal/server/e2b"
)

const (
	envdPort = fleet.AgentPort

	watchMethods = "WatchDir CreateWatcher GetWatcherEvents RemoveWatcher"
)

var errNotRunning = problem{http.StatusBadGateway, "the sandbox was not found, or is paused"}

// asTrafficError keeps what a router acts on. The SDKs take 502 to mean that the sandbox is gone.
func asTrafficError(err error) error {
	switch {
	case errors.As(err, new(lost)):
		return problem{http.StatusBadGateway, err.Error()}
	case errors.As(err, new(misdirected)), errors.As(err, new(elsewhere)), space.IsFull(err):
		return err
	default:
		return errNotRunning
	}
}

// guestRoutes go to the agent in the sandbox that a header names.
func (s *Server) guestRoutes() map[string]http.HandlerFunc {
	routes := map[string]http.HandlerFunc{"GET /health": s.toGuest, "GET /files": s.toGuest, "POST /files": s.toGuest, "GET /folders": s.toGuest, "POST /folders": s.toGuest}
	for service, methods := range map[string]string{
		"process.Process":       "Start Connect StreamInput List SendInput CloseStdin SendSignal Update",
		"filesystem.Filesystem": "Stat MakeDir Move ListDir Remove " + watchMethods,
	} {
		for method := range strings.FieldsSeq(methods) {
			routes["POST /"+service+"/"+method] = s.toGuest
		}
		routes["POST /"+service+"/"] = func(w http.ResponseWriter, r *http.Request) {
			refuseCall(w, r, &e2b.Error{Code: e2b.Unimplemented, Message: unsupported(r.URL.Path[1:]).Error()})
		}
	}
	return routes
}

func refuseCall(w http.ResponseWriter, r *http.Request, err error) {
	if r.Header.Get("Content-Type") != e2b.StreamType {
		e2b.Reply(w, "", err)
		return
	}
	w.Header().Set("Content-Type", e2b.StreamType)
	e2b.End(w, err)
}

// authenticate returns the sandbox whose access token r has, or is signed with.
func (s *Server) authenticate(r *http.Request) (*box, error) {
	if isSigned(r) {
		// The signature covers the user in the URL, and no other way to name one.
		r.Header.Del("Authorization")
		return s.findSigner(r)
	}
	b, err := s.lookUpForTraffic(r.Context(), r.Header.Get(sandboxHeader))
	if err != nil {
		return nil, err
	}
	if subtle.ConstantTimeCompare([]byte(r.Header.Get(accessTokenHeader)), []byte(b.record.Load().Token)) != 1 {
		return nil, problem{http.StatusUnauthorized, "send the sandbox's access token in X-Access-Token"}
	}
	return b, nil
}

func (s *Server) admit(r *http.Request) (*box, *live, error) {
	b, err := s.authenticate(r)
	if err != nil {
		return nil, nil, err
	}
	return s.reach(r.Context(), b)
}

// needsNewAgent is true of a call that the first release's agent would not know, or would carry out in part.
func needsNewAgent(r *http.Request) bool {
	for name := range r.Header {
		if strings.HasPrefix(name, e2b.MetadataHeader) {
			return true
		}
	}
	return slices.Contains(strings.Fields(watchMethods), path.Base(r.URL.Path))
}

func (s *Server) toGuest(w http.ResponseWriter, r *http.Request) {
	b, l, err := s.admit(r)
	if err != nil {
		fail(w, err)
		return
	}
	if needsNewAgent(r) && b.envdVersion() == firstEnvdVersion {
		refuseCall(w, r, &e2b.Error{Code: e2b.Unimplemented, Message: unsupported("watching, or file metadata, in a sandbox that an earlier release started").Error()})
		return
	}
	if err := l.guestCalls.take(tooManyGuestCalls); err != nil {
		fail(w, err)
		return
	}
	defer l.guestCalls.release()
	if r.URL.Path != "/process.Process/Start" {
		if err := l.awaitRoom(r.Context()); err != nil {
			refuseCall(w, r, err)
			return
		}
		relayToAgent(w, r, l, func() {})
		return
	}
	env := b.record.Load().Env
	sent, err := l.reserveCommand(r, env)
	if err != nil {
		refuseCall(w, r, err)
		return
	}
	defer sent()
	if err := completeStart(r, l, env); err != nil {
		refuseCall(w, r, err)
		return
	}
	relayToAgent(w, r, l, sent)
}

// reserveCommand waits until the sandbox has room for the command in r, and holds it until sent is called.
func (l *live) reserveCommand(r *http.Request, env map[string]string) (sent func(), err error) {
	var head e2b.Head
	if _, err := io.ReadFull(r.Body, head[:]); err != nil {
		return nil, notAMessage(err)
	}
	if head.Size() > maxCommand {
		return nil, &e2b.Error{Code: e2b.InvalidArgument, Message: "the command is larger than 4 MiB: write it to a file, and run that"}
	}
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(head[:]), r.Body))
	// A sandbox that an earlier release stored may have more variables.
	size := min(head.Size()+int64(envBytes(env)), maxUnsent)
	if err := l.unsent.Acquire(r.Context(), size); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() { l.unsent.Release(size) }), nil
}

func notAMessage(cause error) error {
	return &e2b.Error{Code: e2b.InvalidArgument, Message: "send one Connect message in JSON: " + cause.Error()}
}

// relayToAgent streams both bodies, and calls answered when the agent's answer begins.
func relayToAgent(w http.ResponseWriter, r *http.Request, l *live, answered func()) {
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { addressAgent(r, l) }, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: func(response *http.Response) error {
			answered()
			return sanitizeResponse(response)
		},
		Transport: l.Guest.Machine().AgentTransport(),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			fail(w, problem{http.StatusBadGateway, "the sandbox does not answer: " + err.Error()})
		},
	}).ServeHTTP(noInterim{w}, r)
}

// completeStart records a command, and gives it the sandbox's variables and folder.
func completeStart(r *http.Request, l *live, env map[string]string) error {
	start, err := e2b.Receive[e2b.Start](r.Body)
	if err != nil {
		return notAMessage(err)
	}
	_, _ = io.Copy(io.Discard, io.LimitReader(r.Body, 1)) // Only then does net/http notice a caller that leaves.
	start.Env, start.Process.Cwd = l.Guest.Defaults().Env, cmp.Or(start.Process.Cwd, l.Guest.Defaults().Dir)
	given := map[string]string{}
	maps.Copy(given, env)
	maps.Copy(given, start.Process.Envs)
	for _, name := range slices.Sorted(maps.Keys(given)) {
		start.Env = append(start.Env, name+"="+given[name])
	}
	args := append([]string{start.Process.Cmd}, start.Process.Args...)
	if name := l.Guest.SecretIn(strings.Join(slices.Concat(args, start.Env), "\n")); name != "" {
		return &e2b.Error{Code: e2b.InvalidArgument, Message: fmt.Sprintf("the command or a variable holds the secret of credential %s, which must stay outside the guest", name)}
	}
	if err := l.awaitRoom(r.Context()); err != nil {
		return err
	}
	err = l.RecordCommand(args, start.Env)
	if errors.Is(err, sandbox.ErrLogFull) || space.IsFull(err) {
		return &e2b.Error{Code: e2b.Exhausted, Message: err.Error()}
	}
	var body bytes.Buffer
	err = errors.Join(err, e2b.Send(&body, start))
	// Buffers let go of what has been read, so a command that runs for long does not hold its message.
	r.Body = io.NopCloser(&net.Buffers{body.Bytes()})
	r.ContentLength, r.TransferEncoding = int64(body.Len()), nil
	return err
}

var agentHeaders = []string{"Content-Type", "Content-Encoding", "Connect-Timeout-Ms"}

// addressAgent passes on no header or parameter that could hold a caller's key, token or signature.
func addressAgent(r *httputil.ProxyRequest, l *live) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host, r.Out.Header = "http", "agent", "agent", http.Header{}
	r.Out.Body = fleet.KeepEOF(r.Out.Body)
	for name := range r.In.Header {
		if slices.Contains(agentHeaders, name) || strings.HasPrefix(name, e2b.MetadataHeader) {
			r.Out.Header.Set(name, r.In.Header.Get(name))
		}
	}
	query := r.In.URL.Query()
	r.Out.URL.RawQuery = url.Values{"path": query["path"], "name": query["name"]}.Encode()
	user, _, _ := r.In.BasicAuth()
	r.Out.Header.Set(agentproto.UserHeader, cmp.Or(query.Get("username"), user, l.Guest.Defaults().User))
	r.Out.Header.Set(agentproto.DirHeader, l.Guest.Defaults().Dir)
}

// sanitizeResponse keeps a guest from redirecting a caller, or serving it a page.
func sanitizeResponse(response *http.Response) error {
	if class := response.StatusCode / 100; class != 2 && class != 4 && class != 5 {
		return fmt.Errorf("its agent sent the status %d", response.StatusCode)
	}
	kind := response.Header.Get("Content-Type")
	if kind != e2b.StreamType && kind != "application/json" {
		kind = "application/octet-stream"
	}
	response.Header, response.Trailer = http.Header{"Content-Type": {kind}, "X-Content-Type-Options": {"nosniff"}}, nil
	return nil
}

// noInterim drops the interim responses that ReverseProxy would pass on unchecked.
type noInterim struct{ http.ResponseWriter }

func (w noInterim) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w noInterim) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}
