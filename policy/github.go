package policy

import "github.com/open-policy-agent/opa/v1/ast"

// GitHub holds what GitHub's answers to this sandbox have said about the things that
// a request names. Each repository is "owner/name" in lower case.
type GitHub struct {
	// IDs has the repository of each known id in the arguments of GraphQL's
	// root fields, and that of the number in a path below /repositories.
	IDs map[string]string `json:"ids"`
	// Download and Upload have the repository for which this very URL was handed out, or "".
	Download string `json:"download"`
	Upload   string `json:"upload"`
	// ComparesFork is set if the path asks for a comparison with "owner:branch". A rule
	// that looked for that itself would read all of each path, so no decision could be remembered.
	ComparesFork bool `json:"compares_fork"`
}

func gitHubTerm(in *Input) (*ast.Term, error) {
	if in.GitHub == nil {
		return nil, nil
	}
	return ast.ObjectTerm(
		item("ids", dictionary(in.GitHub.IDs)), item("download", text(in.GitHub.Download)), item("upload", text(in.GitHub.Upload)),
		item("compares_fork", ast.InternedTerm(in.GitHub.ComparesFork)),
	), nil
}
