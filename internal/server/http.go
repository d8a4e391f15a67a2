//go:build linux

package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"postern/gateway"
	"postern/internal/fleet"
	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/machine/space"
	"postern/internal/sandbox"
	"postern/internal/server/template"
	"postern/internal/stored"
)

// A problem is an error with its status.
type problem struct {
	status  int
	message string
}

func (p problem) Error() string { return p.message }

// The SDKs look for these very words.
var errGone = problem{http.StatusNotFound, "the sandbox was not found"}

var errDraining = elsewhere{problem{http.StatusServiceUnavailable, "this server is shutting down"}}

// An elsewhere is a refusal after which nothing has been done, and another server may do better.
type elsewhere struct{ error }

func (e elsewhere) Unwrap() error { return e.error }

// A misdirected names the server that holds the sandbox.
type misdirected string

func (m misdirected) Error() string {
	return fmt.Sprintf("the sandbox is on the server %s: call that one, or a router", string(m))
}

func unsupported(what string) error {
	return problem{http.StatusNotImplemented, what + " is not supported by Postern"}
}

type fault struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func asFault(err error) *fault {
	f := &fault{http.StatusInternalServerError, err.Error()}
	if refusal, ok := errors.AsType[template.Error](err); ok {
		f.Code = templateStatuses[refusal.Kind]
	}
	switch p, ok := errors.AsType[problem](err); {
	case ok:
		f.Code = p.status
	case errors.As(err, new(misdirected)):
		f.Code = http.StatusMisdirectedRequest
	case errors.As(err, new(lost)):
		f.Code = http.StatusNotFound
	case errors.Is(err, machine.ErrOtherMachine), errors.Is(err, stored.ErrDamaged), errors.Is(err, image.ErrChanged):
		f.Code = http.StatusConflict
	case errors.As(err, new(sandbox.Refused)):
		f.Code = http.StatusBadRequest
	case errors.Is(err, machine.ErrNoSnapshots):
		f.Code = http.StatusNotImplemented
	case errors.Is(err, sandbox.ErrLogFull), space.IsFull(err):
		f.Code = http.StatusInsufficientStorage
	case errors.Is(err, sandbox.ErrTooManySessions):
		f.Code = http.StatusTooManyRequests
	case errors.Is(err, sandbox.ErrHeld):
		f.Code = http.StatusLocked
	case errors.Is(err, gateway.ErrNoSuchRequest):
		f.Code = http.StatusNotFound
	}
	return f
}

func reply[T any](w http.ResponseWriter, status int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The caller may be gone.
}

func fail(w http.ResponseWriter, err error) {
	if holder, ok := errors.AsType[misdirected](err); ok {
		w.Header().Set(fleet.OwnerHeader, string(holder))
	}
	if errors.As(err, new(elsewhere)) {
		w.Header().Set(fleet.ElsewhereHeader, "1")
	}
	if errors.Is(err, errGone) || errors.Is(err, errNotRunning) {
		w.Header().Set(fleet.MissingHeader, "1")
	}
	reply(w, asFault(err).Code, asFault(err))
}

// A call is a request with a good key.
type call struct {
	*http.Request
	w   http.ResponseWriter
	who *caller
	// box is the caller's own, if the route names one.
	box *box
	// domain is what the names of ports end in, for this caller.
	domain string
}

type none = struct{}

// keyed checks the key, and that a sandbox in the route is that key's.
func (s *Server) keyed(handle func(call) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := call{Request: r, w: w, who: s.keys.find(r), domain: s.domainFor(r)}
		if c.who == nil {
			fail(w, problem{http.StatusUnauthorized, "send this server's API key in X-API-Key"})
			return
		}
		var err error
		if id := r.PathValue("id"); id != "" {
			c.box, err = s.boxFor(c, id)
		}
		if err == nil {
			err = handle(c)
		}
		if err != nil {
			fail(w, err)
		}
	}
}

// boxFor resumes a sandbox that a drain moved, since its caller never paused it. Looking at it or deleting it needs no guest.
func (s *Server) boxFor(c call, id string) (*box, error) {
	b, err := s.lookUp(c.Context(), id, c.who)
	if err != nil || c.Method == http.MethodDelete || c.Method == http.MethodGet && c.URL.Path == "/sandboxes/"+id {
		return b, err
	}
	if b.record.Load().Moved != 0 {
		return s.resumeByItself(c.Context(), b)
	}
	return b, nil
}

func (s *Server) find(id string) *box {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.boxes[id]
}

// route reads a JSON body, in which a field that we do not know is something that we do not do.
func route[In, Out any](s *Server, status int, handle func(call, In) (Out, error)) http.HandlerFunc {
	return s.keyed(func(c call) error {
		var in In
		body, release, err := c.readBody()
		if err != nil {
			return err
		}
		defer release()
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
				return unsupported("the field " + field)
			}
			return problem{http.StatusBadRequest, err.Error()}
		}
		out, err := handle(c, in)
		if err == nil && status == http.StatusNoContent {
			c.w.WriteHeader(status)
		} else if err == nil {
			reply(c.w, status, out)
		}
		return err
	})
}

// locked runs change with the box's state held still.
func (b *box) locked(change func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.gone.Load() {
		return errGone
	}
	return change()
}

func (b *box) running() (*live, error) {
	l := b.live.Load()
	if b.gone.Load() {
		return nil, errGone
	}
	if l != nil && !b.suspended.Load() {
		return l, nil
	}
	if b.record.Load().Moved != 0 {
		return nil, errDraining
	}
	return nil, problem{http.StatusConflict, "the sandbox is paused: connect to it first"}
}

// Handler serves every route.
func (s *Server) Handler() http.Handler {
	return s.routeByName(newMux(s.routes()...), newMux(s.guestRoutes()))
}

func (s *Server) routes() []map[string]http.HandlerFunc {
	return []map[string]http.HandlerFunc{s.e2bRoutes(), s.inStepWithFleet(s.templateRoutes()), s.guestRoutes(), s.ownRoutes(), s.operationRoutes()}
}

func newMux(groups ...map[string]http.HandlerFunc) *http.ServeMux {
	mux := http.NewServeMux()
	for _, routes := range groups {
		for pattern, handler := range routes {
			mux.HandleFunc(pattern, handler)
		}
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fail(w, unsupported(r.Method+" "+r.URL.Path)) })
	return mux
}
