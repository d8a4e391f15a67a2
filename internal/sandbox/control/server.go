// Package control lets an operator reach the sandboxes that run on this host.
// Each listens on a Unix socket in the user's state folder, where no guest can.
package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"postern/gateway"
	"postern/internal/dirs"
)

// Grants are a sandbox's requests for access. [*gateway.Gateway] has them.
type Grants interface {
	Requests() []gateway.AccessRequest
	Approve(id string, grant gateway.Grant) error
	DenyFor(id, who, reason string) error
}

const (
	maxMessage = 1 << 20
	// maxListing has room for all that a sandbox can hold or remember, with every byte escaped.
	maxListing = 64 << 20
)

// A folder holds the sockets. Its path may be too long for a socket's address,
// so it is reached through its descriptor.
type folder struct{ *os.File }

func openFolder() (folder, error) {
	state, err := dirs.State()
	if err != nil {
		return folder{}, err
	}
	path := filepath.Join(state, "running")
	if err := os.MkdirAll(path, 0o700); err != nil {
		return folder{}, err
	}
	dir, err := os.Open(path)
	return folder{dir}, err
}

func (f folder) socket(sandbox string) string {
	if runtime.GOOS != "linux" {
		return filepath.Join(f.Name(), sandbox)
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), sandbox)
}

// Serve answers for one sandbox until stop is called. task is nil unless it is that of `postern run`.
func Serve(id string, grants Grants, setPaused func(bool) error, task Task) (stop func(), err error) {
	dir, err := openFolder()
	if err != nil {
		return nil, err
	}
	// Under its own name only once it listens, since clients remove dead sockets.
	listener, err := net.Listen("unix", dir.socket("."+id))
	if err == nil {
		err = os.Rename(dir.socket("."+id), dir.socket(id))
		if err != nil {
			listener.Close()
		}
	}
	if err != nil {
		dir.Close()
		return nil, fmt.Errorf("open the sandbox's control socket in %s: %w", dir.Name(), err)
	}
	server := &http.Server{Handler: routes(grants, setPaused, task), ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // It fails only when it is closed.
	return func() {
		server.Close()
		listener.Close()
		os.Remove(dir.socket(id))
		dir.Close()
	}, nil
}

func routes(grants Grants, setPaused func(bool) error, task Task) http.Handler {
	mux := http.NewServeMux()
	if task != nil {
		addTaskRoutes(mux, task)
	}
	mux.HandleFunc("GET /requests", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(grants.Requests()) // The client may be gone.
	})
	post := func(path string, act func(id string, grant gateway.Grant) error) {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			var grant gateway.Grant
			err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessage)).Decode(&grant)
			if err == nil {
				err = act(r.PathValue("id"), grant)
			}
			if errors.Is(err, gateway.ErrNoSuchRequest) {
				http.NotFound(w, r)
			} else if err != nil {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		})
	}
	post("/requests/{id}/approve", grants.Approve)
	post("/requests/{id}/approve-narrowly", grants.Approve)
	post("/requests/{id}/deny", func(id string, grant gateway.Grant) error { return grants.DenyFor(id, grant.Who, grant.Reason) })
	post("/pause", func(string, gateway.Grant) error { return setPaused(true) })
	post("/resume", func(string, gateway.Grant) error { return setPaused(false) })
	return mux
}
