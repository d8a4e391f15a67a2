# A CI job: it fetches the repository named by --label repo=OWNER/NAME, and uploads only its own artifacts.
package postern.http

import data.postern.lib.github
import data.postern.lib.http
import data.postern.lib.registry

allow if {
	input.origin == "https://github.com"
	github.fetch(input.sandbox.labels.repo)
}

allow if {
	input.origin == "https://artifacts.example"
	input.method == "PUT"
	http.path_under(concat("/", ["/builds", input.sandbox.id]))
}

alert contains "a CI job tried to publish a package" if registry.publishes
