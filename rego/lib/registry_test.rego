package postern.lib.registry_test

import data.postern.lib.registry

request(path, operation) := {
	"origin": "https://repo.example", "path": path, "method": "GET", "content_length": 0, "upgrade": "",
	"registry": {"ecosystem": "npm", "operation": operation},
}

test_read if {
	registry.read("npm", "https://repo.example/npm/") with input as request("/npm/left-pad", "metadata")
	not registry.read("npm", "https://repo.example/npm") with input as request("/npm-private/left-pad", "metadata")
	not registry.read("npm", "https://repo.example/npm") with input as request("/npm/-/v1/search", "other")
	not registry.read("pypi", "https://repo.example/npm") with input as request("/npm/left-pad", "metadata")
}

test_publishes if {
	registry.publishes with input as request("/npm/left-pad", "publish")
	not registry.publishes with input as request("/npm/left-pad", "download")
}
