# GitHub by repository ("owner/name") and branch.
#
# Each rule opens with its origin, so that Postern can remember its decisions about other hosts.
package postern.lib.github

import data.postern.lib.argument
import data.postern.lib.github_graphql
import data.postern.lib.http

# Clone and fetch, with LFS. Download archives and single files.
fetch(repo) if {
	input.origin == "https://github.com"
	input.git.operation == "fetch"
	input.git.repo == _name(repo)
}

fetch(repo) if {
	input.origin == "https://github.com"
	_posts_to_lfs(repo, ["objects", "batch"])
	input.json.operation == "download"
}

fetch(repo) if _downloads(repo)

# Create or move branches whose names start with prefix. No tag, and no deletion. "" is every branch.
push(repo, prefix) if {
	input.origin == "https://github.com"
	input.git.operation == "push"
	input.git.repo == _name(repo)
	start := _ref_prefix(prefix)
	every ref in input.git.refs {
		startswith(ref.name, start)
		not ref.delete
	}
}

# An LFS object belongs to no branch.
push(repo, _) if {
	input.origin == "https://github.com"
	_posts_to_lfs(repo, ["objects", "batch"])
	input.json.operation == "upload"
}

push(repo, _) if {
	input.origin == "https://github.com"
	_posts_to_lfs(repo, ["locks", "verify"])
}

push(repo, _) if {
	input.origin == "https://github-cloud.s3.amazonaws.com"
	input.method == "PUT"
	input.github.upload == _name(repo)
}

push(repo, _) if {
	input.origin == "https://lfs.github.com"
	input.method == "POST"
	input.github.upload == _name(repo)
}

# Read through the REST and GraphQL APIs. Download archives, single files and the assets of releases.
read(repo) if {
	input.origin == "https://api.github.com"
	_api_repo == _name(repo)
	http.read_only
	not input.github.compares_fork
}

read(repo) if {
	input.origin == "https://api.github.com"
	_is_graphql
	github_graphql.reads(_name(repo))
}

# gh auth status finds the token's scopes here.
read(_) if {
	input.origin == "https://api.github.com"
	array.slice(input.segments, 0, 2) in {[], [""]}
	http.read_only
}

read(repo) if {
	input.origin == "https://github.com"
	array.slice(input.segments, 2, 4) == ["releases", "download"]
	_gets_file(repo, 0)
}

read(repo) if _downloads(repo)

# Search issues and pull requests. Only the text of a search keeps it within the repository, so read does not include it.
search(repo) if {
	input.origin == "https://api.github.com"
	_is_graphql
	github_graphql.searches(_name(repo))
}

# Open a pull request from a branch of the same repository. Merging is another call, which nothing here allows.
open_pull_request(repo) if open_pull_request_from(repo, repo)

# The same, and also from a branch of a fork.
open_pull_request_from(repo, fork) if {
	input.origin == "https://api.github.com"
	input.method == "POST"
	_api_repo == _name(repo)
	_below_repo == ["pulls"]
	not _has_query
	not _has_other_head(_name(fork))
	not _converts_issue
}

open_pull_request_from(repo, fork) if {
	input.origin == "https://api.github.com"
	_is_graphql
	github_graphql.opens_pull_request(_name(repo), _name(fork))
}

# Comment on an issue or a pull request.
comment(repo) if {
	input.origin == "https://api.github.com"
	input.method == "POST"
	_api_repo == _name(repo)
	["issues", _, "comments"] = _below_repo
}

comment(repo) if {
	input.origin == "https://api.github.com"
	_is_graphql
	github_graphql.comments(_name(repo))
}

_downloads(repo) if {
	input.origin == "https://github.com"
	input.segments[2] in {"archive", "raw"}
	_gets_file(repo, 0)
}

_downloads(repo) if {
	input.origin == "https://codeload.github.com"
	_gets_file(repo, 0)
}

_downloads(repo) if {
	input.origin == "https://raw.githubusercontent.com"
	_gets_file(repo, 0)
}

_downloads(repo) if {
	input.origin == "https://media.githubusercontent.com"
	input.segments[0] == "media"
	_gets_file(repo, 1)
}

_downloads(repo) if {
	input.origin == "https://github-cloud.githubusercontent.com"
	_follows_link(repo)
}

_downloads(repo) if {
	input.origin == "https://github-cloud.s3.amazonaws.com"
	_follows_link(repo)
}

_downloads(repo) if {
	input.origin == "https://objects.githubusercontent.com"
	_follows_link(repo)
}

_downloads(repo) if {
	input.origin == "https://release-assets.githubusercontent.com"
	_follows_link(repo)
}

_gets_file(repo, start) if {
	_repo_at(start) == _name(repo)
	http.read_only
}

_follows_link(repo) if {
	input.github.download == _name(repo)
	http.read_only
}

_posts_to_lfs(repo, call) if {
	input.method == "POST"
	array.slice(input.segments, 2, count(input.segments)) == array.concat(["info", "lfs"], call)
	trim_suffix(_repo_at(0), ".git") == _name(repo)
}

_is_graphql if {
	input.method == "POST"
	input.path == "/graphql"
}

_has_query if input.query[_]

# This would turn an issue into the pull request, which is an edit.
_converts_issue if input.json.issue != null

# A body that is a form or a list may name a head that the next two rules cannot see.
_has_other_head(_) if {
	input.content_length != 0
	not input.json.head
}

_has_other_head(repo) if {
	head := input.json.head
	not github_graphql.is_branch_of(repo, head)
}

_has_other_head(repo) if {
	head_repo := input.json.head_repo
	not _is_spelt(repo, head_repo)
}

_is_spelt(repo, text) if lower(text) in {repo, split(repo, "/")[1]}

# "owner/name" in lower case, also from the repository's URL.
_name(repo) := name if {
	is_string(repo)
	path := regex.replace(lower(trim_space(repo)), `^(https://|ssh://)?(git@)?github\.com[/:]`, "")
	name := trim_suffix(trim(path, "/"), ".git")
	regex.match(`^[\w-]+/[\w.-]+$`, name)
} else := {"write one GitHub repository as owner/name": n | some n in argument.conflict}

_ref_prefix(prefix) := concat("", ["refs/heads/", branch]) if {
	is_string(prefix)
	branch := trim_right(trim_prefix(prefix, "refs/heads/"), "*")
	not regex.match(`^(/|refs/)|[\s~^:?*[\\]`, branch)
} else := {"write the start of a branch's name, as in agent/": n | some n in argument.conflict}

_repo_at(start) := lower(concat("/", array.slice(input.segments, start, start + 2)))

_api_repo := lower(concat("/", array.slice(input.segments, 1, 3))) if input.segments[0] == "repos"

# The next page of a list is below /repositories/NUMBER.
_api_repo := input.github.ids[input.segments[1]] if input.segments[0] == "repositories"

_below_repo := array.slice(input.segments, {"repos": 3, "repositories": 2}[input.segments[0]], count(input.segments))
