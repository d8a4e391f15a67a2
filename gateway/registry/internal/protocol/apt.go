package protocol

import "regexp"

var apt = &Protocol{
	Name: "apt", parse: parseApt,
	distinctive: mark(`(?:^|/)dists/|\.u?deb$`, "dists/ deb"),
	agent:       mark(`^Debian APT-`, "APT-"),
}

var (
	aptIndex = regexp.MustCompile(`^dists/(?:\w[\w.+-]*/){1,6}(?:InRelease|Release(?:\.gpg)?|` +
		`(?:Packages|Sources|Translation-[\w@]+|(?:Contents|Commands)-[\w-]+|Components-\w+\.yml|icons-[\w@]+\.tar)(?:\.(?:gz|xz|bz2|lzma|lz4|zst))?|` +
		`[\w-]+\.diff/(?:Index|T-[\w.-]+\.gz)|by-hash/(?:MD5Sum|SHA1|SHA256|SHA512)/[0-9a-f]{32,128})$`)
	aptFile = regexp.MustCompile(`^(?:pool|dists)/(?:\w[\w.+-]*/){0,6}([a-z0-9][a-z0-9.+-]+)_(\d[\w.+~:-]*?)` +
		`(?:_[a-z0-9-]+\.(?:deb|udeb|ddeb)|\.dsc|(?:\.(?:orig(?:-[\w-]+)?|debian))?\.tar\.(?:gz|xz|bz2|zst)(?:\.asc)?|\.diff\.gz)$`)
)

func parseApt(path string) (operation, name, version string) {
	if aptIndex.MatchString(path) {
		return Metadata, "", ""
	}
	if match := aptFile.FindStringSubmatch(path); match != nil {
		return Download, match[1], match[2]
	}
	return "", "", ""
}
