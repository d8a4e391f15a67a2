package relay

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"postern/gateway/internal/decide"
	"postern/gateway/internal/help"
	"postern/gateway/internal/plain"
)

// Refuse tells the client why its request is refused.
func (r *Relay) Refuse(w http.ResponseWriter, v *decide.Verdict) {
	v.Request.ReleaseBody()
	r.sendOwn(w, v, http.StatusForbidden, "Postern refused ", v.Reasons)
}

// sendOwn answers in the gateway's own name, in plain text.
func (r *Relay) sendOwn(w http.ResponseWriter, v *decide.Verdict, status int, headline string, reasons []string) {
	var body strings.Builder
	fmt.Fprintln(&body, plain.Printable(r.config.Recorder.SafeText(headline+v.Subject())))
	for _, reason := range reasons {
		fmt.Fprintln(&body, "reason:", plain.Printable(reason))
	}
	header := w.Header()
	if v.ID != "" {
		fmt.Fprintln(&body, "record:", v.ID)
		header.Set("Postern-Record", v.ID)
	}
	fmt.Fprintln(&body, "help:", help.URL, "says what you may reach, and how to ask for more or give up")
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Length", strconv.Itoa(body.Len()))
	request := v.Request.HTTP()
	hasMore := request.ContentLength != 0 || v.Request.Target().Upgrade != "" || request.Method == http.MethodConnect
	if request.ProtoMajor == 1 && hasMore || request.Method == "PRI" {
		// What follows on this connection is not a request.
		header.Set("Connection", "close")
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body.String()) // The client may be gone.
}
