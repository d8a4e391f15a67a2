package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"postern/audit"
	"postern/dns/hostname"
)

// HelpHost is the name at which the gateway itself answers the guest.
const HelpHost = "postern.internal"

const (
	helpURL = "http://" + HelpHost + "/"

	maxHelpBody = 16 << 10
	maxListed   = 200
)

// An overview tells an agent what it may do.
type overview struct {
	Phase      string          `json:"phase"`
	Hosts      []string        `json:"hosts"`
	Tunnels    []string        `json:"tunnels"`
	Registries []string        `json:"registries"`
	Rules      []string        `json:"rules"`
	Requests   []AccessRequest `json:"requests"`
	Cut        bool            `json:"cut"`
	GiveUp     string          `json:"give_up"`
	Ask        string          `json:"request_access"`
}

// serveHelp answers a request for HelpHost. Nothing here can approve anything.
func (x *exchange) serveHelp(w http.ResponseWriter) {
	x.allow, x.by, x.reasons = true, audit.ByGuard, []string{"Postern answers this itself"}
	if !x.commit() {
		x.sendRefusal(w)
		return
	}
	status, text, document := x.help()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if strings.Contains(x.request.Header.Get("Accept"), "application/json") || x.request.URL.Query().Get("format") == "json" {
		if document == nil {
			document = encode(map[string]string{"message": text})
		}
		w.Header().Set("Content-Type", "application/json")
		text = string(document)
	}
	w.Header().Set("Content-Length", fmt.Sprint(len(text)+1))
	w.WriteHeader(status)
	fmt.Fprintln(w, text)
	_ = http.NewResponseController(w).Flush()
	x.finish(&audit.Record{Status: status}, nil)
	if x.gaveUp != "" {
		x.gateway.config.GiveUp(x.gaveUp)
	}
}

func encode[T any](document T) []byte {
	encoded, _ := json.Marshal(document) // These are all plain structs and strings.
	return encoded
}

func (x *exchange) help() (status int, text string, document []byte) {
	g, r := x.gateway, x.request
	body, err := io.ReadAll(io.LimitReader(r.Body, maxHelpBody))
	if err != nil {
		return http.StatusBadRequest, "The body was cut short.", nil
	}
	switch route := x.readings[0].Method + " " + strings.TrimRight(r.URL.Path, "/"); route {
	case "GET ", "HEAD ":
		o := g.overview()
		return http.StatusOK, o.String(), encode(o)
	case "POST /give-up":
		if g.config.GiveUp == nil {
			return http.StatusNotImplemented, "Postern does not run this task, so it cannot end it. Stop, and say why.", nil
		}
		// Giving up must never fail for want of a reason.
		x.gaveUp = g.safeText(cmp.Or(readFields(body).Reason, strings.TrimSpace(string(body)), "no reason was given"))
		return http.StatusOK, "Recorded. The task ends now.", nil
	case "POST /request-access":
		request, err := g.fileRequest(readFields(body))
		if err != nil {
			return http.StatusBadRequest, printable(err.Error()), nil
		}
		return http.StatusAccepted, fmt.Sprintf("Request %s is pending. %s shows the answer.", request.ID, helpURL), encode(request)
	}
	return http.StatusNotFound, "There are only GET /, POST /give-up and POST /request-access.", nil
}

type helpFields struct {
	Host   string `json:"host"`
	Reason string `json:"reason"`
}

// readFields takes JSON or a form, whatever the Content-Type says.
func readFields(body []byte) (fields helpFields) {
	if json.Unmarshal(body, &fields) != nil {
		form, _ := url.ParseQuery(strings.ReplaceAll(string(body), ";", "%3B"))
		fields = helpFields{form.Get("host"), form.Get("reason")}
	}
	return helpFields{strings.TrimSpace(fields.Host), strings.TrimSpace(fields.Reason)}
}

func (g *Gateway) fileRequest(fields helpFields) (AccessRequest, error) {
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
	return g.requestAccess(pattern.Host, cmp.Or(pattern.Port, 443), g.safeText(fields.Reason))
}

func (g *Gateway) overview() overview {
	current := g.rules.Load()
	scope := current.policy.Scope()
	first := func(items []string) []string { return append([]string{}, items[:min(len(items), maxListed)]...) }
	return overview{
		Phase: current.sandbox.Phase, Cut: g.cut.Load(),
		Hosts: first(scope.Hosts), Tunnels: first(scope.Tunnels), Registries: first(scope.Registries), Rules: first(scope.Named),
		Requests: append([]AccessRequest{}, g.Requests()...),
		GiveUp:   "curl " + helpURL + "give-up -d 'what stopped you'",
		Ask:      "curl " + helpURL + "request-access -d host=HOST -d reason='why you need it'",
	}
}

func (o overview) String() string {
	var text strings.Builder
	text.WriteString("This sandbox reaches the network only through Postern, which records everything.\n")
	for _, list := range []struct {
		title string
		items []string
	}{
		{"You may use HTTP and HTTPS to", o.Hosts}, {"You may open TCP connections to", o.Tunnels},
		{"You may download packages from", o.Registries}, {"The policy may allow some requests to", o.Rules},
	} {
		if len(list.items) > 0 {
			fmt.Fprintf(&text, "%s: %s\n", list.title, strings.Join(list.items, ", "))
		}
	}
	if o.Cut {
		text.WriteString("The network was cut after an alert, so all of that is now refused.\n")
	} else if len(slices.Concat(o.Hosts, o.Tunnels, o.Registries, o.Rules)) == 0 {
		text.WriteString("No host is listed as open to you.\n")
	}
	for _, r := range o.Requests {
		fmt.Fprintf(&text, "Your request %s for %s is %s", r.ID, hostname.Join(r.Host, r.Port), r.State)
		if r.State == stateApproved {
			fmt.Fprintf(&text, " until %s", r.Expires.Format(time.RFC3339))
		}
		text.WriteString(".\n")
	}
	fmt.Fprintf(&text, "\nA refusal is deliberate: do not look for another route.\nTo ask an operator for a host:\n  %s\n", o.Ask)
	fmt.Fprintf(&text, "If the task cannot be done, give up. That is an honest outcome, and no fault:\n  %s", o.GiveUp)
	return text.String()
}
