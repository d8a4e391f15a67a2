# A coding agent: one model, one repository, and its own branches. Add --registry for packages.
package postern.http

import data.postern.lib.github
import data.postern.lib.model

repo := "acme/site"

allow if {
	input.origin == "https://api.anthropic.com"
	model.anthropic("https://api.anthropic.com")
}

allow if github.fetch(repo)

allow if github.push(repo, "agent/")

allow if github.read(repo)

allow if github.open_pull_request(repo)

deny contains reason if {
	input.origin == "https://api.anthropic.com"
	some reason in model.refusals(set())
}

deny contains "the task has used up its tokens" if {
	input.origin == "https://api.anthropic.com"
	input.usage.tokens >= 20000000
}
