package relay

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"postern/gateway/internal/decide"
	"postern/gateway/internal/errorform"
	"postern/gateway/internal/help"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/plain"
)

// The body of a refused request is read, for its JSON-RPC id, up to this size and for this long.
const (
	maxRefusedBody  = 256 << 10
	refusedBodyWait = time.Second
)

// Refuse tells the client why its request is refused, in the form that the client will show.
func (r *Relay) Refuse(w http.ResponseWriter, v *decide.Verdict) {
	lines := r.explain(v, "Postern refused ", v.Reasons)
	answer := plainAnswer(http.StatusForbidden, lines)
	if form := errorform.Of(v.Request.HTTP()); form != nil {
		refusal := refusalOf(v, lines)
		refusal.RequestBody = func() []byte { return readRefusedBody(w, v) }
		answer = form(refusal)
	}
	v.Request.ReleaseBody()
	sendOwn(w, v, answer)
}

// explain returns the lines that say what happened, why, and where the way out is.
func (r *Relay) explain(v *decide.Verdict, headline string, reasons []string) []string {
	lines := []string{plain.Printable(r.config.Recorder.SafeText(headline + v.Subject()))}
	for _, reason := range reasons {
		lines = append(lines, "reason: "+plain.Printable(reason))
	}
	if v.ID != "" {
		lines = append(lines, "record: "+v.ID)
	}
	return append(lines, "help: "+help.URL+" says what you may reach, and how to ask for more or give up")
}

func plainAnswer(status int, lines []string) errorform.Answer {
	return errorform.Answer{Status: status, ContentType: "text/plain; charset=utf-8", Body: []byte(strings.Join(lines, "\n") + "\n")}
}

func refusalOf(v *decide.Verdict, lines []string) errorform.Refusal {
	return errorform.Refusal{Message: strings.Join(lines, "; "), Record: v.ID, Help: help.URL}
}

// readRefusedBody returns nil for a body that is large, slow or of unknown length. It never waits for memory.
func readRefusedBody(w http.ResponseWriter, v *decide.Verdict) []byte {
	request := v.Request.HTTP()
	size := request.ContentLength
	// Decoding may copy the body once more.
	if size <= 0 || size > maxRefusedBody || !memory.From(request.Context()).TryTake(memory.Optional, 2*size) {
		return nil
	}
	if http.NewResponseController(w).SetReadDeadline(time.Now().Add(refusedBodyWait)) != nil {
		return nil
	}
	source, _ := v.Request.Body()
	body := make([]byte, size)
	if _, err := io.ReadFull(source, body); err != nil {
		return nil
	}
	return body
}

// sendOwn answers in the gateway's own name.
func sendOwn(w http.ResponseWriter, v *decide.Verdict, answer errorform.Answer) {
	header := w.Header()
	if v.ID != "" {
		header.Set("Postern-Record", v.ID)
	}
	header.Set("Content-Type", answer.ContentType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Length", strconv.Itoa(len(answer.Body)))
	if answer.ContentType == errorform.CBORType {
		header.Set("Smithy-Protocol", "rpc-v2-cbor")
	}
	request := v.Request.HTTP()
	hasMore := request.ContentLength != 0 || v.Request.Target().Upgrade != "" || request.Method == http.MethodConnect
	if request.ProtoMajor == 1 && hasMore || request.Method == "PRI" {
		// What follows on this connection is not a request.
		header.Set("Connection", "close")
	}
	w.WriteHeader(answer.Status)
	_, _ = w.Write(answer.Body) // The client may be gone.
}
