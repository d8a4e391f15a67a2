//go:build linux

// Package envd serves the E2B SDKs' calls about processes and files. It runs in
// the guest, so that what they start lives through a pause or a fork.
package envd

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
)

// A Guest finds users, starts processes and copies folders.
type Guest interface {
	User(name string) (User, error)
	Start(request agentproto.Request, output func(agentproto.Kind, []byte) error) (*Process, error)
	Pack(request agentproto.Request, tar io.Writer) error
	Unpack(request agentproto.Request, tar io.Reader) error
}

// ErrNoUser is what a Guest says of a name that it does not know.
var ErrNoUser = errors.New("there is no user")

// A User is who a call acts as.
type User struct {
	Home     string
	UID, GID int
	Groups   []uint32
	// HasSudo means that Postern gave it sudo with no password.
	HasSudo bool
}

// A Process has started. Wait returns after its last output.
type Process struct {
	PID    int
	Input  io.WriteCloser
	Resize func(agentproto.Size)
	Signal func(syscall.Signal)
	Wait   func() syscall.WaitStatus
}

// A Server is a listener to which the agent hands connections.
type Server struct {
	guest Guest
	conns chan net.Conn

	mu      sync.Mutex // guards the rest
	tasks   map[int]*task
	ended   history
	watches map[string]*folderWatch
}

// Start returns a server that runs for as long as the guest.
func Start(guest Guest) *Server {
	s := &Server{guest: guest, conns: make(chan net.Conn), tasks: map[int]*task{}, watches: map[string]*folderWatch{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.HandleFunc("GET /usage", new(meter).serve)
	mux.HandleFunc("GET /files", s.download)
	mux.HandleFunc("POST /files", s.upload)
	mux.HandleFunc("GET /folders", s.downloadFolder)
	mux.HandleFunc("POST /folders", s.uploadFolder)
	for method, handler := range map[string]http.HandlerFunc{
		"process.Process/Start": streaming(s.start), "process.Process/Connect": streaming(s.connect), "process.Process/StreamInput": s.streamInput,
		"process.Process/List": unary(s.list), "process.Process/SendInput": s.about((*task).write), "process.Process/CloseStdin": s.about((*task).closeInput),
		"process.Process/SendSignal": s.about((*task).signal), "process.Process/Update": s.about((*task).resize),
		"filesystem.Filesystem/Stat": s.onFiles(stat), "filesystem.Filesystem/MakeDir": s.onFiles(makeDir), "filesystem.Filesystem/Move": s.onFiles(move),
		"filesystem.Filesystem/ListDir": s.onFiles(listDir), "filesystem.Filesystem/Remove": s.onFiles(remove),
		"filesystem.Filesystem/WatchDir": streaming(s.streamWatch), "filesystem.Filesystem/CreateWatcher": unary(s.createWatch),
		"filesystem.Filesystem/GetWatcherEvents": unary(s.pollWatch), "filesystem.Filesystem/RemoveWatcher": unary(s.removeWatch),
	} {
		mux.HandleFunc("POST /"+method, handler)
	}
	go http.Serve(listener(s.conns), mux) //nolint:errcheck // Its listener never fails.
	return s
}

// Serve takes over conn.
func (s *Server) Serve(conn net.Conn) { s.conns <- conn }

type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) { return <-l, nil }
func (listener) Close() error                { return nil }
func (listener) Addr() net.Addr              { return &net.TCPAddr{} }

func unary[Request, Response any](call func(*http.Request, Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(io.LimitReader(r.Body, e2b.MaxMessage)).Decode(&request); err != nil {
			e2b.Reply(w, "", &e2b.Error{Code: e2b.InvalidArgument, Message: err.Error()})
			return
		}
		response, err := call(r, request)
		e2b.Reply(w, response, err)
	}
}

func streaming[Request any](call func(http.ResponseWriter, *http.Request, Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", e2b.StreamType)
		request, err := e2b.Receive[Request](r.Body)
		if err == nil {
			_, _ = io.Copy(io.Discard, r.Body) // Only then does net/http notice a caller that leaves.
			err = call(w, r, request)
		}
		e2b.End(w, err)
	}
}

// user is who r acts as.
func (s *Server) user(r *http.Request) (User, error) {
	found, err := s.guest.User(userName(r))
	if errors.Is(err, ErrNoUser) {
		return found, &e2b.Error{Code: e2b.Unauthenticated, Message: err.Error()}
	}
	return found, err
}

// userName is the one that the host has settled on.
func userName(r *http.Request) string { return r.Header.Get(agentproto.UserHeader) }
