# GitHub by repository ("owner/name") and branch.
package postern.lib.github

import data.postern.lib.http

# Clone and fetch.
fetch(repo) if {
	input.origin == "https://github.com"
	input.git.operation == "fetch"
	input.git.repo == lower(repo)
}

# Create or move branches whose names start with prefix. No tag, and no deletion.
push(repo, prefix) if {
	input.origin == "https://github.com"
	input.git.operation == "push"
	input.git.repo == lower(repo)
	every ref in input.git.refs {
		startswith(ref.name, concat("", ["refs/heads/", prefix]))
		not ref.delete
	}
}

# Read through the REST API.
read(repo) if {
	input.origin == "https://api.github.com"
	_repo == lower(repo)
	http.read_only
}

# Open a pull request. Merging is another call, which nothing here allows.
open_pull_request(repo) if {
	input.origin == "https://api.github.com"
	input.method == "POST"
	_repo == lower(repo)
	_below_repo == ["pulls"]
}

# Comment on an issue or a pull request.
comment(repo) if {
	input.origin == "https://api.github.com"
	input.method == "POST"
	_repo == lower(repo)
	["issues", _, "comments"] = _below_repo
}

_repo := lower(concat("/", array.slice(input.segments, 1, 3))) if input.segments[0] == "repos"

_below_repo := array.slice(input.segments, 3, count(input.segments))
