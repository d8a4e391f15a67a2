# Budgets on input.usage.
package postern.lib.budget

# A reason for each limit that this request would pass. The keys of limits are
# requests, denied, tokens, bytes_in, bytes_out and bytes_sent. Each value is a
# number, or for bytes also a size such as "10M".
exceeded(limits) := _exceeded(input.usage, limits, "the sandbox", "")

# The same, counting only the request's host.
exceeded_for_host(limits) := _exceeded(input.usage.host, limits, input.host, "")

# The same two, counting only the last minute.
exceeded_per_minute(limits) := _exceeded(input.usage.last_minute, limits, "the sandbox", " a minute")

exceeded_per_minute_for_host(limits) := _exceeded(input.usage.host.last_minute, limits, input.host, " a minute")

_exceeded(usage, limits, whose, period) := {_reason(name, limit, whose, period) |
	some name, limit in limits
	not _within(name, usage, limit)
} if {
	is_object(limits)
} else := {"the policy's budget must be an object of counters and their limits"}

_reason(name, limit, whose, period) := sprintf("%s has used up its budget of %v %s%s", [whose, limit, name, period]) if {
	_is_valid(name, limit)
} else := sprintf(
	"the policy's budget of %v %v is not valid: name a counter, and give a number, or for bytes a size such as 10M",
	[limit, name],
)

_is_valid(name, limit) if {
	name in {"requests", "denied", "tokens"}
	is_number(limit)
}

_is_valid(name, limit) if {
	name in {"bytes_in", "bytes_out", "bytes_sent"}
	_bytes(limit)
}

# What is not valid is within nothing, so it refuses.
_within("bytes_out", usage, limit) if usage.bytes_out + _coming <= _bytes(limit)

_within("bytes_sent", usage, limit) if (usage.bytes_sent + _header_length) + _coming <= _bytes(limit)

_within("bytes_in", usage, limit) if {
	is_string(limit)
	usage.bytes_in < _bytes(limit)
}

_within(name, usage, limit) if {
	is_number(limit)
	name in {"requests", "denied", "tokens", "bytes_in"}
	usage[name] < limit
}

_bytes(limit) := limit if is_number(limit)

# Sizes are in powers of 1024, as in the config file.
_bytes(limit) := to_number(amount) * _units[unit] if {
	is_string(limit)
	[[_, amount, unit]] := regex.find_all_string_submatch_n(`^(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?$`, upper(limit), 1)
}

_units := {"": 1, "K": 1024, "M": 1048576, "G": 1073741824, "T": 1099511627776}

# A body counts with its declared length. A stream is judged again before each
# further byte, so it counts with that one. Naming the fields, and not all of
# input, keeps a budget from needing the request's body.
_coming := input.content_length if {
	input.content_length > 0
} else := 0 if {
	input.content_length == 0
	not input.upgrade == "websocket"
} else := 1

default _header_length := 0

_header_length := input.header_length
