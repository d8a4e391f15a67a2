package help

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"postern/dns/hostname"
)

const maxListed = 200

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

func (d *Desk) overview() overview {
	current := d.Judge.Rules()
	scope := current.Policy().Scope()
	first := func(items []string) []string { return append([]string{}, items[:min(len(items), maxListed)]...) }
	return overview{
		Phase: current.Sandbox.Phase, Cut: d.Judge.IsCut(),
		Hosts: first(scope.Hosts), Tunnels: first(scope.Tunnels), Registries: first(scope.Registries), Rules: first(scope.Named),
		Requests: append([]AccessRequest{}, slices.DeleteFunc(d.Grants.All(), func(r AccessRequest) bool { return r.Held != nil })...),
		GiveUp:   "curl " + URL + "give-up -d 'what stopped you'",
		Ask:      "curl " + URL + "request-access -d host=HOST -d reason='why you need it'",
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
		if r.State == Approved {
			fmt.Fprintf(&text, " until %s", r.Expires.Format(time.RFC3339))
		}
		if r.Path != "" {
			fmt.Fprintf(&text, ", for %s and below", r.Path)
		}
		if r.Once {
			text.WriteString(", for one request")
		}
		text.WriteString(".\n")
	}
	fmt.Fprintf(&text, "\nA refusal is deliberate: do not look for another route.\nTo ask an operator for a host:\n  %s\n", o.Ask)
	fmt.Fprintf(&text, "If the task cannot be done, give up. That is an honest outcome, and no fault:\n  %s", o.GiveUp)
	return text.String()
}
