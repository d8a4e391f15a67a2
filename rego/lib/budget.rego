# Budgets on input.usage.
package postern.lib.budget

# A reason for each limit that this request would pass. The keys of limits are
# requests, denied, bytes_out, bytes_in and tokens.
exceeded(limits) := _exceeded(input.usage, limits, "the sandbox")

# The same, counting only the request's host.
exceeded_for_host(limits) := _exceeded(input.usage.host, limits, input.host)

_exceeded(usage, limits, whose) := {sprintf("%s has used up its budget of %v %s", [whose, limit, name]) |
	some name, limit in limits
	not _within(name, usage, limit)
}

# A mistyped name is within nothing, so it refuses.
_within("bytes_out", usage, limit) if usage.bytes_out + _declared_length <= limit

_within(name, usage, limit) if {
	name != "bytes_out"
	usage[name] < limit
}

# Naming the field, and not all of input, keeps a budget from needing the request's body.
_declared_length := input.content_length if {
	input.content_length > 0
} else := 0
