# A Model Context Protocol server at one URL, over Streamable HTTP.
package postern.lib.mcp

import data.postern.lib.argument
import data.postern.lib.http

# What a client does apart from calling tools. It reads no resource and no prompt.
session(url) if {
	_posts_to(url)
	input.mcp.method in _session_methods
}

# The stream of the server's own messages.
session(url) if {
	input.method == "GET"
	_is_at(url)
	http.read_only
}

session(url) if {
	input.method == "DELETE"
	_is_at(url)
	input.content_length == 0
}

# A response to one of the server's requests has the method "".
_session_methods := {
	"", "initialize", "server/discover", "subscriptions/listen", "ping", "logging/setLevel", "tools/list",
	"notifications/initialized", "notifications/cancelled", "notifications/progress", "notifications/roots/list_changed",
}

# A call of one of the tools, with any arguments.
call(url, tools) if {
	_posts_to(url)
	names := argument.texts(tools)
	input.mcp.method == "tools/call"
	input.mcp.tool in names
	_header_agrees("mcp-name", input.mcp.tool)
}

# A call that gives every argument in fixed, and no others but those named in free.
# fixed maps a name to its value, or to a set or list of values to choose from.
call_with(url, tools, fixed, free) if {
	call(url, tools)
	known := _names(fixed) | argument.texts(free)
	count(object.keys(input.mcp.arguments) - known) == 0
	not _differs(fixed)
}

_names(fixed) := object.keys(fixed) if {
	is_object(fixed)
} else := {"the fixed arguments of a tool are an object, which maps each name to its values": n | some n in argument.conflict}

_differs(fixed) if {
	some name, allowed in fixed
	not _gives(name, allowed)
}

# input.mcp also takes "Arguments", where a server that minds case sees none and uses its defaults.
_differs(fixed) if {
	count(fixed) > 0
	input.json
	not input.json.params.arguments
}

_gives(name, allowed) if {
	type_name(allowed) in {"array", "set"}
	input.mcp.arguments[name] in allowed
}

_gives(name, allowed) if {
	not type_name(allowed) in {"array", "set"}
	input.mcp.arguments[name] == allowed
}

_posts_to(url) if {
	input.method == "POST"
	_is_at(url)
	_header_agrees("mcp-method", input.mcp.method)
}

# Servers redirect between the path with a slash at its end and the one without.
_is_at(url) if {
	server := argument.url(url)
	input.origin == server.origin
	trim_suffix(input.path, "/") == server.path
	input.query == server.query
	input.upgrade == ""
}

# A proxy in front of the server may route by these copies of the body's fields.
_header_agrees(name, value) if input.headers[name] == [value]

_header_agrees(name, _) if not input.headers[name]
