# Package registries. --registry is stricter: it also trims headers and follows the registry's own links.
package postern.lib.registry

import data.postern.lib.argument
import data.postern.lib.http

# The request reads metadata or a package from the registry at url.
read(ecosystem, url) if {
	input.registry.ecosystem == _ecosystem(ecosystem)
	input.registry.operation in {"metadata", "download"}
	http.read_only
	base := argument.url(url)
	input.origin == base.origin
	startswith(input.path, concat("", [base.path, "/"]))
}

_ecosystem(name) := lower(name) if {
	is_string(name)
	lower(name) in {"npm", "pypi", "go", "cargo", "maven", "apt", "oci"}
} else := {"the ecosystems are npm, pypi, go, cargo, maven, apt and oci": n | some n in argument.conflict}

# The request uploads a package, to whatever host.
publishes if input.registry.operation == "publish"
