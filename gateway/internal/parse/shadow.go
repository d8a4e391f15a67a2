package parse

import (
	"cmp"
	"context"
	"errors"

	"postern/gateway/internal/facts"
	"postern/gateway/internal/memory"
	"postern/policy"
)

// ErrStreamed means that a body was left unread, since its sender may be waiting for the response before it ends.
var ErrStreamed = errors.New("the body has no declared length, so it was not held for a shadow policy")

// Head returns r as it was before anything was read of its body.
func (r *Request) Head() Request {
	head := *r
	if r.head != nil {
		head.readings = r.head
	}
	head.facts = 0
	return head
}

// Reread returns r with the facts that p's rules need. What it reads of the body stays with r, to be sent.
func (p *Parser) Reread(ctx context.Context, r *Request) (Request, error) {
	again := r.Head().withEach(func(*policy.Input) {})
	for _, in := range again.readings {
		again.rules = p.Complete(in)
	}
	if r.kind != policy.HTTP {
		return again, nil
	}
	for _, in := range again.readings {
		if again.rules.ReadsGraphQLIn(in) && (again.rules.HTTP.SeesMoreGraphQL(r.rules.HTTP) || !r.rules.ReadsGraphQLIn(in)) {
			if err := facts.FromURL(ctx, memory.From(ctx), in, in.Query, again.rules.HTTP.NestedGraphQL); err != nil {
				return again, err
			}
		}
	}
	if _, isAtHand := r.Body(); r.http.ContentLength < 0 && !isAtHand {
		needed, err := again.rules.Needs(again.readings)
		if needed != 0 {
			err = ErrStreamed
		}
		if err != nil {
			return again, err
		}
		return ResolveGitHub(ctx, p, again)
	}
	again, err := p.Parse(ctx, again, nil, ResolveGitHub, ReadBody)
	r.body = again.body
	r.github = cmp.Or(r.github, again.github)
	return again, err
}
