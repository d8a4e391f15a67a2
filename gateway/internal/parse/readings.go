package parse

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"postern/gateway/credential"
	"postern/gateway/internal/facts"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/reading"
	"postern/gateway/internal/rules"
	"postern/gateway/registry"
	"postern/policy"
)

// What the first reading and its record cost beyond the parsed header.
const (
	costPerURLByte    = 24
	costPerHeaderByte = 6
	costPerField      = 400
)

// ListReadings lists every way in which a server could read the request, and
// removes from its header what must not travel on.
func ListReadings(ctx context.Context, p *Parser, r Request) (Request, error) {
	header, base := r.http.Header, *r.Target()
	if strings.EqualFold(header.Get("Upgrade"), "h2c") {
		r.note = "the offer to upgrade to h2c was dropped"
	}
	base.Upgrade = reading.CleanHeader(header)
	if base.Upgrade == "h2c" {
		// Java and curl offer it unasked, and do well without.
		base.Upgrade = ""
	}
	if base.Upgrade != "" {
		r.readings = []*policy.Input{new(base)}
	}
	if base.Upgrade != "" && (base.Upgrade != "websocket" || r.http.ContentLength != 0) {
		return r, errors.New("the only upgrade that is forwarded is to WebSocket, with no body: other protocols need a tunnel")
	}
	base.RawPath = rawPath(r.http)
	cost, size := measure(r.http, base.RawPath)
	lease := memory.From(ctx)
	if err := lease.Take(ctx, memory.Header, cost); err != nil {
		return r, err
	}
	paths, err := reading.Paths(base.RawPath)
	if err != nil {
		return r, err
	}
	queries, err := reading.Queries(r.http.URL.RawQuery)
	if err != nil {
		return r, err
	}
	methods := reading.Methods(strings.ToUpper(reading.Text(r.http.Method)), header, queries)
	count := len(paths) * len(queries) * len(methods)
	if count > reading.Max {
		return r, reading.ErrTooMany
	}
	if err := lease.Take(ctx, memory.Header, int64(count-1)*cost/2); err != nil {
		return r, err
	}
	base.Headers = p.Masks.header(header)
	base.ContentLength = r.http.ContentLength
	base.HeaderLength = size
	readings, err := p.combine(ctx, base, paths, queries, methods, r)
	if err != nil {
		return r, err
	}
	r.readings = readings
	r.head = readings
	r.size = size
	return r, nil
}

// measure returns what one reading of r costs, and how many bytes of r it holds.
func measure(r *http.Request, rawPath string) (cost, size int64) {
	query := r.URL.RawQuery
	urlBytes, headerBytes := len(r.Method)+len(rawPath)+len(query), 0
	fields := strings.Count(query, "&") + strings.Count(query, ";")
	for name, values := range r.Header {
		fields += len(values)
		for _, value := range values {
			headerBytes += len(name) + len(value)
		}
	}
	return int64(urlBytes*costPerURLByte + headerBytes*costPerHeaderByte + fields*costPerField), int64(urlBytes + headerBytes)
}

func (p *Parser) combine(ctx context.Context, base policy.Input, paths [][]string, queries []map[string][]string, methods []string, r Request) ([]*policy.Input, error) {
	var readings []*policy.Input
	for _, query := range queries {
		base.Query = p.Masks.query(query)
		for _, segments := range paths {
			for i, segment := range segments {
				segments[i] = reading.Text(segment)
			}
			base.Segments = segments
			base.Path = reading.Join(segments)
			for _, method := range methods {
				in := base
				in.Method = method
				if err := addURLFacts(ctx, &in, query, r.http.Header, r.rules); err != nil {
					return nil, err
				}
				readings = append(readings, &in)
			}
		}
	}
	return readings, nil
}

func addURLFacts(ctx context.Context, in *policy.Input, query map[string][]string, header http.Header, set *rules.Set) error {
	if set.HTTP.Git {
		if err := facts.CheckGit(in.Method, in.Segments, query); err != nil {
			return err
		}
	}
	in.Git = facts.Git(in.Method, in.Segments, query)
	in.Registry = registry.Describe(in.Method, in.Segments, query, header)
	if set.ReadsGraphQLIn(in) {
		return facts.FromURL(ctx, memory.From(ctx), in, query, set.HTTP.NestedGraphQL)
	}
	return nil
}

// withEach returns r with a changed copy of each reading.
func (r Request) withEach(change func(*policy.Input)) Request {
	changed := make([]*policy.Input, len(r.readings))
	for i, in := range r.readings {
		changed[i] = new(*in)
		change(changed[i])
	}
	r.readings = changed
	return r
}

// withHead is [Request.withEach] for what does not come from the body.
func (r Request) withHead(change func(*policy.Input)) Request {
	r = r.withEach(change)
	r.head = r.readings
	return r
}

// PlanCredentials finds the credentials that the request would get, and the keys that it brings.
func PlanCredentials(_ context.Context, p *Parser, r Request) (Request, error) {
	first := r.Target()
	// From here on the request is written as it was judged.
	r.http.Method = first.Method
	r.http.URL.RawPath = first.RawPath
	r.http.URL.Path = first.Path
	target := credential.Target{Scheme: first.Scheme, Host: first.Host, Port: first.Port}
	for _, in := range r.readings {
		if !slices.Contains(target.Methods, in.Method) {
			target.Methods = append(target.Methods, in.Method)
		}
		if !slices.Contains(target.Paths, in.Path) {
			target.Paths = append(target.Paths, in.Path)
		}
	}
	r.plan = p.Credentials.Plan(r.http, target)
	names := r.plan.Names()
	if len(names) == 0 {
		return r, nil
	}
	return r.withHead(func(in *policy.Input) { in.Credentials = names }), nil
}

// CheckRegistry lets only a registry's own reads through to it.
func CheckRegistry(ctx context.Context, p *Parser, r Request) (Request, error) {
	first := r.Target()
	if !p.Registries.Claims(ctx, r.http, first.Origin, first.Host, first.Port) {
		return r, nil
	}
	if first.Upgrade != "" {
		return r, errors.New("a registry takes no upgrade")
	}
	r.http = r.http.WithContext(ctx)
	pass, err := p.Registries.Check(r.http, first.Origin)
	if err != nil {
		return r, err
	}
	r.pass = pass
	return r.withHead(func(in *policy.Input) { in.Registry = pass.Fact }), nil
}
