package console

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"

	"postern/gateway"
	"postern/internal/auditlog"
	"postern/internal/sandbox/control"
)

const (
	listedSandboxes = 100
	drawnSandboxes  = 12
	drawnHosts      = 14
	graphRow        = 30
)

type overview struct {
	Count                int
	Requests, OutOfScope int64
	Tokens               auditlog.Tokens
	Sandboxes            []*auditlog.Summary
	Alerts               []row
	Pending              []gateway.AccessRequest
	Graph                graph
}

func (c *console) overview(w http.ResponseWriter, r *http.Request) {
	var o overview
	requests, _ := control.Requests(r.Context()) // A copy of a folder has no running sandbox.
	c.state.locked(func() {
		all := c.state.summaries.Sandboxes()
		o.Count = len(all)
		o.Alerts = c.state.alerts
		for _, s := range slices.Backward(all) {
			o.Requests += s.Requests
			o.OutOfScope += s.OutOfScope
			o.Tokens.AddTokens(s.Tokens)
			if len(o.Sandboxes) < listedSandboxes {
				o.Sandboxes = append(o.Sandboxes, s.Clone())
			}
		}
		o.Pending = slices.DeleteFunc(requests, func(r gateway.AccessRequest) bool {
			return r.State != "pending" || c.state.summaries.Sandbox(r.Sandbox) == nil
		})
	})
	o.Graph = draw(o.Sandboxes)
	render(c, w, r, "overview", "Fleet", o)
}

// A graph has sandboxes on the left, and the hosts that they tried on the right.
type graph struct {
	Height           int
	Sandboxes, Hosts []node
	Edges            []edge
}

type node struct {
	Name    string
	Y       int
	Refused bool
}

type edge struct {
	From, To int
	Width    string
	Refused  bool
	Title    string
}

func draw(summaries []*auditlog.Summary) (g graph) {
	summaries = slices.DeleteFunc(slices.Clone(summaries), func(s *auditlog.Summary) bool { return len(s.Hosts) == 0 })
	summaries = summaries[:min(len(summaries), drawnSandboxes)]
	tries := map[string]int64{}
	allowed := map[string]int64{}
	for _, s := range summaries {
		for host, use := range s.Hosts {
			tries[host] += use.Allowed + use.Refused
			allowed[host] += use.Allowed
		}
	}
	hosts := slices.SortedFunc(maps.Keys(tries), func(a, b string) int { return cmp.Or(cmp.Compare(tries[b], tries[a]), cmp.Compare(a, b)) })
	hosts = hosts[:min(len(hosts), drawnHosts)]
	g.Height = graphRow * max(len(summaries), len(hosts))
	place := func(i, of int) int { return g.Height * (2*i + 1) / (2 * of) }
	for i, host := range hosts {
		g.Hosts = append(g.Hosts, node{host, place(i, len(hosts)), allowed[host] == 0})
	}
	for i, s := range summaries {
		from := place(i, len(summaries))
		g.Sandboxes = append(g.Sandboxes, node{Name: s.Sandbox, Y: from})
		for _, host := range g.Hosts {
			if use := s.Hosts[host.Name]; use != nil {
				g.Edges = append(g.Edges, edge{
					From: from, To: host.Y, Refused: use.Allowed == 0, Width: fmt.Sprintf("%.1f", 1+math.Log10(float64(use.Allowed+use.Refused))),
					Title: fmt.Sprintf("%s to %s: %d allowed, %d refused", s.Sandbox, host.Name, use.Allowed, use.Refused),
				})
			}
		}
	}
	return g
}
