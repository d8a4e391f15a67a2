package postern.http_test

import data.postern.http

api(method, path) := {
	"origin": "https://api.github.com", "method": method, "segments": split(path, "/"),
	"content_length": 0, "upgrade": "",
}

git(operation, branch) := {"origin": "https://github.com", "git": {
	"repo": "acme/site", "operation": operation,
	"refs": [{"name": concat("", ["refs/heads/", branch]), "delete": false}],
}}

chat := {
	"origin": "https://api.anthropic.com", "method": "POST", "path": "/v1/messages",
	"model": {"api": "anthropic", "name": "m", "tools": {"guest": ["Bash"], "provider": []}},
}

searching := object.union(chat, {"model": {"tools": {"provider": ["web_search_20250305"]}}})

test_it_works_on_its_own_branches if {
	http.allow with input as git("fetch", "main")
	http.allow with input as git("push", "agent/fix")
	not http.allow with input as git("push", "main")
}

test_it_opens_pull_requests_but_does_not_merge if {
	http.allow with input as api("GET", "repos/acme/site/pulls")
	http.allow with input as api("POST", "repos/acme/site/pulls")
	not http.allow with input as api("PUT", "repos/acme/site/pulls/1/merge")
}

test_it_calls_the_model_within_its_budget if {
	http.allow with input as chat
	count(http.deny) == 0 with input as object.union(chat, {"usage": {"tokens": 1}})
	count(http.deny) == 1 with input as object.union(chat, {"usage": {"tokens": 20000000}})
}

test_it_is_told_which_tool_is_refused if {
	not http.allow with input as searching
	some reason in http.deny with input as searching
	contains(reason, "web_search_20250305")
}
