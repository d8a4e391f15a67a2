# GitHub by repository ("owner/name") and branch.
package postern.lib.github

import data.postern.lib.argument
import data.postern.lib.http

# Clone and fetch.
fetch(repo) if {
	input.origin == "https://github.com"
	input.git.operation == "fetch"
	input.git.repo == _name(repo)
}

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

# Read through the REST API.
read(repo) if {
	input.origin == "https://api.github.com"
	_repo == _name(repo)
	http.read_only
}

# Open a pull request. Merging is another call, which nothing here allows.
open_pull_request(repo) if {
	input.origin == "https://api.github.com"
	input.method == "POST"
	_repo == _name(repo)
	_below_repo == ["pulls"]
}

# Comment on an issue or a pull request.
comment(repo) if {
	input.origin == "https://api.github.com"
	input.method == "POST"
	_repo == _name(repo)
	["issues", _, "comments"] = _below_repo
}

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

_repo := lower(concat("/", array.slice(input.segments, 1, 3))) if input.segments[0] == "repos"

_below_repo := array.slice(input.segments, 3, count(input.segments))
