# Package registries. --registry is stricter: it also trims headers and follows the registry's own links.
package postern.lib.registry

import data.postern.lib.http

# The request reads metadata or a package from the registry at url.
read(ecosystem, url) if {
	input.registry.ecosystem == ecosystem
	input.registry.operation in {"metadata", "download"}
	http.read_only
	startswith(concat("", [input.origin, input.path]), concat("", [trim_right(url, "/"), "/"]))
}

# The request uploads a package, to whatever host.
publishes if input.registry.operation == "publish"
