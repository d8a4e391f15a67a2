package registry

import (
	"fmt"
	"slices"
	"strings"

	"postern/dns/hostname"
)

// fileEndings are those of the packages that a lockfile or an index can keep on another host.
var fileEndings = map[string][]string{
	"npm":   {".tgz"},
	"pypi":  {".whl", ".whl.metadata", ".tar.gz"},
	"cargo": {".crate"},
}

// FileHint is [Gate.Hint] for a host that nothing has named yet. It is "" unless
// path looks like a package of one of the registries.
func (g *Gate) FileHint(host string, port uint16, path string) string {
	if port == 80 || port == 443 {
		port = 0
	}
	for _, r := range g.all() {
		if !slices.ContainsFunc(fileEndings[r.protocol.Name], func(ending string) bool { return strings.HasSuffix(path, ending) }) {
			continue
		}
		spec := Spec{Kind: r.protocol.Name, Hosts: r.hosts[1:]}
		if !r.fromHost {
			spec.URL = r.base.String()
		}
		return fmt.Sprintf("if this is a file of the %s registry, list its host, as in --registry %s,%s and add --lock FILE if only a lockfile names it",
			spec.Kind, spec, hostname.Join(host, port))
	}
	return ""
}
