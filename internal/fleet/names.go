package fleet

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

const (
	// DefaultDomain is what the names of ports end in, with no --domain.
	DefaultDomain = "localhost"
	// AgentPort stands for a sandbox's commands and files.
	AgentPort = "49983"

	// SandboxHeader takes the place of the id in a port's name.
	SandboxHeader = "E2b-Sandbox-Id"
	// PortHeader takes the place of the port.
	PortHeader = "E2b-Sandbox-Port"
)

// TargetOf returns the port that a request is for, as the caller wrote it. It prefers the name PORT-ID.DOMAIN to the headers,
// so that one origin never shows two ports. A router and a server must agree on this.
func TargetOf(r *http.Request, domain string) (sandbox, port string, isNamed bool) {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	label, isUnderDomain := strings.CutSuffix(host, "."+domain)
	port, id, _ := strings.Cut(label, "-")
	if isUnderDomain && id != "" && port != "" && strings.Trim(port, "0123456789") == "" {
		return id, port, true
	}
	return r.Header.Get(SandboxHeader), cmp.Or(r.Header.Get(PortHeader), AgentPort), false
}
