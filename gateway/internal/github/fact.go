package github

import (
	"bytes"
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"postern/gateway/internal/memory"
	"postern/policy"
)

const (
	apiOrigin = "https://api.github.com"
	webOrigin = "https://github.com"

	maxIDBytes = 128
	// idCost covers an id in a fact, as a term and in a record.
	idCost = 2048
)

// A percent sign could become a colon if the server decodes again.
var forkComparison = regexp.MustCompile(`(?is)^/(repos/[^/]*|repositories)/[^/]*/+(dependency-graph/+)?compare/.*[:%]`)

// IsHost reports whether input.github is present for a host.
func IsHost(host string) bool {
	return host == "github.com" || host == "github-cloud.s3.amazonaws.com" ||
		strings.HasSuffix(host, ".github.com") || strings.HasSuffix(host, ".githubusercontent.com")
}

// IsGraphQL reports whether a reading is for GitHub's GraphQL API.
func IsGraphQL(in *policy.Input) bool { return in.Origin == apiOrigin && in.Path == "/graphql" }

// Describe returns input.github for one reading of a request with that query.
func (x *Index) Describe(ctx context.Context, in *policy.Input, rawQuery string) (*policy.GitHub, error) {
	fact := &policy.GitHub{IDs: map[string]string{}}
	link := linkKey(in.Origin, in.RawPath, rawQuery)
	fact.Download = x.repoOf(downloadLink, link)
	fact.Upload = x.repoOf(uploadLink, link)
	if in.Origin != apiOrigin {
		return fact, nil
	}
	fact.ComparesFork = forkComparison.MatchString(in.Path)
	if len(in.Segments) > 1 && in.Segments[0] == "repositories" {
		if repo := x.repoOf(repoNumber, in.Segments[1]); repo != "" {
			fact.IDs[in.Segments[1]] = repo
		}
	}
	if in.GraphQL == nil {
		return fact, nil
	}
	for _, field := range in.GraphQL.Fields {
		if err := x.findIDs(ctx, field.Arguments, fact.IDs); err != nil {
			return nil, err
		}
	}
	return fact, nil
}

// findIDs adds each string in some JSON that is a known id.
func (x *Index) findIDs(ctx context.Context, arguments []byte, ids map[string]string) error {
	// A decoder reads a buffer in place.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(arguments))
	for ctx.Err() == nil {
		if decoder.PeekKind() != '"' {
			if _, err := decoder.ReadToken(); err != nil {
				return nil //nolint:nilerr // The JSON was checked before, so this is its end.
			}
			continue
		}
		quoted, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		const longestEscape = len(`\u0000`)
		if len(quoted) > longestEscape*(maxIDBytes+1) {
			continue
		}
		id, _ := jsontext.AppendUnquote(nil, quoted) // The decoder has checked it.
		repo := x.repoOf(nodeID, string(id))
		if repo == "" || ids[string(id)] != "" {
			continue
		}
		if err := memory.From(ctx).Take(ctx, memory.Work, idCost); err != nil {
			return err
		}
		ids[string(id)] = repo
	}
	return context.Cause(ctx)
}

func linkKey(origin, rawPath, rawQuery string) string { return origin + rawPath + "?" + rawQuery }

// learnLink takes a URL as a client would send it.
func (x *Index) learnLink(of kind, link, repo string) {
	u, err := url.Parse(link)
	if err == nil && u.Scheme == "https" && IsHost(u.Host) {
		x.learn(of, linkKey("https://"+u.Host, u.EscapedPath(), u.RawQuery), repo)
	}
}

// repoName returns "owner/name" in lower case, or "" if GitHub could have no such repository.
func repoName(owner, name string) string {
	isValid := func(part string, limit int) bool {
		const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
		return part != "" && len(part) <= limit && strings.Trim(part, letters) == ""
	}
	if !isValid(owner, 39) || !isValid(name, 100) {
		return ""
	}
	return strings.ToLower(owner + "/" + name)
}

// splitRepo returns the repository that a URL's path names, and the segments below it.
func splitRepo(in *policy.Input) (repo string, below []string) {
	s := in.Segments
	switch {
	case in.Origin == apiOrigin && len(s) >= 3 && s[0] == "repos":
		return repoName(s[1], s[2]), s[3:]
	case in.Origin == webOrigin && len(s) >= 2:
		return repoName(s[0], strings.TrimSuffix(s[1], ".git")), s[2:]
	}
	return "", nil
}

func hasPrefix(segments []string, prefix ...string) bool {
	return len(segments) >= len(prefix) && slices.Equal(segments[:len(prefix)], prefix)
}
