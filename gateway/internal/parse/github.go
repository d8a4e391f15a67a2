package parse

import (
	"context"
	"slices"

	"postern/gateway/internal/github"
	"postern/policy"
)

// ResolveGitHub sets input.github from what earlier answers have said, if the rules read it.
func ResolveGitHub(ctx context.Context, p *Parser, r Request) (Request, error) {
	if !r.readsGitHub() {
		return r, nil
	}
	r = r.withHead(func(*policy.Input) {})
	source, err := p.describeGitHub(ctx, r, r.readings)
	r.github = source
	return r, err
}

func (r *Request) readsGitHub() bool { return r.rules.HTTP.GitHub && github.IsHost(r.Target().Host) }

// needsGitHubIDs reports whether the rules read ids that only the body can name.
func (r *Request) needsGitHubIDs() bool {
	return r.rules.HTTP.GitHubIDs && r.http.ContentLength != 0 && slices.ContainsFunc(r.readings, github.IsGraphQL)
}

// describeGitHub changes readings, which nothing else may hold yet.
func (p *Parser) describeGitHub(ctx context.Context, r Request, readings []*policy.Input) (*github.Source, error) {
	for _, in := range readings {
		fact, err := p.GitHub.Describe(ctx, in, r.http.URL.RawQuery)
		if err != nil {
			return nil, err
		}
		in.GitHub = fact
	}
	return p.GitHub.SourceOf(ctx, readings)
}

// GitHubSource is nil unless the response can say what belongs to a repository.
func (r *Request) GitHubSource() *github.Source { return r.github }
