package postern.http_test

import data.postern.http

job := {"id": "s1", "labels": {"repo": "acme/site"}}

clone(repo) := {"origin": "https://github.com", "git": {"repo": repo, "operation": "fetch"}, "sandbox": job}

upload(path) := {"origin": "https://artifacts.example", "method": "PUT", "path": path, "sandbox": job}

test_it_fetches_its_own_repository if {
	http.allow with input as clone("acme/site")
	not http.allow with input as clone("acme/secrets")
}

test_it_uploads_under_its_own_id if {
	http.allow with input as upload("/builds/s1/app.tar")
	not http.allow with input as upload("/builds/s2/app.tar")
}

test_publishing_is_an_alert if count(http.alert) == 1 with input as {"registry": {"operation": "publish"}}
