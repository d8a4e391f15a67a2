package postern.lib.mcp_test

import data.postern.lib.mcp

url := "https://mcp.example/mcp"

bare(method) := {
	"origin": "https://mcp.example", "method": method, "path": "/mcp", "query": {}, "headers": {},
	"content_length": 0, "upgrade": "",
}

message(method) := object.union(bare("POST"), {"content_length": 9, "mcp": {"method": method, "tool": "", "arguments": {}}})

call(tool, arguments) := object.union(message("tools/call"), {"mcp": {"tool": tool, "arguments": arguments}})

test_a_session_has_its_life_cycle if {
	every request in [message("initialize"), message("notifications/initialized"), message(""), bare("GET"), bare("DELETE")] {
		mcp.session(url) with input as request
		mcp.session("MCP.example/mcp/") with input as request
		not mcp.session("https://mcp.example") with input as request
		not mcp.session("https://other.example/mcp") with input as request
		not mcp.call(url, "") with input as request
	}
}

test_a_session_has_nothing_else if {
	every request in [
		call("search", {}), message("resources/read"), message("notifications/other"), bare("POST"), bare("PUT"),
		object.union(bare("GET"), {"upgrade": "websocket"}), object.union(bare("GET"), {"content_length": 9}),
		object.union(bare("DELETE"), {"content_length": -1}),
		object.union(message("ping"), {"headers": {"mcp-method": ["tools/call"]}}),
	] {
		not mcp.session(url) with input as request
	}
}

test_the_query_is_part_of_the_url if {
	request := object.union(message("ping"), {"query": {"tools": ["all"]}})
	mcp.session("https://mcp.example/mcp?tools=all") with input as request
	not mcp.session(url) with input as request
	not mcp.session("https://mcp.example/mcp?tools=all") with input as message("ping")
}

test_call if {
	mcp.call(url, {"search", "fetch"}) with input as call("search", {"q": 1})
	mcp.call(url, "search") with input as object.union(call("search", {}), {"headers": {"mcp-name": ["search"]}})
	not mcp.call(url, "search") with input as object.union(call("search", {}), {"headers": {"mcp-name": ["delete"]}})
	not mcp.call(url, "search") with input as call("delete", {})
}

fixed := {"repo": {"site", "docs"}, "public": false}

test_fixed_arguments_are_given_and_free_ones_may_be if {
	mcp.call_with(url, "file", fixed, {"title"}) with input as call("file", {"repo": "site", "public": false, "title": "t"})
	mcp.call_with(url, "file", fixed, "title") with input as call("file", {"repo": "docs", "public": false})
	mcp.call_with(url, "file", {"labels": [["bug"]]}, []) with input as call("file", {"labels": ["bug"]})
}

test_no_argument_escapes if {
	every arguments in [
		{}, {"repo": "site"}, {"repo": "other", "public": false}, {"repo": ["site"], "public": false},
		{"repo": "site", "public": null}, {"Repo": "site", "public": false}, {"repo": "site", "public": false, "owner": "x"},
	] {
		not mcp.call_with(url, "file", fixed, {"title"}) with input as call("file", arguments)
	}
}

test_arguments_count_only_where_every_server_finds_them if {
	request := call("file", {"repo": "site"})
	mcp.call_with(url, "file", {"repo": "site"}, []) with input as object.union(request, {"json": {"params": {"arguments": {}}}})
	not mcp.call_with(url, "file", {"repo": "site"}, []) with input as object.union(request, {"json": {"params": {"Arguments": {}}}})
}

test_fixed_arguments_that_are_no_object_fail if {
	every value in [{"repo"}, "repo", null] {
		is_object(mcp._names(value)) with data.postern.lib.argument.conflict as [1]
	}
}
