package parse

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"postern/gateway/internal/facts"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/rules"
	"postern/gateway/internal/secrets"
	"postern/policy"
)

// The places of a finding.
const (
	inURL     = "url"
	inHeader  = "header"
	inBody    = "body"
	inMessage = "message"
)

// searchHead returns r with the findings of its URL and headers, if they are needed.
func (p *Parser) searchHead(ctx context.Context, r Request, needed policy.BodyFacts) (Request, error) {
	if needed&policy.BodyFindings == 0 {
		return r, nil
	}
	// The text is no longer than the head, but grows as it is written, and Basic logins are in it twice.
	_, size := measure(r.http, r.Target().RawPath)
	cost := 6*size + 4<<10
	if err := memory.From(ctx).Take(ctx, memory.Work, cost); err != nil {
		return r, err
	}
	defer memory.From(ctx).Give(memory.Work, cost)
	url := fmt.Appendf(nil, "%s %s%s?%s", r.http.Method, r.Target().Origin, r.Target().RawPath, r.http.URL.RawQuery)
	r, err := p.searchText(ctx, r.searched(), url, inURL)
	if err != nil {
		return r, err
	}
	return p.searchText(ctx, r, headerText(r.http.Header), inHeader)
}

// searched returns r with an empty list of findings.
func (r Request) searched() Request {
	r.facts |= policy.BodyFindings
	return r.withEach(func(in *policy.Input) { in.Findings = []policy.Finding{} })
}

func headerText(header http.Header) (text []byte) {
	for name, values := range header {
		for _, value := range values {
			// The space keeps a long value from being taken for a wrapped line of base64.
			text = fmt.Appendf(text, "%s: %s \n", name, value)
			if scheme, login, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
				text, _ = base64.StdEncoding.AppendDecode(text, []byte(login))
				text = append(text, " \n"...)
			}
		}
	}
	return text
}

func (p *Parser) searchText(ctx context.Context, r Request, text []byte, place string) (Request, error) {
	kinds, err := facts.SecretsIn(ctx, text, p.BodyBytes, p.Masks.finder)
	return p.withFindings(r, kinds, place), p.nameLimit(err)
}

func (p *Parser) withFindings(r Request, kinds []string, place string) Request {
	if len(kinds) == 0 {
		return r
	}
	all := slices.Clone(r.Target().Findings)
	for _, kind := range kinds {
		all = append(all, policy.Finding{Kind: kind, Place: place})
		if kind != secrets.Unreadable {
			p.Masks.hasFound.Store(true)
		}
	}
	slices.SortFunc(all, func(a, b policy.Finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Place, b.Place))
	})
	return r.withEach(func(in *policy.Input) { in.Findings = all })
}

// MissesFindings reports whether the decision on a request with no body depends on a search that was not made.
func MissesFindings(set *rules.Set, readings []*policy.Input) (bool, error) {
	if !set.HTTP.Findings || readings[0].Findings != nil {
		return false, nil
	}
	needed, err := set.Needs(readings)
	return needed&policy.BodyFindings != 0, err
}
