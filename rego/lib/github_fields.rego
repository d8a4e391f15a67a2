# For the library's own use: the fields of GitHub's GraphQL API that each rule allows, as trees of their names.
#
# No path leads on from an owner, a user or a linked item, since from those all of GitHub can be reached.
package postern.lib.github_fields

# Every field of the document is in a tree.
all_in(tree) if {
	every field in input.graphql.all_fields {
		_is_in(tree[field.operation], field)
	}
}

_is_in(_, field) if field.name == "__typename"

_is_in(tree, field) if object.get(tree, field.path, false)

read := {"query": object.union(_about_server, {
	"repository": _repository,
	"node": _item,
})}

search := {"query": {"search": object.union(_list(_item), _leaves("issueCount")), "repository": _leaves("hasIssuesEnabled")}}

open_pull_request := {"query": _lookups, "mutation": {"createPullRequest": {"pullRequest": _leaves("id number url")}}}

comment := {"query": _lookups, "mutation": {"addComment": {"commentEdge": {"node": _leaves("id url")}}}}

# What gh asks before it writes: where a thing is, but not what it says.
_lookups := object.union(_about_server, {"repository": object.union(_repository_summary, {
	"parent": _repository_summary,
	"issue": _item_address,
	"issueOrPullRequest": _item_address,
	"pullRequest": _item_address,
	"pullRequests": _list(_item_address),
	"pullRequestTemplates": _leaves("body filename"),
})})

_about_server := {
	"viewer": _leaves("login"),
	"__type": {"fields": _leaves("name"), "enumValues": _leaves("name")},
}

_repository_summary := _object(
	`databaseId description hasIssuesEnabled hasWikiEnabled id isPrivate mergeCommitAllowed name nameWithOwner
	rebaseMergeAllowed squashMergeAllowed sshUrl url viewerPermission`,
	{"defaultBranchRef": _leaves("name"), "owner": _leaves("id login")},
)

_repository_name := _object("id name nameWithOwner", {"owner": _leaves("id login")})

_repository := object.union(_repository_summary, _object(
	`archivedAt createdAt deleteBranchOnMerge diskUsage forkCount hasDiscussionsEnabled hasProjectsEnabled homepageUrl
	isArchived isBlankIssuesEnabled isEmpty isFork isInOrganization isMirror isSecurityPolicyEnabled isTemplate
	isUserConfigurationRepository mirrorUrl openGraphImageUrl pushedAt securityPolicyUrl stargazerCount updatedAt
	usesCustomOpenGraphImage viewerCanAdminister viewerDefaultCommitEmail viewerDefaultMergeMethod viewerHasStarred
	viewerPossibleCommitEmails viewerSubscription visibility`,
	{
		"assignableUsers": _list(_user),
		"codeOfConduct": _leaves("key name url"),
		"contactLinks": _leaves("about name url"),
		"fundingLinks": _leaves("platform url"),
		"issue": _item,
		"issueOrPullRequest": _item,
		"issueTemplates": _leaves("about body name title"),
		"issues": _list(_item),
		"labels": _list(_label),
		"languages": {"edges": _object("size", {"node": _leaves("name")})},
		"latestRelease": _release,
		"licenseInfo": _leaves("key name nickname"),
		"mentionableUsers": _list(_user),
		"milestones": _list(_milestone),
		"parent": _repository_summary,
		"primaryLanguage": _leaves("name"),
		"projects": _list(_leaves("body id name number resourcePath")),
		"projectsV2": _list(_leaves("closed id number resourcePath title url")),
		"pullRequest": _item,
		"pullRequestTemplates": _leaves("body filename"),
		"pullRequests": _list(_item),
		"release": _release,
		"releases": _list(_release),
		"repositoryTopics": _list({"topic": _leaves("name")}),
		"templateRepository": _repository_name,
		"watchers": _leaves("totalCount"),
	},
))

# An item is an issue or a pull request. A path does not show which, so they share a tree.
_item_address := _object("baseRefName headRefName id isCrossRepository number state url", {"headRepositoryOwner": _user})

_item := object.union(_item_address, _object(
	`additions baseRefOid body changedFiles closed closedAt createdAt deletions fullDatabaseId headRefOid isDraft
	isInMergeQueue isMergeQueueEnabled isPinned maintainerCanModify mergeStateStatus mergeable mergedAt reviewDecision
	stateReason title updatedAt`,
	{
		"assignees": _list(_user),
		"author": _user,
		"autoMergeRequest": _object("authorEmail commitBody commitHeadline enabledAt mergeMethod", {"enabledBy": _user}),
		"baseRef": {"branchProtectionRule": _leaves("requiresStrictStatusChecks")},
		"blockedBy": _list(_linked_issue),
		"blocking": _list(_linked_issue),
		"closedByPullRequestsReferences": _list(_mentioned_item),
		"closingIssuesReferences": _list(_mentioned_item),
		"comments": _list(_comment),
		"commits": _list({"commit": _commit}),
		"files": _list(_leaves("additions changeType deletions path")),
		"headRepository": _repository_name,
		"issueType": _leaves("color description id name"),
		"labels": _list(_label),
		"latestReviews": _list(_review),
		"mergeCommit": _leaves("oid"),
		"mergedBy": _user,
		"milestone": _milestone,
		"parent": _linked_issue,
		"potentialMergeCommit": _leaves("oid"),
		"projectCards": _list({"column": _leaves("name"), "project": _leaves("name")}),
		"projectItems": _list(_object("id", {"fieldValueByName": _leaves("name optionId"), "project": _leaves("id title")})),
		"reactionGroups": _reactions,
		"reviewRequests": _list({"requestedReviewer": _object("login name slug", {"organization": _leaves("login")})}),
		"reviews": _list(_review),
		"subIssues": _list(_linked_issue),
		"subIssuesSummary": _leaves("completed percentCompleted total"),
	},
))

# A guest can mention any item in a pull request's text, so it must not see that item's title.
_mentioned_item := _object("id number url", {"repository": _repository_name})

_linked_issue := object.union(_mentioned_item, _leaves("state title"))

_comment := _object(
	"authorAssociation body createdAt id includesCreatedEdit isMinimized minimizedReason url viewerDidAuthor",
	{"author": _user, "reactionGroups": _reactions},
)

_review := _object(
	"authorAssociation body id state submittedAt",
	{"author": _user, "commit": _leaves("oid"), "reactionGroups": _reactions},
)

_commit := _object("authoredDate committedDate messageBody messageHeadline oid", {
	"authors": _list(_object("email name", {"user": _user})),
	"statusCheckRollup": _object("state", {"contexts": object.union(_list(_check), _check_counts)}),
})

_check := _object(
	"completedAt conclusion context createdAt description detailsUrl isRequired name startedAt state status targetUrl",
	{"checkSuite": {"workflowRun": _object("event", {"workflow": _leaves("name")})}},
)

_check_counts := _object(
	"checkRunCount statusContextCount",
	{"checkRunCountsByState": _leaves("count state"), "statusContextCountsByState": _leaves("count state")},
)

_user := _leaves("databaseId id login name")

_label := _leaves("color createdAt description id isDefault name updatedAt url")

_milestone := _leaves("description dueOn id number title")

_reactions := _object("content", {"users": _leaves("totalCount")})

_release := _leaves("createdAt databaseId immutable isDraft isLatest isPrerelease name publishedAt tagName url")

_list(node) := _object("totalCount", {"edges": {"node": node}, "nodes": node, "pageInfo": _leaves("endCursor hasNextPage")})

_object(names, branches) := object.union(_leaves(names), branches)

_leaves(names) := {name: true | some name in regex.split(`\s+`, names)}
