package postern.http_test

import data.postern.http

page := {
	"scheme": "https", "host": "en.wikipedia.org", "port": 443, "method": "GET", "raw_path": "/wiki/Gate",
	"content_length": 0, "upgrade": "", "credentials": ["token"], "usage": {"requests": 0},
}

test_it_reads_listed_sites if {
	http.allow with input as page
	count(http.deny) == 0 with input as page
	not http.allow with input as object.union(page, {"host": "paste.example"})
	not http.allow with input as object.union(page, {"method": "POST"})
}

test_it_sends_little if {
	http.withhold == {"token"} with input as page
	count(http.deny) == 1 with input as object.union(page, {"raw_path": sprintf("/%0400d", [1])})
	count(http.deny) == 1 with input as object.union(page, {"usage": {"requests": 5000}})
}
