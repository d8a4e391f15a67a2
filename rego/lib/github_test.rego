package postern.lib.github_test

import data.postern.lib.github

git(operation, refs) := {"origin": "https://github.com", "git": {"repo": "acme/site", "operation": operation, "refs": refs}}

ref(name) := {"name": name, "delete": false}

api(method, path) := {
	"origin": "https://api.github.com", "method": method, "segments": split(path, "/"),
	"content_length": 0, "upgrade": "",
}

test_fetch if {
	github.fetch("Acme/Site") with input as git("fetch", [])
	not github.fetch("acme/other") with input as git("fetch", [])
	not github.fetch("acme/site") with input as git("push", [])
}

test_push if {
	github.push("acme/site", "agent/") with input as git("push", [])
	github.push("acme/site", "agent/") with input as git("push", [ref("refs/heads/agent/x")])
	not github.push("acme/site", "agent/") with input as git("push", [ref("refs/heads/agent/x"), ref("refs/heads/main")])
	not github.push("acme/site", "agent/") with input as git("push", [ref("refs/tags/agent/x")])
	not github.push("acme/site", "agent/") with input as git("push", [{"name": "refs/heads/agent/x", "delete": true}])
}

test_read if {
	github.read("acme/site") with input as api("GET", "repos/ACME/site/issues")
	not github.read("acme/site") with input as api("GET", "repos/acme/site-secrets")
	not github.read("acme/site") with input as api("GET", "users/acme/site")
	not github.read("acme/site") with input as api("DELETE", "repos/acme/site")
}

test_a_pull_request_is_opened_but_not_merged if {
	github.open_pull_request("acme/site") with input as api("POST", "repos/acme/site/pulls")
	not github.open_pull_request("acme/site") with input as api("PUT", "repos/acme/site/pulls/1/merge")
	not github.open_pull_request("acme/site") with input as api("POST", "repos/acme/site/merges")
	not github.open_pull_request("acme/site") with input as api("POST", "repos/acme/site/pulls/1/reviews")
}

test_comment if {
	github.comment("acme/site") with input as api("POST", "repos/acme/site/issues/7/comments")
	not github.comment("acme/site") with input as api("POST", "repos/acme/site/issues/7/labels")
}

test_a_repository_is_understood_as_people_write_it if {
	every repo in ["acme/site.git", "/acme/site/", "https://GitHub.com/acme/site.git", "git@github.com:acme/site.git"] {
		github.fetch(repo) with input as git("fetch", [])
		github.read(repo) with input as api("GET", "repos/acme/site")
	}
}

test_a_prefix_is_understood_as_people_write_it if {
	every prefix in ["refs/heads/agent/", "agent/*"] {
		github.push("acme/site", prefix) with input as git("push", [ref("refs/heads/agent/x")])
		not github.push("acme/site", prefix) with input as git("push", [ref("refs/heads/main")])
	}
	github.push("acme/site", "") with input as git("push", [ref("refs/heads/main")])
}

test_other_arguments_fail if {
	every repo in ["", "site", "acme/*", "acme/site/pulls", "https://git.example/acme/site", {"acme/site"}, null] {
		is_object(github._name(repo)) with data.postern.lib.argument.conflict as [1]
	}
	every prefix in ["refs/tags/v", "/agent", "*/fix", {"agent/"}, null] {
		is_object(github._ref_prefix(prefix)) with data.postern.lib.argument.conflict as [1]
	}
}
