# A coding agent: one model, one repository, and its own branches. Add --registry for packages.
package postern.http

import data.postern.lib.github
import data.postern.lib.model

repo := "acme/site"

allow if {
	input.origin == "https://api.anthropic.com"
	model.anthropic("https://api.anthropic.com")
}

allow if {
	input.origin == "https://github.com"
	git_call
}

allow if {
	input.origin == "https://api.github.com"
	api_call
}

git_call if github.fetch(repo)

git_call if github.push(repo, "agent/")

api_call if github.read(repo)

api_call if github.open_pull_request(repo)

deny contains reason if {
	input.origin == "https://api.anthropic.com"
	some reason in model.refusals(set())
}

deny contains "the task has used up its tokens" if {
	input.origin == "https://api.anthropic.com"
	input.usage.tokens >= 20000000
}
