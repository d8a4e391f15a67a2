package lockfile

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"postern/gateway/registry/internal/protocol"
)

type pythonFile struct {
	URL, Hash string
	Hashes    struct{ SHA256 string }
}

// parseTOML reads Cargo.lock, uv.lock, poetry.lock and pylock.toml.
func parseTOML(content []byte) (string, []Package, error) {
	if !bytes.Contains(content, []byte("\nrequires-python")) && !bytes.Contains(content, []byte("python-versions")) && !bytes.Contains(content, []byte("[[packages]]")) {
		return parseCargo(content)
	}
	type entry struct {
		Name, Version string
		Source        struct{ Registry string }
		Sdist         pythonFile
		Wheels, Files []pythonFile
	}
	var lock struct {
		Package, Packages []entry
		// Poetry kept the files here before its format 2.
		Metadata struct{ Files map[string][]pythonFile }
	}
	if err := toml.Unmarshal(content, &lock); err != nil {
		return "", nil, damaged(err)
	}
	var packages []Package
	for _, e := range slices.Concat(lock.Package, lock.Packages) {
		p := Package{Name: protocol.PyPIName(e.Name), Version: e.Version, Index: e.Source.Registry}
		files := slices.Concat(e.Wheels, e.Files, lock.Metadata.Files[e.Name])
		if e.Sdist != (pythonFile{}) {
			files = append(files, e.Sdist)
		}
		for _, file := range files {
			p.URLs = append(p.URLs, webURLs(file.URL)...)
			if hash := cmp.Or(file.Hash, "sha256:"+file.Hashes.SHA256); hash != "sha256:" {
				p.Hashes = append(p.Hashes, strings.ToLower(hash))
			}
		}
		// With no files it is the project itself, or comes from git or a folder.
		if len(files) > 0 {
			packages = append(packages, p)
		}
	}
	return "pypi", packages, nil
}

func parseCargo(content []byte) (string, []Package, error) {
	var lock struct {
		Package []struct{ Name, Version, Source, Checksum string }
	}
	if err := toml.Unmarshal(content, &lock); err != nil {
		return "", nil, damaged(err)
	}
	var packages []Package
	for _, e := range lock.Package {
		if !strings.HasPrefix(e.Source, "registry+") && !strings.HasPrefix(e.Source, "sparse+") {
			continue
		}
		p := Package{Name: strings.ToLower(e.Name), Version: e.Version}
		if e.Checksum != "" {
			p.Hashes = []string{"sha256:" + strings.ToLower(e.Checksum)}
		}
		packages = append(packages, p)
	}
	return "cargo", packages, nil
}
