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

test_arguments_are_understood_as_people_write_them if {
	every url in ["HTTPS://Repo.example:443/npm", "repo.example"] {
		registry.read("NPM", url) with input as request("/npm/left-pad", "metadata")
	}
	not registry.read("npm", "https://repo.example:8443") with input as request("/npm/left-pad", "metadata")
}

test_an_unknown_ecosystem_fails if {
	every name in ["pip", {"npm"}, null] {
		is_object(registry._ecosystem(name)) with data.postern.lib.argument.conflict as [1]
	}
}
