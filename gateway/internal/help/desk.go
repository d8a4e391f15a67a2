// Package help answers the guest's calls to the gateway itself: what it may
// reach, asking for more, and giving up.
package help

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/decide"
	"postern/gateway/internal/parse"
	"postern/gateway/internal/plain"
	"postern/gateway/internal/record"
)

// Where the gateway itself answers the guest.
const (
	Host = "postern.internal"
	URL  = "http://" + Host + "/"
)

const maxBody = 16 << 10

// A Desk answers for one sandbox. Nothing here can approve anything.
type Desk struct {
	Judge    *decide.Judge
	Recorder *record.Recorder
	Grants   *Grants
	// GiveUp is nil if Postern does not run the task.
	GiveUp func(reason string)
}

// An answer is sent as text or as JSON, whichever the client asks for.
type answer struct {
	status int
	text   string
	// document is nil if text says it all.
	document []byte
	// gaveUp is the reason, if this call ends the task.
	gaveUp string
}

// Serve records a call and answers it. If it returns a verdict, the caller sends that refusal.
func (d *Desk) Serve(w http.ResponseWriter, request *parse.Request) *decide.Verdict {
	started, r := time.Now(), request.HTTP()
	route := request.Target().Method + " " + strings.TrimRight(r.URL.Path, "/")
	write := d.Recorder.Decision
	switch {
	case route == "GET ":
		write = d.Recorder.BeforeGivingUp
	case route == "POST /give-up" && d.GiveUp != nil:
		write = d.Recorder.GiveUp
	}
	verdict := write(decide.AllowOwn(request, "Postern answers this itself"))
	if !verdict.Allows() {
		return &verdict
	}
	a := d.answer(route, r.Body)
	a.send(w, r)
	if verdict.ID != "" {
		d.Recorder.Write(&audit.Record{Kind: audit.KindResult, ID: verdict.ID, Status: a.status, DurationMS: record.Milliseconds(time.Since(started))})
	}
	if a.gaveUp != "" {
		d.GiveUp(a.gaveUp)
	}
	return nil
}

func (a answer) send(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	if strings.Contains(r.Header.Get("Accept"), "application/json") || r.URL.Query().Get("format") == "json" {
		if a.document == nil {
			a.document = encode(map[string]string{"message": a.text})
		}
		header.Set("Content-Type", "application/json")
		a.text = string(a.document)
	}
	header.Set("Content-Length", strconv.Itoa(len(a.text)+1))
	w.WriteHeader(a.status)
	fmt.Fprintln(w, a.text)
	_ = http.NewResponseController(w).Flush() // The client may be gone.
}

func encode[T any](document T) []byte {
	encoded, _ := json.Marshal(document) // These are all plain structs and strings.
	return encoded
}

func (d *Desk) answer(route string, source io.Reader) answer {
	body, err := io.ReadAll(io.LimitReader(source, maxBody))
	if err != nil {
		return answer{status: http.StatusBadRequest, text: "The body was cut short."}
	}
	switch route {
	case "GET ", "HEAD ":
		o := d.overview()
		return answer{status: http.StatusOK, text: o.String(), document: encode(o)}
	case "POST /give-up":
		if d.GiveUp == nil {
			return answer{status: http.StatusNotImplemented, text: "Postern does not run this task, so it cannot end it. Stop, and say why."}
		}
		// Giving up must never fail for want of a reason.
		reason := cmp.Or(readFields(body).Reason, strings.TrimSpace(string(body)), "no reason was given")
		return answer{status: http.StatusOK, text: "Recorded. The task ends now.", gaveUp: d.Recorder.SafeText(reason)}
	case "POST /request-access":
		request, err := d.fileRequest(readFields(body))
		if err != nil {
			return answer{status: http.StatusBadRequest, text: plain.Printable(err.Error())}
		}
		text := fmt.Sprintf("Request %s is pending. %s shows the answer.", request.ID, URL)
		return answer{status: http.StatusAccepted, text: text, document: encode(request)}
	}
	return answer{status: http.StatusNotFound, text: "There are only GET /, POST /give-up and POST /request-access."}
}

type callFields struct {
	Host   string `json:"host"`
	Reason string `json:"reason"`
}

// readFields takes JSON or a form, whatever the Content-Type says.
func readFields(body []byte) (fields callFields) {
	if json.Unmarshal(body, &fields) != nil {
		form, _ := url.ParseQuery(strings.ReplaceAll(string(body), ";", "%3B"))
		fields = callFields{form.Get("host"), form.Get("reason")}
	}
	return callFields{strings.TrimSpace(fields.Host), strings.TrimSpace(fields.Reason)}
}

func (d *Desk) fileRequest(fields callFields) (AccessRequest, error) {
	if fields.Host == "" || fields.Reason == "" {
		return AccessRequest{}, errors.New(`send a host and a reason, as in {"host": "example.com", "reason": "the task needs its docs"}`)
	}
	if address, err := url.Parse(fields.Host); err == nil && address.Host != "" {
		fields.Host = address.Scheme + "://" + address.Host
	}
	pattern, err := hostname.ParsePattern(fields.Host)
	if err != nil || pattern.Subdomains {
		return AccessRequest{}, errors.New("ask for one host, as HOST or HOST:PORT, with no wildcard")
	}
	return d.Grants.ask(pattern.Host, cmp.Or(pattern.Port, 443), d.Recorder.SafeText(fields.Reason))
}
