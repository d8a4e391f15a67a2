package image

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"postern/internal/text"
)

// source is one suite of one apt repository.
type source struct {
	url      *url.URL // may hold a password
	suite    string
	parts    []string // components
	signedBy string
	trusted  bool
}

// line is the source as sources.list has it.
func (s source) line() string {
	var options []string
	if s.signedBy != "" {
		options = append(options, "signed-by="+s.signedBy)
	}
	if s.trusted {
		options = append(options, "trusted=yes")
	}
	words := []string{"deb"}
	if options != nil {
		words = append(words, "["+strings.Join(options, " ")+"]")
	}
	return strings.Join(slices.Concat(words, []string{s.url.String(), s.suite}, s.parts), " ") + "\n"
}

// public is the source without its credentials.
func (s source) public() source {
	s.url = &url.URL{Scheme: s.url.Scheme, Host: s.url.Host, Path: strings.TrimSuffix(s.url.Path, "/")}
	return s
}

func (s source) key() string { return s.public().url.String() + " " + s.suite }

func (s source) hasOwnKey() bool {
	return s.signedBy != "" && !strings.HasPrefix(filepath.Base(s.signedBy), "debian-archive-")
}

// readSources returns the enabled HTTP and HTTPS sources under apt's folder.
func readSources(etcApt string) []source {
	files, _ := filepath.Glob(filepath.Join(etcApt, "sources.list.d", "*"))
	var sources []source
	for _, file := range append([]string{filepath.Join(etcApt, "sources.list")}, files...) {
		data, err := os.ReadFile(file)
		if err != nil {
			continue
		}
		content := string(text.Clean(data))
		switch filepath.Ext(file) {
		case ".list":
			sources = append(sources, parseOneLine(content)...)
		case ".sources":
			sources = append(sources, parseDeb822(content)...)
		}
	}
	return sources
}

var oneLine = regexp.MustCompile(`(?m)^[ \t]*deb[ \t]+(?:\[([^\]\n]*)\])?([^#\n]*)`)

func parseOneLine(content string) []source {
	var sources []source
	for _, match := range oneLine.FindAllStringSubmatch(content, -1) {
		words := strings.Fields(match[2])
		if len(words) < 3 {
			continue
		}
		fields := map[string]string{"uris": words[0], "suites": words[1], "components": strings.Join(words[2:], " ")}
		for option := range strings.FieldsSeq(match[1]) {
			name, value, _ := strings.Cut(option, "=")
			fields[name] = value
		}
		sources = append(sources, expand(fields)...)
	}
	return sources
}

func parseDeb822(content string) []source {
	var sources []source
	fields, last := map[string]string{}, ""
	for line := range strings.SplitSeq(content+"\n", "\n") {
		switch {
		case strings.HasPrefix(line, "#"):
		case strings.TrimSpace(line) == "":
			if slices.Contains(strings.Fields(fields["types"]), "deb") && !isFalse(fields["enabled"]) {
				sources = append(sources, expand(fields)...)
			}
			fields = map[string]string{}
		case line[0] == ' ' || line[0] == '\t':
			fields[last] = strings.TrimSpace(fields[last] + line)
		default:
			name, value, _ := strings.Cut(line, ":")
			last = strings.ToLower(name)
			fields[last] = strings.TrimSpace(value)
		}
	}
	return sources
}

func isFalse(value string) bool {
	return slices.Contains([]string{"no", "false", "off", "0"}, strings.ToLower(value))
}

func expand(fields map[string]string) []source {
	if strings.ContainsAny(fields["signed-by"], " \t") {
		return nil // an inline key, which Debian's own sources never have
	}
	var sources []source
	for uri := range strings.FieldsSeq(fields["uris"]) {
		address, err := url.Parse(firstMirror(uri))
		if err != nil || address.Scheme != "http" && address.Scheme != "https" {
			continue
		}
		for suite := range strings.FieldsSeq(fields["suites"]) {
			sources = append(sources, source{
				url:      address,
				suite:    suite,
				parts:    strings.Fields(fields["components"]),
				signedBy: fields["signed-by"],
				trusted:  fields["trusted"] == "yes",
			})
		}
	}
	return sources
}

// firstMirror follows the mirror lists that Debian's cloud images use.
func firstMirror(uri string) string {
	path, isList := strings.CutPrefix(uri, "mirror+file:")
	if !isList {
		return uri
	}
	list, _ := os.ReadFile(filepath.Clean(path))
	for line := range strings.Lines(string(list)) {
		if words := strings.Fields(line); len(words) > 0 && strings.HasPrefix(words[0], "http") {
			return words[0]
		}
	}
	return ""
}

// debianSources picks Debian's own archive of one release, with its updates.
// origins maps a source's key to the Origin of its Release file, where apt has
// fetched one. Without that, a key of its own marks a third party.
func debianSources(all []source, codename string, origins map[string]string) (suite string, chosen []source) {
	for _, suite := range []string{codename, "stable", "oldstable"} {
		chosen, hasBase, seen := []source(nil), false, map[string]bool{}
		for _, s := range all {
			origin, known := origins[s.key()]
			isDebian := origin == "Debian" || !known && !s.hasOwnKey()
			inRelease := s.suite == suite || s.suite == suite+"-updates" || s.suite == suite+"-security"
			if isDebian && inRelease && slices.Contains(s.parts, "main") && !seen[s.key()] {
				chosen, seen[s.key()] = append(chosen, s), true
				hasBase = hasBase || s.suite == suite
			}
		}
		if hasBase {
			return suite, chosen
		}
	}
	return "", nil
}
