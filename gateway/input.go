package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"

	"postern/dns/hostname"
	"postern/gateway/credential"
	"postern/gateway/internal/facts"
	"postern/gateway/internal/reading"
	"postern/gateway/registry"
	"postern/policy"
)

// expand returns the input for each reading of r, the standard one first. It
// takes out of r's header what must not travel on.
func expand(r *http.Request, located *policy.Input, m masks, current *rules) ([]*policy.Input, error) {
	base := *located
	if base.Upgrade = reading.CleanHeader(r.Header); base.Upgrade == "h2c" {
		// Java and curl offer it unasked, and do well without.
		base.Upgrade = ""
	}
	located.Upgrade = base.Upgrade
	if base.Upgrade != "" && base.Upgrade != "websocket" {
		return nil, errors.New("the only upgrade that is forwarded is to WebSocket: other protocols need a tunnel")
	}
	paths, err := reading.Paths(base.RawPath)
	if err != nil {
		return nil, err
	}
	queries, err := reading.Queries(r.URL.RawQuery)
	if err != nil {
		return nil, err
	}
	methods := reading.Methods(base.Method, r.Header, queries)
	if len(paths)*len(queries)*len(methods) > reading.Max {
		return nil, reading.ErrTooMany
	}
	base.Headers, base.ContentLength = m.header(r.Header), r.ContentLength
	var readings []*policy.Input
	for _, query := range queries {
		base.Query = m.query(query)
		for _, segments := range paths {
			for i, segment := range segments {
				segments[i] = reading.Text(segment)
			}
			for _, method := range methods {
				in := base
				in.Method, in.Segments, in.Path = method, segments, reading.Join(segments)
				if err := addURLFacts(&in, query, r.Header, current); err != nil {
					return nil, err
				}
				readings = append(readings, &in)
			}
		}
	}
	return readings, nil
}

func addURLFacts(in *policy.Input, query map[string][]string, header http.Header, current *rules) error {
	if current.reads(policy.HTTP, "git") {
		if err := facts.CheckGit(in.Method, in.Segments, query); err != nil {
			return err
		}
	}
	in.Git = facts.Git(in.Method, in.Segments, query)
	in.Registry = registry.Describe(in.Method, in.Segments, query, header)
	if current.reads(policy.HTTP, "graphql") {
		return facts.FromQuery(in, query)
	}
	return nil
}

// Inputs returns what a gateway under these policies would ask them about a
// request with an absolute URL: one input for each reading, with secrets masked.
// It uses no network. The error is the reason why a gateway would refuse the
// request without asking.
func Inputs(r *http.Request, body []byte, sandbox policy.Sandbox, policies ...*policy.Policy) ([]*policy.Input, error) {
	if hostname.DefaultPort(r.URL.Scheme) == 0 {
		return nil, errors.New("the URL must start with http:// or https://")
	}
	r = r.Clone(r.Context())
	r.ContentLength, r.TLS = int64(len(body)), nil
	located, err := locate(r, &guestConn{})
	if err != nil {
		return nil, err
	}
	sandbox.Phase = cmp.Or(sandbox.Phase, phaseTask)
	located.Sandbox = sandbox
	current, m := &rules{all: policies}, newMasks(new(credential.Set), nil)
	readings, err := expand(r, located, m, current)
	if err != nil || len(body) == 0 && located.Upgrade == "" {
		return readings, err
	}
	needed, err := current.needs(r.Context(), readings)
	if err != nil || needed == 0 {
		return readings, err
	}
	readings, _, err = withBodyFacts(readings, r.Header, bytes.NewReader(body), needed, Limits{}.withDefaults().BodyBytes, m)
	return readings, err
}
