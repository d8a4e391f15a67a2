//go:build linux

package envd

import (
	"net/http"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
)

// These two are Postern's own additions, which copy a folder as a tar.

func copyRequest(r *http.Request) agentproto.Request {
	query := r.URL.Query()
	return agentproto.Request{User: userName(r), Dir: r.Header.Get(agentproto.DirHeader), Copy: agentproto.Copy{Path: query.Get("path"), Name: query.Get("name")}}
}

func (s *Server) downloadFolder(w http.ResponseWriter, r *http.Request) {
	body := &watchedWriter{ResponseWriter: w}
	err := s.guest.Pack(copyRequest(r), body)
	if err != nil && body.started {
		panic(http.ErrAbortHandler) // Half a folder must not look whole.
	} else if err != nil {
		e2b.Reply(w, "", err)
	}
}

func (s *Server) uploadFolder(w http.ResponseWriter, r *http.Request) {
	e2b.Reply(w, struct{}{}, s.guest.Unpack(copyRequest(r), r.Body))
}

type watchedWriter struct {
	http.ResponseWriter
	started bool
}

func (w *watchedWriter) Write(p []byte) (int, error) {
	w.started = true
	return w.ResponseWriter.Write(p)
}
