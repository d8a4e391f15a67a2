package protocol

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	// The groups are the epoch, the release, a pre-release's kind and number, the post-release, the development release and the build.
	pythonVersion = regexp.MustCompile(`^v?(?:(\d+)!)?(\d+(?:\.\d+)*)(?:[-_.]?(alpha|a|beta|b|preview|pre|c|rc)[-_.]?(\d*))?` +
		`(-\d+|[-_.]?(?:post|rev|r)[-_.]?\d*)?([-_.]?dev[-_.]?\d*)?(?:\+([a-z0-9]+(?:[-_.][a-z0-9]+)*))?$`)
	preReleases = map[string]string{"alpha": "a", "beta": "b", "c": "rc", "pre": "rc", "preview": "rc"}
)

// PyPIVersion is the same for all spellings of one version (PEP 440), such as 1.0-RC1 and 1.0.0rc1.
func PyPIVersion(version string) string {
	version = strings.ToLower(version)
	match := pythonVersion.FindStringSubmatch(version)
	if match == nil {
		return version
	}
	release := strings.Split(match[2], ".")
	for i, part := range release {
		release[i] = numberIn(part)
	}
	for len(release) > 1 && release[len(release)-1] == "0" {
		release = release[:len(release)-1]
	}
	normal := strings.Join(release, ".")
	if epoch := numberIn(match[1]); epoch != "0" {
		normal = epoch + "!" + normal
	}
	if kind := match[3]; kind != "" {
		normal += cmp.Or(preReleases[kind], kind) + numberIn(match[4])
	}
	if match[5] != "" {
		normal += ".post" + numberIn(match[5])
	}
	if match[6] != "" {
		normal += ".dev" + numberIn(match[6])
	}
	if match[7] != "" {
		normal += "+" + separators.ReplaceAllString(match[7], ".")
	}
	return normal
}

// numberIn returns the number that ends text, with no leading zero. It is 0 if there is none.
func numberIn(text string) string {
	return cmp.Or(strings.TrimLeftFunc(text, func(r rune) bool { return r < '1' || r > '9' }), "0")
}
