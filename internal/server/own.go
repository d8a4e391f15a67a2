//go:build linux

package server

import (
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway"
	"postern/internal/auditlog"
	"postern/internal/sandbox"
	"postern/internal/sandbox/control"
	"postern/internal/text"
)

//go:embed openapi.yaml
var openAPI []byte

func (s *Server) ownRoutes() map[string]http.HandlerFunc {
	const one = " /postern/v1/sandboxes/{id}/"
	return map[string]http.HandlerFunc{
		"GET /postern/v1/openapi.yaml": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/yaml")
			_, _ = w.Write(openAPI) // The caller may be gone.
		},
		"POST /postern/v1/sandboxes":              route(s, http.StatusCreated, s.createCall),
		"GET" + one + "policy":                    route(s, http.StatusOK, getPolicy),
		"PUT" + one + "policy":                    route(s, http.StatusOK, putPolicy),
		"PUT" + one + "phase":                     route(s, http.StatusNoContent, putPhase),
		"GET" + one + "grants":                    route(s, http.StatusOK, getGrants),
		"PUT" + one + "grants/{request}":          route(s, http.StatusNoContent, putGrant),
		"POST" + one + "ports":                    route(s, http.StatusCreated, publish),
		"POST" + one + "fork":                     route(s, http.StatusCreated, s.forkCall),
		"POST" + one + "snapshot":                 route(s, http.StatusCreated, s.snapshotCall),
		"GET /postern/v1/snapshots":               route(s, http.StatusOK, s.listSnapshots),
		"DELETE /postern/v1/snapshots/{snapshot}": route(s, http.StatusNoContent, s.deleteSnapshot),
		"POST" + one + "protect":                  route(s, http.StatusNoContent, protect),
		// These read the log, so they also answer for a sandbox that is gone.
		"GET /postern/v1/sandboxes/{logged}/audit":   s.keyed(s.streamAudit),
		"GET /postern/v1/sandboxes/{logged}/outcome": route(s, http.StatusOK, s.outcome),
		"GET /postern/v1/sandboxes/{logged}/result":  route(s, http.StatusOK, s.signedResult),
		"POST /postern/v1/sandboxes/{logged}/report": route(s, http.StatusNoContent, s.addReport),
	}
}

type policyView struct {
	gateway.Rules
	Hosts []hostname.Pattern `json:"hosts"`
	Rego  []string           `json:"rego"`
}

func getPolicy(c call, _ none) (policyView, error) {
	l, err := c.box.running()
	if err != nil {
		return policyView{}, err
	}
	n := c.box.record.Load().Narrowing
	return policyView{l.Gateway.Rules(), n.Hosts, append([]string{}, n.Rego...)}, nil
}

func putPolicy(c call, in struct {
	Hosts []hostname.Pattern
	Rego  []string
}) (policyView, error) {
	if err := narrow(c, func(n *sandbox.Narrowing) { n.Hosts, n.Rego = in.Hosts, in.Rego }); err != nil {
		return policyView{}, err
	}
	return getPolicy(c, none{})
}

func narrow(c call, edit func(*sandbox.Narrowing)) error {
	return c.box.locked(func() error {
		l, err := c.box.running()
		if err != nil {
			return err
		}
		n := c.box.record.Load().Narrowing
		edit(&n)
		if err := l.Narrow(c.Context(), n); err != nil {
			return err
		}
		c.box.change(func(r *record) { r.Narrowing = n })
		return nil
	})
}

func putPhase(c call, in struct{ Phase string }) (none, error) {
	return none{}, c.box.locked(func() error {
		switch l, err := c.box.running(); {
		case err != nil:
			return err
		case in.Phase != "task":
			return problem{http.StatusBadRequest, `the only phase to move to is "task"`}
		case l.Gateway.Rules().Phase == in.Phase:
			return nil
		default:
			return l.Gateway.BeginTask()
		}
	})
}

func getGrants(c call, _ none) ([]gateway.AccessRequest, error) {
	l, err := c.box.running()
	if err != nil {
		return nil, err
	}
	return append([]gateway.AccessRequest{}, l.Gateway.Requests()...), nil
}

// An answer is a caller's to a request for access, or to a held request.
type answer struct {
	Approve bool
	Seconds seconds
	Methods []string
	Path    *string
	Once    bool
	Reason  string
	// Who is the caller's own claim.
	Who string
}

func putGrant(c call, in answer) (none, error) {
	if err := checkAnswer(in); err != nil {
		return none{}, err
	}
	grant := gateway.Grant{
		For: in.Seconds.duration(), Methods: in.Methods, Once: in.Once,
		Who: control.OnBehalfOf(recorded(c.who.name), in.Who), Reason: in.Reason,
	}
	if in.Path != nil {
		grant.Path = *in.Path
	}
	l, err := c.box.running()
	switch {
	case err != nil:
		return none{}, err
	case !in.Approve:
		err = l.Gateway.DenyFor(c.PathValue("request"), grant.Who, grant.Reason)
	case !c.who.Approve:
		return none{}, problem{http.StatusForbidden, "an approval lets through what the profile alone would not, so only the operator or a key with `approve: true` gives one"}
	default:
		err = l.Gateway.Approve(c.PathValue("request"), grant)
	}
	if err != nil && !errors.Is(err, gateway.ErrNoSuchRequest) {
		err = problem{http.StatusConflict, err.Error()}
	}
	return none{}, err
}

func publish(c call, in struct{ Port uint16 }) (map[string]string, error) {
	l, err := c.box.running()
	if err != nil {
		return nil, err
	} else if in.Port == 0 {
		return nil, problem{http.StatusBadRequest, "name the guest's port"}
	}
	address, err := l.Publish(0, in.Port)
	return map[string]string{"address": address}, err
}

func (s *Server) streamAudit(c call) error {
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	return s.readLogged(c, c.FormValue("follow") == "true", func(_ *audit.Record, line []byte) error {
		_, err := fmt.Fprintf(c.w, "%s\n", line)
		return err
	})
}

func (s *Server) outcome(c call, _ none) (*auditlog.Summary, error) {
	var z auditlog.Summarizer
	err := s.readLogged(c, false, func(r *audit.Record, _ []byte) error {
		r.Sandbox, _, _ = strings.Cut(r.Sandbox, "_")
		if r.Kind == audit.KindCommand {
			r.Command = []string{text.Shorten(strings.Join(r.Command, " "), maxSummarizedCommand)}
		}
		z.Add(r)
		return nil
	})
	return z.Sandbox(c.PathValue("logged")), err
}
