package postern.lib.argument_test

import data.postern.lib.argument

# With one value in place of the conflict, a failure is an object that maps its message to 1.
failed(result) if [value | some value in result] == [1]

test_a_conflict_has_two_values if count({n | some n in argument.conflict}) == 2

test_texts if {
	argument.texts("a") == {"a"}
	argument.texts(["a", "b"]) == {"a", "b"}
	every value in [null, 7, true, ["a", null], {"a": true}, [["a"]]] {
		failed(argument.texts(value)) with argument.conflict as [1]
	}
}

test_hosts if {
	argument.hosts(["a.example", "*.b.example"]) == ["a.example", "*.b.example"]
	argument.hosts([" A.example.", "[2001:DB8::1]"]) == {"a.example", "2001:db8::1"}
	argument.hosts([]) == set()
	every host in [
		"", "*", "*a.example", "a.*.example", ".a.example", "a..example", "a.example b.example", "a.example,b.example",
		"a.example:8443", "a.example/x", "http://a.example", "bücher.example", "10.0.0.0/8",
		"2001:0db8::1", "2001:db8:0:0:0:0:0:1",
	] {
		some result in argument.hosts(["ok.example", host]) with argument.conflict as [1]
		failed(result)
	}
}

test_path if {
	argument.path("a//b+c%20d/") == "/a/b+c d"
	argument.path("/100%") == "/100%"
	every value in [null, ["/a"], "https://a.example/b", "/a/*", "/a?b=c", "/a/../b"] {
		failed(argument.path(value)) with argument.conflict as [1]
	}
}

test_url if {
	argument.url("HTTPS://A.example.:443/B/?c=d") == {
		"origin": "https://a.example", "host": "a.example",
		"path": "/B", "query": {"c": ["d"]},
	}
	argument.url("a.example:8443").origin == "https://a.example:8443"
	argument.url("http://[::1]:443").origin == "http://[::1]:443"
	every value in [null, "", "/mcp", "ftp://a.example", "https://*.example", "https://me@a.example"] {
		failed(argument.url(value)) with argument.conflict as [1]
	}
}

test_misspelt_origin if {
	failed(argument.misspelt_origin("A.example/")) with input.origin as "https://a.example" with argument.conflict as [1]
	not argument.misspelt_origin("https://a.example") with input.origin as "https://a.example"
	not argument.misspelt_origin("A.example/") with input.origin as "https://b.example"
}
