package lockfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// nodePackages collects packages, and the first error.
type nodePackages struct {
	all []Package
	err error
}

func (n *nodePackages) add(name, version, resolved, integrity string) {
	if version == "" || version[0] < '0' || version[0] > '9' || resolved != "" && webURLs(resolved) == nil {
		return
	}
	hashes, err := fromIntegrity(integrity)
	resolved, fragment, _ := strings.Cut(resolved, "#")
	if strings.HasSuffix(resolved, ".git") {
		return
	}
	if hashes == nil && len(fragment) == 40 {
		hashes = []string{"sha1:" + fragment}
	}
	n.all = append(n.all, Package{Name: name, Version: version, Hashes: hashes, URLs: webURLs(resolved)})
	n.err = cmp.Or(n.err, err)
}

// splitName splits NAME@REST, where a scoped name starts with another @.
func splitName(spec string) (name, rest string) {
	if spec == "" {
		return "", ""
	}
	name, rest, _ = strings.Cut(spec[1:], "@")
	return spec[:1] + name, rest
}

// An npmURL may be false, which npm 5 and 6 wrote for some packages.
type npmURL string

func (u *npmURL) UnmarshalJSON(value []byte) error {
	if string(value) == "false" {
		return nil
	}
	return json.Unmarshal(value, (*string)(u))
}

// The first version of the format nests packages, and later ones list them by path.
type npmTree struct {
	Version, Integrity string
	Resolved           npmURL
	Dependencies       map[string]npmTree
}

func parseNPM(content []byte) (string, []Package, error) {
	var lock struct {
		LockfileVersion int
		Packages        map[string]struct {
			Name, Version, Integrity string
			Resolved                 npmURL
		}
		Dependencies json.RawMessage
	}
	if err := json.Unmarshal(content, &lock); err != nil {
		return "", nil, damaged(err)
	}
	if lock.LockfileVersion == 0 {
		return "", nil, errors.New("it has no lockfileVersion: name the lockfile, not package.json")
	}
	var found nodePackages
	for path, entry := range lock.Packages {
		const folder = "node_modules/"
		if at := strings.LastIndex(path, folder); at >= 0 {
			found.add(cmp.Or(entry.Name, path[at+len(folder):]), entry.Version, string(entry.Resolved), entry.Integrity)
		}
	}
	if lock.Packages == nil && lock.Dependencies != nil {
		var tree npmTree
		if err := json.Unmarshal(lock.Dependencies, &tree.Dependencies); err != nil {
			return "", nil, damaged(err)
		}
		found.addTree(tree)
	}
	return "npm", found.all, found.err
}

func (n *nodePackages) addTree(tree npmTree) {
	for name, entry := range tree.Dependencies {
		if alias, ok := strings.CutPrefix(entry.Version, "npm:"); ok {
			name, entry.Version = splitName(alias)
		}
		n.add(name, entry.Version, string(entry.Resolved), entry.Integrity)
		n.addTree(entry)
	}
}

// pnpmKey matches /NAME/VERSION_PEERS, /NAME@VERSION(PEERS) and NAME@VERSION, from three versions of the format.
var pnpmKey = regexp.MustCompile(`^/?((?:@[^/]+/)?[^/@]+)[/@](\d[^_(]*)`)

// pnpmHost has + in the place of a port's colon.
var pnpmHost = regexp.MustCompile(`^[\w.-]+(\+\d+)?$`)

type pnpmEntry struct {
	// Name is set if the key does not start with it.
	Name       string
	Resolution struct{ Integrity, Tarball string }
}

func (n *nodePackages) addPNPM(key string, entry pnpmEntry) {
	// Before format 9, a key starts with the registry's host if that was not the default one.
	if host, rest, _ := strings.Cut(key, "/"); entry.Name != "" && entry.Resolution.Integrity != "" && pnpmHost.MatchString(host) {
		key = rest
	}
	match := pnpmKey.FindStringSubmatch(key)
	if match == nil || entry.Name != "" && entry.Name != match[1] {
		return
	}
	tarball := entry.Resolution.Tarball
	if !strings.Contains(tarball, ":") {
		tarball = "" // It is a path below the registry.
	}
	n.add(match[1], match[2], tarball, entry.Resolution.Integrity)
}

// parsePNPM reads every document, since pnpm locks itself and its plugins in one before the project's.
func parsePNPM(content []byte) (string, []Package, error) {
	var found nodePackages
	documents := yaml.NewDecoder(bytes.NewReader(content))
	for {
		var lock struct{ Packages map[string]pnpmEntry }
		err := documents.Decode(&lock)
		if errors.Is(err, io.EOF) {
			return "npm", found.all, found.err
		}
		if err != nil {
			return "", nil, damaged(err)
		}
		for key, entry := range lock.Packages {
			found.addPNPM(key, entry)
		}
	}
}

// parseBun reads JSON with trailing commas. That is valid YAML, whose parser also limits nesting.
func parseBun(content []byte) (string, []Package, error) {
	var lock struct{ Packages map[string][]yaml.Node }
	if err := yaml.Unmarshal(content, &lock); err != nil {
		return "", nil, damaged(err)
	}
	var found nodePackages
	for _, entry := range lock.Packages {
		// A registry's package is [NAME@VERSION, URL or "", dependencies, integrity].
		if len(entry) == 4 {
			name, version := splitName(entry[0].Value)
			found.add(name, version, entry[1].Value, entry[3].Value)
		}
	}
	return "npm", found.all, found.err
}

// parseBerry reads Yarn 2 and later, whose checksums are of its own repacked archives.
func parseBerry(content []byte) (string, []Package, error) {
	var lock map[string]struct{ Resolution string }
	if err := yaml.Unmarshal(content, &lock); err != nil {
		return "", nil, damaged(err)
	}
	var found nodePackages
	for _, entry := range lock {
		name, rest := splitName(entry.Resolution)
		if version, ok := strings.CutPrefix(rest, "npm:"); ok {
			version, _, _ = strings.Cut(version, "::")
			found.add(name, version, "", "")
		}
	}
	return "npm", found.all, found.err
}

func isFolder(source string) bool {
	return slices.ContainsFunc([]string{"file:", "link:", "./", "../", "/"}, func(prefix string) bool { return strings.HasPrefix(source, prefix) })
}

func parseYarn(content []byte) (string, []Package, error) {
	var found nodePackages
	var name, rest string
	fields := map[string]string{}
	for line := range strings.Lines(string(content) + "\nend") {
		if field, ok := strings.CutPrefix(line, "  "); ok {
			key, value, _ := strings.Cut(field, " ")
			fields[key] = strings.Trim(value, "\" \n")
		} else if line[0] != '#' && line[0] != '\n' {
			if !isFolder(rest) {
				found.add(name, fields["version"], fields["resolved"], fields["integrity"])
			}
			clear(fields)
			name, rest = splitName(strings.TrimLeft(line, `"`))
			if strings.HasPrefix(rest, "npm:") {
				name, _ = splitName(rest[len("npm:"):])
			}
		}
	}
	return "npm", found.all, found.err
}
