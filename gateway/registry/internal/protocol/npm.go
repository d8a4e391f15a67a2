package protocol

import (
	"regexp"
	"strings"
)

var npm = &Protocol{
	Name: "npm", parse: parseNPM,
	distinctive: mark(`/-/.+\.tgz$|^@[^/]+/[^/]+$`, ".tgz @"),
	agent:       mark(`^(?:npm|yarn|pnpm|Bun)/|application/vnd\.npm\.`, "npm yarn Bun"),
}

const semanticVersion = `\d+\.\d+\.\d+(?:[-+][0-9A-Za-z.+-]+)?`

var (
	npmPath    = regexp.MustCompile(`^((?:@[A-Za-z0-9][\w.~-]*/_?)?_?[A-Za-z0-9][\w.~-]*)(?:/(latest|` + semanticVersion + `)|/-/(.+)\.tgz)?$`)
	npmVersion = regexp.MustCompile(`^` + semanticVersion + `$`)
)

func parseNPM(path string) (operation, name, version string) {
	match := npmPath.FindStringSubmatch(path)
	if match == nil || len(match[1]) > 214 {
		return "", "", ""
	}
	name = match[1]
	file := match[3]
	if file == "" {
		return Metadata, name, strings.TrimPrefix(match[2], "latest")
	}
	// Some registries repeat the scope in the file's name.
	for _, stem := range []string{name, name[strings.IndexByte(name, '/')+1:]} {
		if version, ok := strings.CutPrefix(file, stem+"-"); ok && npmVersion.MatchString(version) {
			return Download, name, version
		}
	}
	return "", "", ""
}
