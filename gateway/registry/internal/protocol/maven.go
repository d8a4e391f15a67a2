package protocol

import (
	"regexp"
	"strings"
)

var maven = &Protocol{
	Name: "maven", parse: parseMaven,
	distinctive: mark(`(?:\.(?:pom|jar|aar|module)|/maven-metadata\.xml)(?:\.\w+)?$`, ".pom .jar .aar .module maven-"),
	agent:       mark(`^(?:Apache-Maven|Gradle|Coursier)/`, "Maven Gradle Coursier"),
}

var (
	mavenPath     = regexp.MustCompile(`^(?:\w[\w.+-]*/)+\w[\w.+-]*$`)
	mavenChecksum = regexp.MustCompile(`(?:\.asc|\.sigstore(?:\.json)?)?(?:\.(?:md5|sha1|sha256|sha512))?$`)
	// A classifier and an extension, both of which the publisher chooses.
	mavenSuffix = regexp.MustCompile(`^(?:-[\w.-]+)?\.((?:[a-z][a-z0-9-]{0,19}|7z)(?:\.(?:gz|bz2|xz|zst|zip))?)$`)
	// These list a repository's archetypes, and the groups that it has.
	mavenCatalog = regexp.MustCompile(`^(?:archetype-catalog\.xml|\.meta/prefixes\.txt)(?:\.(?:md5|sha1|sha256|sha512))?$`)
)

func parseMaven(path string) (operation, name, version string) {
	if mavenCatalog.MatchString(path) {
		return Metadata, "", ""
	}
	if !mavenPath.MatchString(path) {
		return "", "", ""
	}
	bare := mavenChecksum.ReplaceAllString(path, "")
	parts := strings.Split(bare, "/")
	file := parts[len(parts)-1]
	folders := parts[:len(parts)-1]
	coordinates := func(folders []string) string {
		return strings.Join(folders[:len(folders)-1], ".") + ":" + folders[len(folders)-1]
	}
	last := folders[len(folders)-1]
	switch {
	case file == "maven-metadata.xml" && len(folders) > 2 && strings.HasSuffix(last, "-SNAPSHOT"):
		return Metadata, coordinates(folders[:len(folders)-1]), last
	case file == "maven-metadata.xml":
		return Metadata, coordinates(folders), ""
	case len(folders) < 3:
		return "", "", ""
	}
	// A snapshot's files carry a time in place of that word.
	suffix, ok := strings.CutPrefix(file, folders[len(folders)-2]+"-"+strings.TrimSuffix(last, "-SNAPSHOT"))
	match := mavenSuffix.FindStringSubmatch(suffix)
	if !ok || match == nil {
		return "", "", ""
	}
	operation = Download
	if bare != path || match[1] == "pom" || match[1] == "module" {
		operation = Metadata
	}
	return operation, coordinates(folders[:len(folders)-1]), last
}
