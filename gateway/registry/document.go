package registry

import (
	"net/http"
	"strings"

	"postern/gateway/registry/internal/listing"
	"postern/gateway/registry/internal/protocol"
)

// A document is a kind of metadata that has a part in dating versions.
type document uint8

const (
	otherDocument document = iota
	npmPackage
	npmVersion
	npmLatest
	pypiPage
	pypiProject
	goList
	goInfo
	goLatest
	cargoIndex
)

var readers = map[document]listing.Reader{
	npmPackage: listing.NPM, pypiPage: listing.PyPI, pypiProject: listing.PyPIProject,
	goList: listing.GoList, goInfo: listing.GoInfo, goLatest: listing.GoInfo, cargoIndex: listing.Cargo,
}

const simpleJSON = "application/vnd.pypi.simple.v1+json"

// documentAt says what one of the protocol's own reads is for.
func (p *Pass) documentAt(path string) document {
	fact := p.Fact
	if fact.Operation != protocol.Metadata || fact.Name == "" {
		return otherDocument
	}
	switch kind := fact.Ecosystem; {
	case kind == "npm" && fact.Version != "":
		return npmVersion
	case kind == "npm" && path[len(p.registry.base.Path)+1:] == fact.Name:
		return npmPackage
	case kind == "npm":
		return npmLatest
	case kind == "pypi" && fact.Version == "":
		return pypiPage
	case kind == "cargo":
		return cargoIndex
	case kind == "go" && strings.HasSuffix(path, "/@v/list"):
		return goList
	case kind == "go" && strings.HasSuffix(path, "/@latest"):
		return goLatest
	case kind == "go" && strings.HasSuffix(path, ".info"):
		return goInfo
	}
	return otherDocument
}

// readsDates reports whether the answer is held, and read for its dates.
func (p *Pass) readsDates() bool {
	return p.document != otherDocument && p.document != npmVersion && (p.lookup != nil || p.gate.age.isSet())
}

// askForDates asks for the whole document, in a form that has dates if the client can read one.
func (p *Pass) askForDates(header http.Header) {
	header.Set("Accept-Encoding", "gzip")
	switch {
	case p.document == npmPackage || p.document == pypiProject:
		// A client that asks for an abbreviated packument takes the full one too.
		header.Set("Accept", "application/json")
	case p.document == pypiPage && strings.Contains(header.Get("Accept"), "+json"):
		header.Set("Accept", simpleJSON+", text/html;q=0.1")
		p.hasAskedForJSON = true
	}
}
