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

call(method, url, more) := object.union(
	{
		"origin": concat("", ["https://", parts[0]]), "method": method, "path": concat("", ["/", concat("/", segments)]),
		"segments": segments, "content_length": 0, "upgrade": "",
	},
	more,
) if {
	parts := split(url, "/")
	segments := array.slice(parts, 1, count(parts))
}

test_files_of_the_repository_alone if {
	every url in [
		"github.com/acme/site/archive/main.zip", "github.com/acme/site/raw/main/a", "codeload.github.com/acme/site/zip/main",
		"raw.githubusercontent.com/acme/site/main/a", "media.githubusercontent.com/media/acme/site/main/a",
	] {
		github.fetch("acme/site") with input as call("GET", url, {})
		github.read("acme/site") with input as call("GET", url, {})
		not github.fetch("acme/other") with input as call("GET", url, {})
		not github.fetch("acme/site") with input as call("POST", url, {})
	}
	github.read("acme/site") with input as call("GET", "github.com/acme/site/releases/download/v1/a", {})
	not github.read("acme/site") with input as call("GET", "github.com/acme/site/settings", {})
}

test_a_signed_url_must_have_been_given_for_the_repository if {
	every host in [
		"github-cloud.githubusercontent.com", "github-cloud.s3.amazonaws.com",
		"objects.githubusercontent.com", "release-assets.githubusercontent.com",
	] {
		github.fetch("acme/site") with input as call("GET", host, {"github": {"download": "acme/site"}})
		not github.fetch("acme/site") with input as call("GET", host, {"github": {"download": "", "upload": "acme/site"}})
	}
}

test_an_lfs_upload_needs_push if {
	batch := "github.com/acme/site.git/info/lfs/objects/batch"
	github.fetch("acme/site") with input as call("POST", batch, {"json": {"operation": "download"}})
	every request in [
		call("POST", batch, {"json": {"operation": "upload"}}),
		call("POST", "github.com/acme/site.git/info/lfs/locks/verify", {}),
		call("PUT", "github-cloud.s3.amazonaws.com/a", {"github": {"upload": "acme/site"}}),
		call("POST", "lfs.github.com/a", {"github": {"upload": "acme/site"}}),
	] {
		github.push("acme/site", "agent/") with input as request
		not github.push("acme/other", "agent/") with input as request
		not github.fetch("acme/site") with input as request
	}
}

test_a_next_page_needs_a_known_number if {
	known := {"github": {"ids": {"7": "acme/site"}}}
	github.read("acme/site") with input as call("GET", "api.github.com/repositories/7/issues", known)
	not github.read("acme/site") with input as call("GET", "api.github.com/repositories/8/issues", known)
}

test_the_root_of_the_api_is_read if {
	github.read("acme/site") with input as call("GET", "api.github.com/", {})
}

test_no_comparison_with_a_fork if {
	url := "api.github.com/repos/acme/site/compare/main...x"
	github.read("acme/site") with input as call("GET", url, {"github": {"compares_fork": false}})
	not github.read("acme/site") with input as call("GET", url, {"github": {"compares_fork": true}})
}

pull(json) := call("POST", "api.github.com/repos/acme/site/pulls", {"json": json})

test_a_head_in_a_fork_needs_that_fork_named if {
	github.open_pull_request("acme/site") with input as pull({"head": "Acme:agent/x", "head_repo": "site"})
	github.open_pull_request_from("acme/site", "bot/site") with input as pull({"head": "bot:agent/x"})
	every json in [{"head": "bot:agent/x"}, {"head": ["x"]}, {"head": "x", "head_repo": "other"}, {"head": "x", "issue": 1}] {
		not github.open_pull_request("acme/site") with input as pull(json)
	}
	not github.open_pull_request("acme/site") with input as object.union(pull({}), {"query": {"head": ["bot:x"]}})
	not github.open_pull_request("acme/site") with input as object.union(pull([]), {"content_length": 2})
}

# A request with one root field, and one path below it.
graphql(operation, path, arguments) := call("POST", "api.github.com/graphql", {
	"github": {"ids": {"own": "acme/site", "fork": "bot/site"}},
	"graphql": {
		"fields": [{"name": names[0], "arguments": arguments}],
		"all_fields": [{"operation": operation, "name": name, "path": array.slice(names, 0, i + 1)} | some i, name in names],
	},
}) if {
	names := split(path, ".")
}

test_a_query_has_only_listed_fields_of_the_repository if {
	site := {"owner": "Acme", "name": "site"}
	github.read("acme/site") with input as graphql("query", "repository.issues.nodes.author.__typename", site)
	github.read("acme/site") with input as graphql("query", "viewer.login", {})
	github.read("acme/site") with input as graphql("query", "node.title", {"id": "own"})
	not github.read("acme/site") with input as graphql("query", "node.title", {"id": "fork"})
	not github.read("acme/site") with input as graphql("query", "repository.owner.repository.id", site)
	not github.read("acme/other") with input as graphql("query", "repository.id", site)
	every path in ["repository.id", "repository.pullRequest.url"] {
		github.comment("acme/site") with input as graphql("query", path, site)
		github.open_pull_request("acme/site") with input as graphql("query", path, site)
	}
	not github.comment("acme/site") with input as graphql("query", "repository.issue.body", site)
}

commenting(id) := graphql("mutation", "addComment.commentEdge.node.url", {"input": {"subjectId": id, "body": "own"}})

opening(more) := graphql("mutation", "createPullRequest.pullRequest.url", {"input": object.union(
	{"repositoryId": "own", "baseRefName": "main", "headRefName": "agent/x"},
	more,
)})

test_a_mutation_needs_a_known_id if {
	github.comment("acme/site") with input as commenting("own")
	not github.comment("acme/site") with input as commenting("fork")
	not github.read("acme/site") with input as commenting("own")
	github.open_pull_request("acme/site") with input as opening({})
	github.open_pull_request_from("acme/site", "bot/site") with input as opening({"headRepositoryId": "fork"})
	every more in [{"repositoryId": "new"}, {"headRepositoryId": "fork"}, {"headRefName": "bot:x"}, {"merge": true}] {
		not github.open_pull_request("acme/site") with input as opening(more)
	}
}

searching(text) := graphql("query", "search.nodes.title", {"type": "ISSUE", "query": text})

test_a_search_can_only_narrow_the_repository if {
	github.search("acme/site") with input as graphql("query", "repository.hasIssuesEnabled", {"owner": "acme", "name": "site"})
	every text in ["repo:acme/site", `( fix "a b" ) label:"good first" -author:me repo:Acme/site`] {
		github.search("acme/site") with input as searching(text)
		not github.read("acme/site") with input as searching(text)
	}
	every text in [
		"fix", "repo:acme/site2", "-repo:acme/site", "NOT repo:acme/site", "repo:acme/site OR fix", "repo:acme/site org:acme",
		`"a repo:acme/site b"`, "a' repo:acme/site b'", ") repo:acme/site (", "repo:acme/site project:acme/1", "repo:acme/site\tfix",
	] {
		not github.search("acme/site") with input as searching(text)
	}
}
