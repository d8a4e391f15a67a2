# For the library's own use: what keeps a call of GitHub's GraphQL API within one repository.
# Each repository here is "owner/name" in lower case.
package postern.lib.github_graphql

import data.postern.lib.github_fields

reads(repo) if {
	github_fields.all_in(github_fields.read)
	every root in input.graphql.fields {
		_queries(repo, root)
	}
}

searches(repo) if {
	github_fields.all_in(github_fields.search)
	every root in input.graphql.fields {
		_searches(repo, root)
	}
}

opens_pull_request(repo, from) if {
	github_fields.all_in(github_fields.open_pull_request)
	every root in input.graphql.fields {
		_opens(repo, from, root)
	}
}

comments(repo) if {
	github_fields.all_in(github_fields.comment)
	every root in input.graphql.fields {
		_comments(repo, root)
	}
}

# GitHub takes "owner:branch" for a branch of that owner's fork, whose content the pull request would then show.
is_branch_of(_, head) if regex.match(`^[^:]+$`, head)

is_branch_of(repo, head) if {
	[owner, _] := split(lower(head), ":")
	owner == split(repo, "/")[0]
}

_queries(_, root) if root.name in {"__type", "__typename", "viewer"}

_queries(repo, root) if {
	root.name == "repository"
	regex.match(`^[\w-]+/[\w.-]+$`, concat("/", [root.arguments.owner, root.arguments.name]))
	lower(concat("/", [root.arguments.owner, root.arguments.name])) == repo
}

_queries(repo, root) if {
	root.name == "node"
	input.github.ids[root.arguments.id] == repo
}

_searches(repo, root) if _queries(repo, root)

_searches(repo, root) if {
	root.name == "search"
	root.arguments.type in {"ISSUE", "ISSUE_ADVANCED"}
	_searches_only(repo, root.arguments.query)
}

_opens(repo, _, root) if _queries(repo, root)

_opens(repo, from, root) if {
	root.name == "createPullRequest"
	given := root.arguments.input
	input.github.ids[given.repositoryId] == repo
	input.github.ids[object.get(given, "headRepositoryId", given.repositoryId)] in {repo, from}
	is_branch_of(from, given.headRefName)
	is_branch_of(repo, given.baseRefName)
	object.keys(given) - _pull_request_keys == set()
}

_pull_request_keys := {
	"baseRefName", "body", "clientMutationId", "draft", "headRefName", "headRepositoryId",
	"maintainerCanModify", "repositoryId", "title",
}

_comments(repo, root) if _queries(repo, root)

_comments(repo, root) if {
	root.name == "addComment"
	input.github.ids[root.arguments.input.subjectId] == repo
	object.keys(root.arguments.input) - {"body", "clientMutationId", "subjectId"} == set()
}

# A search names the repository once, and all its other terms can only narrow it.
_searches_only(repo, query) if {
	count(query) <= 256
	regex.match(`^[ -~]+$`, query)

	# gh puts one pair of parentheses around the user's terms.
	regex.match(`^(\( [^()]+ \) )?[^()]+$`, query)
	terms := regex.find_n(`(?:[^ "]|"[^"]*"?)+`, lower(query), -1)
	scope := concat("", ["repo:", repo])
	scope in terms
	count(regex.find_n(`(repo|org|user|owner):`, lower(query), -1)) == 1
	every term in terms {
		_narrows(term, scope)
	}
}

_narrows(term, scope) if term in {scope, "(", ")"}

_narrows(term, _) if {
	regex.match(`^([\w#][\w.#/-]*|"[^"\\]+")$`, term)
	not term in {"not", "or"}
}

_narrows(term, _) if {
	[[_, qualifier]] := regex.find_all_string_submatch_n(`^-?([a-z-]+):(?:[\w.,@/*<>=\[\]-]+|"[^"\\]+")$`, term, 1)
	qualifier in _qualifiers
}

_qualifiers := {
	"assignee", "author", "base", "closed", "commenter", "comments", "created", "draft", "head", "in", "involves", "is",
	"label", "mentions", "merged", "milestone", "no", "reason", "review", "review-requested", "reviewed-by", "sort",
	"state", "status", "type", "updated",
}
