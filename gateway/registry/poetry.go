package registry

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

var releasePath = regexp.MustCompile(`^/pypi/([A-Za-z0-9][\w.-]{0,200})/(\d[\w.!+-]{0,200})/json$`)

// answerPoetry serves a client that has no setting for a mirror. From its default index it reads two
// JSON documents that many mirrors lack, so both are made from the project's page.
func (g *Gate) answerPoetry(ctx context.Context, r *registry, address *url.URL, header http.Header) (*StandIn, error) {
	if match := releasePath.FindStringSubmatch(address.Path); match != nil {
		release := &policy.Registry{Ecosystem: "pypi", Operation: protocol.Metadata, Name: protocol.PyPIName(match[1]), Version: match[2]}
		return g.describeFiles(ctx, r, release)
	}
	page := r.protocol.ReadUnderAnyPrefix(strings.TrimPrefix(address.Path, "/"))
	if page != nil && header.Get("Accept") == simpleJSON {
		return g.describeFiles(ctx, r, page)
	}
	return g.redirectPage(r, page)
}

// describeFiles answers about one release, or about the whole project if fact has no version.
func (g *Gate) describeFiles(ctx context.Context, r *registry, fact *policy.Registry) (*StandIn, error) {
	if _, err := g.checkLocks(fact); err != nil {
		return nil, err
	}
	version := protocol.PyPIVersion(fact.Version)
	kept := leased.NewBytes(ctx, memory.Stream) // It goes back when the request ends.
	files, err := g.lookUpFiles(ctx, r, fact.Name, kept, func(file pageFile) bool {
		return version == "" || protocol.PyPIVersion(file.version) == version
	})
	if err != nil {
		return nil, err
	}
	files = g.pagePass(r, fact.Name).oldEnough(ctx, files)
	if len(files) == 0 {
		return nil, nil
	}
	answer := &StandIn{registry: r}
	if version == "" {
		answer.document, err = json.Marshal(newProjectDocument(fact.Name, files))
	} else {
		answer.document, err = json.Marshal(newReleaseDocument(fact, files))
	}
	return answer, err
}

// oldEnough leaves out the files that the age limit hides.
func (p *Pass) oldEnough(ctx context.Context, files []pageFile) []pageFile {
	if !p.gate.age.isSet() {
		return files
	}
	dates := &p.gate.named.dates
	if slices.ContainsFunc(files, func(file pageFile) bool { return dates.get(p.listed(), file.name).IsZero() }) {
		_ = p.learnFrom(ctx, pypiProject, "") // Without a date, a file stays hidden.
	}
	return slices.DeleteFunc(files, func(file pageFile) bool { return !p.gate.age.allows(dates.get(p.listed(), file.name)) })
}

// A projectDocument is a page of the simple API (PEP 691).
type projectDocument struct {
	Meta  map[string]string `json:"meta"`
	Name  string            `json:"name"`
	Files []projectFile     `json:"files"`
}

type projectFile struct {
	Name   string            `json:"filename"`
	URL    string            `json:"url"`
	Hashes map[string]string `json:"hashes"`
	Python string            `json:"requires-python,omitempty"`
	Yanked bool              `json:"yanked"`
}

func newProjectDocument(name string, files []pageFile) projectDocument {
	document := projectDocument{Meta: map[string]string{"api-version": "1.0"}, Name: name}
	for _, file := range files {
		hashes := map[string]string{}
		if file.SHA256 != "" {
			hashes["sha256"] = file.SHA256
		}
		document.Files = append(document.Files, projectFile{file.name, file.Link, hashes, file.RequiresPython, file.IsYanked})
	}
	return document
}

// A releaseDocument is the part of the JSON API's answer that Poetry reads.
type releaseDocument struct {
	Info struct {
		Name    string `json:"name"`
		Version string `json:"version"`
		Summary string `json:"summary"`
		Python  string `json:"requires_python"`
		Yanked  bool   `json:"yanked"`
		// Requires stays null, which has Poetry read the dependencies from the files.
		Requires []string `json:"requires_dist"`
	} `json:"info"`
	Files []releaseFile `json:"urls"`
}

type releaseFile struct {
	Name    string            `json:"filename"`
	URL     string            `json:"url"`
	Type    string            `json:"packagetype"`
	Digests map[string]string `json:"digests"`
	Yanked  bool              `json:"yanked"`
}

func newReleaseDocument(release *policy.Registry, files []pageFile) (document releaseDocument) {
	document.Info.Name = release.Name
	document.Info.Version = release.Version
	document.Info.Python = files[0].RequiresPython
	document.Info.Yanked = !slices.ContainsFunc(files, func(file pageFile) bool { return !file.IsYanked })
	for _, file := range files {
		kind := "sdist"
		if strings.HasSuffix(file.name, ".whl") {
			kind = "bdist_wheel"
		}
		document.Files = append(document.Files, releaseFile{file.name, file.Link, kind, map[string]string{"sha256": file.SHA256}, file.IsYanked})
	}
	return document
}
