package github

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"postern/gateway/internal/memory"
	"postern/policy"
)

// A Source says which parts of the answer to one request are GitHub's own word about a repository.
type Source struct {
	index *Index
	// repo is the one in the request's path.
	repo string
	// namesPages is set if a Link header has the repository's number, and namesAsset if a redirect leads to its file.
	namesPages, namesAsset bool
	// body is nil unless the answer's JSON has something.
	body *place
}

// A place is a value in an answer's JSON, or each element of it.
type place struct {
	members map[string]*place
	// kind is set if a string here belongs to repo.
	kind kind
	repo string
	// field is the GraphQL field that fills it. isAmbiguous is set if another can too.
	field       string
	isAmbiguous bool
}

// SourceOf returns nil if nothing can be learned from the answer to a request with these readings.
func (x *Index) SourceOf(ctx context.Context, readings []*policy.Input) (*Source, error) {
	in := readings[0]
	if x == nil {
		return nil, nil
	}
	if IsGraphQL(in) && len(readings) == 1 && in.GraphQL != nil && len(in.GraphQL.AllFields) > 0 {
		body, err := placesOfIDs(ctx, in.GraphQL.AllFields)
		if body == nil {
			return nil, err
		}
		return &Source{index: x, body: body}, nil
	}
	repo, below := splitRepo(in)
	differs := func(other *policy.Input) bool {
		theirs, _ := splitRepo(other)
		return theirs != repo || other.Method != in.Method
	}
	isAPI, isGet := in.Origin == apiOrigin, in.Method == http.MethodGet
	switch {
	case repo == "" || slices.ContainsFunc(readings, differs):
	case isGet && isAPI:
		return &Source{index: x, repo: repo, namesPages: true, namesAsset: hasPrefix(below, "releases", "assets")}, nil
	case isGet && hasPrefix(below, "releases", "download"):
		return &Source{index: x, repo: repo, namesAsset: true}, nil
	case !isAPI && slices.Equal(below, []string{"info", "lfs", "objects", "batch"}):
		return &Source{index: x, body: placesOfLFSLinks(repo)}, nil
	}
	return nil, nil
}

func within(key string, value *place) *place { return &place{members: map[string]*place{key: value}} }

func placesOfLFSLinks(repo string) *place {
	download := within("href", &place{kind: downloadLink, repo: repo})
	upload := within("href", &place{kind: uploadLink, repo: repo})
	actions := &place{members: map[string]*place{"download": download, "upload": upload, "verify": upload}}
	return within("objects", within("actions", actions))
}

// ownIDs are the paths below a repository that lead to nothing of another, unlike parent or headRepository.
var ownIDs = []string{
	"id", "issue.id", "pullRequest.id", "issueOrPullRequest.id",
	"issues.nodes.id", "issues.edges.node.id", "pullRequests.nodes.id", "pullRequests.edges.node.id",
}

const deepestID = len([...]string{"repository", "issues", "edges", "node", "id"})

// A selected is a member of input.graphql.all_fields.
type selected struct {
	Operation string         `json:"operation"`
	Path      []string       `json:"path"`
	Alias     string         `json:"alias"`
	Arguments jsontext.Value `json:"arguments"`
}

// placesOfIDs follows aliases, since a guest can put any text of its own under the key "id".
// It returns nil if the query asks for no such id.
func placesOfIDs(ctx context.Context, allFields []byte) (*place, error) {
	const costPerByte = 16
	if err := memory.From(ctx).Take(ctx, memory.Work, costPerByte*int64(len(allFields))); err != nil {
		return nil, err
	}
	var fields []selected
	if err := json.Unmarshal(allFields, &fields); err != nil {
		return nil, err
	}
	data, hasID := &place{}, false
	// Each field follows its parent, so this holds the places along the current path.
	open := []*place{data}
	for _, field := range fields {
		depth := len(field.Path)
		if depth > deepestID {
			continue
		}
		at := open[depth-1].fill(field)
		open = append(open[:depth], at)
		if at.repo != "" && slices.Contains(ownIDs, strings.Join(field.Path[1:], ".")) {
			at.kind = nodeID
			hasID = true
		}
	}
	if !hasID {
		return nil, nil
	}
	return within("data", data), nil
}

// fill returns the member of p in which the answer has a field.
func (p *place) fill(field selected) *place {
	name, repo := field.Path[len(field.Path)-1], p.repo
	if len(field.Path) == 1 {
		repo = field.repo()
	}
	key := name
	if field.Alias != "" {
		key = field.Alias
	}
	if p.members == nil {
		p.members = map[string]*place{}
	}
	if p.members[key] == nil {
		p.members[key] = &place{field: name, repo: repo}
	}
	member := p.members[key]
	// Another operation of the document, or a fragment on another type, may use the same key.
	member.isAmbiguous = member.isAmbiguous || member.field != name || member.repo != repo
	return member
}

// repo returns "" unless a root field is a query for one repository.
func (s selected) repo() string {
	var arguments struct {
		Owner string `json:"owner"`
		Name  string `json:"name"`
	}
	if s.Operation != "query" || s.Path[0] != "repository" || json.Unmarshal(s.Arguments, &arguments) != nil {
		return ""
	}
	return repoName(arguments.Owner, arguments.Name)
}
