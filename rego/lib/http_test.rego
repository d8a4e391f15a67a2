package postern.lib.http_test

import data.postern.lib.http

get := {"method": "GET", "content_length": 0, "upgrade": ""}

test_read_only if {
	http.read_only with input as get
	not http.read_only with input as object.union(get, {"method": "POST"})
	not http.read_only with input as object.union(get, {"content_length": -1})
	not http.read_only with input as object.union(get, {"upgrade": "websocket"})
}

at(host) := {"scheme": "https", "host": host, "port": 443}

test_host_in if {
	hosts := {"b.example", "*.a.example"}
	http.host_in(hosts) with input as at("b.example")
	http.host_in(hosts) with input as at("x.y.a.example")
	not http.host_in(hosts) with input as at("a.example")
	not http.host_in(hosts) with input as at("xa.example")
	not http.host_in(hosts) with input as at("x.b.example")
	not http.host_in(hosts) with input as object.union(at("b.example"), {"port": 8443})
	not http.host_in(hosts) with input as object.union(at("b.example"), {"scheme": "http"})
}

test_path_under if {
	http.path_under("/a") with input.path as "/a"
	http.path_under("/a/") with input.path as "/a/b"
	not http.path_under("/a") with input.path as "/ab"
}

test_path_matches if {
	http.path_matches("/a/*/c") with input.path as "/a/b/c"
	not http.path_matches("/a/*") with input.path as "/a/b/c"
}

test_to_host_takes_any_scheme_and_port if {
	every request in [at("b.example"), {"scheme": "http", "host": "x.a.example", "port": 8080}] {
		http.to_host({"b.example", "*.a.example"}) with input as request
		not http.to_host({"a.example"}) with input as request
	}
}

test_hosts_are_understood_as_people_write_them if {
	every hosts in ["b.example", ["B.Example."], {"https://b.example/"}, {"docs": "b.example"}, {"*.EXAMPLE"}] {
		http.host_in(hosts) with input as at("b.example")
		not http.to_host(hosts) with input as at("b.test")
	}
}

test_paths_are_understood_as_people_write_them if {
	http.path_under("a%20b") with input.path as "/a b/c"
	http.path_under("/") with input.path as "/a"
	http.path_matches("a/*") with input.path as "/a/b"
	http.path_matches("**.exe") with input.path as "/a/b.exe"
}

test_a_glob_that_can_match_no_path_fails if {
	every pattern in ["", "*.exe", "https://a.example/*", null] {
		is_object(http._glob(pattern)) with data.postern.lib.argument.conflict as [1]
	}
}
