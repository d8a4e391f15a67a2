package protocol

import "regexp"

var oci = &Protocol{
	Name: "oci", parse: parseOCI,
	distinctive: mark(`(?:^|/)v2/(?:$|.+/(?:manifests|blobs)/)`, "v2/"),
	agent:       mark(`^(?:docker|containerd|containers|go-containerregistry|crane|buildkit|skopeo)/`, "docker container crane buildkit skopeo"),
	publishing:  mark(`(?:^|/)v2/.+/blobs/uploads(?:/|$)`, "/blobs/uploads"),
}

const (
	ociComponent = `[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*`
	ociName      = ociComponent + `(?:/` + ociComponent + `)*`
	ociDigest    = `sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}`
)

var (
	ociPath = regexp.MustCompile(`^v2/(` + ociName + `)/(?:manifests/(` + ociDigest + `|\w[\w.-]{0,127})|blobs/(` + ociDigest + `))$`)
	// OCIPullScope matches what a client asks a token service for in order to pull.
	OCIPullScope = regexp.MustCompile(`^repository:(` + ociName + `):pull$`)
)

func parseOCI(path string) (operation, name, version string) {
	match := ociPath.FindStringSubmatch(path)
	switch {
	case path == "v2/":
		return Metadata, "", ""
	case match == nil:
		return "", "", ""
	case match[3] != "":
		return Download, match[1], match[3]
	}
	return Metadata, match[1], match[2]
}
