package protocol

import (
	"regexp"
	"strings"
)

var pypi = &Protocol{
	Name: "pypi", parse: parsePyPI,
	distinctive: mark(`(?:^|/)simple/[^/]+/$|\.whl(?:\.metadata)?$|(?:^|/)packages/.+\.tar\.gz$`, "simple/ .whl .tar.gz"),
	agent:       mark(`^(?:pip|uv|poetry|twine|pdm)/|application/vnd\.pypi\.`, "pip uv/ poetry twine pdm pypi"),
	publishing:  mark(`(?:^|/)legacy/?$`, "legacy"),
}

var (
	pypiProject = regexp.MustCompile(`^simple/([A-Za-z0-9][\w.-]{0,200})/?$`)
	pypiWheel   = regexp.MustCompile(`^([A-Za-z0-9][\w.]*)-(\d[\w.!+]*)(?:-[\w.]+){3,4}\.whl$`)
	pypiSource  = regexp.MustCompile(`^([A-Za-z0-9][\w.-]*)-(\d[\w.!+]*?)\.(?:tar\.gz|tar\.bz2|tgz|zip)$`)
	separators  = regexp.MustCompile(`[-_.]+`)
)

// PyPIName returns the normal form of a project's name (PEP 503).
func PyPIName(name string) string { return separators.ReplaceAllString(strings.ToLower(name), "-") }

// parsePyPI takes the index to be at simple/. Files have no fixed place.
func parsePyPI(path string) (operation, name, version string) {
	if match := pypiProject.FindStringSubmatch(path); match != nil {
		return Metadata, PyPIName(match[1]), ""
	}
	file, isMetadata := strings.CutSuffix(path, ".metadata")
	match := pypiWheel.FindStringSubmatch(file)
	if match == nil {
		match = pypiSource.FindStringSubmatch(file)
	}
	switch {
	case match == nil:
		return "", "", ""
	case isMetadata:
		return Metadata, PyPIName(match[1]), match[2]
	}
	return Download, PyPIName(match[1]), match[2]
}
