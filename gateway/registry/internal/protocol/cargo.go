package protocol

import (
	"regexp"
	"strconv"
	"strings"
)

var cargo = &Protocol{
	Name: "cargo", parse: parseCargo,
	distinctive: mark(`\.crate$|(?:^|/)crates/[^/]+/[^/]+/download$`, "crate"),
	agent:       mark(`^cargo[/ ]`, "cargo"),
	publishing:  mark(`(?:^|/)api/v1/crates/new$`, "crates/new"),
}

// CargoConfig is the file of a sparse index that says where crates are.
const CargoConfig = "config.json"

var (
	crateName     = regexp.MustCompile(`^[A-Za-z][\w-]{0,63}$`)
	crateDownload = regexp.MustCompile(`^([A-Za-z][\w-]{0,63})(?:/(` + semanticVersion + `)/download|-(` + semanticVersion + `)\.crate)$`)
)

// CratePrefix returns the folders that an index keeps a crate in.
func CratePrefix(name string) string {
	switch len(name) {
	case 1, 2:
		return strconv.Itoa(len(name))
	case 3:
		return "3/" + name[:1]
	}
	return name[:2] + "/" + name[2:4]
}

func parseCargo(path string) (operation, name, version string) {
	if path == CargoConfig {
		return Metadata, "", ""
	}
	if match := crateDownload.FindStringSubmatch(path); match != nil {
		return Download, strings.ToLower(match[1]), match[2] + match[3]
	}
	name = path[strings.LastIndexByte(path, '/')+1:]
	if crateName.MatchString(name) && path == strings.ToLower(CratePrefix(name)+"/"+name) {
		return Metadata, name, ""
	}
	return "", "", ""
}
