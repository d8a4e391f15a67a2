package protocol

import (
	"regexp"

	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

var golang = &Protocol{
	Name: "go", parse: parseGo,
	distinctive: mark(`/@v/|/@latest$|(?:^|/)sumdb/`, "/@ sumdb/"),
	agent:       mark(`^GoCommand/`, "GoCommand"),
}

var (
	goPath = regexp.MustCompile(`^([^@]+)/(?:@latest|@v/list|@v/([^/]+)\.(info|mod|zip))$`)
	// A proxy fetches from the checksum database that the path names, so only Go's own may stand there.
	goSums = regexp.MustCompile(`^sumdb/sum\.golang\.org/(?:supported|latest|tile/\d+/(?:\d+|data)(?:/x\d{3})*/\d{3}(?:\.p/\d+)?|lookup/([^@]+)@([^/]+))$`)
)

var toolchainVersion = regexp.MustCompile(`^v0\.0\.1-go1\.\d{1,3}(?:(?:\.|rc|beta)\d{1,2})?\.[a-z0-9]{2,9}-[a-z0-9]{3,8}$`)

// IsGoToolchain reports whether a module is a release of Go itself. No go.sum lists one:
// go checks it against the checksum database.
func IsGoToolchain(name, version string) bool {
	return name == "golang.org/toolchain" && (version == "" || toolchainVersion.MatchString(version))
}

func parseGo(path string) (operation, name, version string) {
	match := goSums.FindStringSubmatch(path)
	if match != nil && match[1] == "" {
		return Metadata, "", ""
	}
	if match == nil {
		match = goPath.FindStringSubmatch(path)
		if match == nil {
			return "", "", ""
		}
	}
	name, err := module.UnescapePath(match[1])
	if err != nil {
		return "", "", ""
	}
	if match[2] == "" {
		return Metadata, name, ""
	}
	// Only .info may ask about a branch or a commit.
	isInfo := len(match) > 3 && match[3] == "info"
	version, err = module.UnescapeVersion(match[2])
	if err != nil || !isInfo && !semver.IsValid(version) {
		return "", "", ""
	}
	if len(match) > 3 && match[3] == "zip" {
		return Download, name, version
	}
	return Metadata, name, version
}
