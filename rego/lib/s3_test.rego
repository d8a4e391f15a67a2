package postern.lib.s3_test

import data.postern.lib.s3

# A request as the gateway describes it, from a line such as "GET https://host/path?query".
request(line, headers) := {
	"method": method, "origin": concat("", [scheme, host, port]), "host": host, "raw_path": path, "path": decoded,
	"segments": array.slice(split(decoded, "/"), 1, 99), "query": urlquery.decode_object(query),
	"headers": headers, "content_length": 0, "upgrade": "",
} if {
	[[_, method, scheme, host, port, path, query]] := regex.find_all_string_submatch_n(`^(\w+) (\w+://)([^:/]+)(:\d+)?([^?]*)\??(.*)$`, line, 1)
	decoded := urlquery.decode(replace(path, "+", "%2B"))
}

acme(line, headers) := request(replace(line, " ", " https://acme.s3.amazonaws.com"), headers)

copy_of(source) := acme("PUT /out/b", {"x-amz-copy-source": [source]})

test_a_bucket_is_found_at_each_of_its_hosts if {
	every host in [
		"s3", "s3.eu-west-1", "s3-us-west-2", "s3.dualstack.ap-southeast-2", "s3-fips.dualstack.us-east-1",
		"s3-accelerate.dualstack",
	] {
		every form in ["GET https://acme.%s.amazonaws.com/out/a", "GET https://%s.amazonaws.com/acme/out/a"] {
			get := request(sprintf(form, [host]), {})
			s3.read("acme", "out/") with input as get
			s3.to_bucket("acme") with input as get
			not s3.read("other", "/") with input as get
			not s3.to_bucket("other") with input as get
		}
	}
}

test_other_hosts_are_not_the_bucket if {
	every url in [
		"http://acme.s3.amazonaws.com", "https://acme.s3.amazonaws.com:8443", "https://acme.evil.s3.amazonaws.com",
		"https://evil.acme.s3.amazonaws.com", "https://evil.s3.amazonaws.com/acme", "https://acme.s3.amazonaws.com.evil.example",
		"https://acme.s3-website-us-east-1.amazonaws.com", "https://acme.s3.us-gov-west-1.amazonaws.com",
		"https://acme.s3.cn-north-1.amazonaws.com.cn", "https://acme.execute-api.us-east-1.amazonaws.com",
	] {
		not s3.read("acme", "/") with input as request(sprintf("GET %s/out/a", [url]), {})
	}
}

test_another_store_has_one_style if {
	minio := {"name": "acme", "endpoint": "http://MinIO.example:9000/"}
	virtual := object.union(minio, {"style": "virtual"})
	by_path := request("GET http://minio.example:9000/acme/out/a", {})
	by_host := request("GET http://acme.minio.example:9000/out/a", {})
	s3.read(minio, "out") with input as by_path
	s3.read(virtual, "out") with input as by_host
	s3.to_bucket(minio) with input as by_host
	not s3.read(minio, "out") with input as by_host
	not s3.read(virtual, "out") with input as by_path
	not s3.read("acme", "out") with input as by_path
	not s3.read(minio, "out") with input as acme("GET /out/a", {})
}

test_reads if {
	every line in [
		"GET /out/a?versionId=1&x-id=GetObject", "HEAD /out/a", "GET /out/a?tagging", "GET /?prefix=out/",
		"GET /?list-type=2&prefix=out%2Fa", "GET /?versions&prefix=out/", "GET /?uploads&prefix=out/",
	] {
		s3.read("acme", "out/") with input as acme(line, {})
		s3.read("s3://Acme/", "/out/*") with input as acme(line, {})
		s3.read("acme", "/") with input as acme(line, {})
		not s3.read("acme", "ou") with input as acme(line, {})
		not s3.write("acme", "out/") with input as acme(line, {})
	}
}

test_writes if {
	every line in [
		"PUT /out/a", "DELETE /out/a", "POST /out/a?uploads", "PUT /out/a?uploadId=1&partNumber=1", "GET /out/a?uploadId=1",
		"POST /out/a?uploadId=1", "DELETE /out/a?uploadId=1",
	] {
		s3.write("acme", "out/") with input as acme(line, {})
		not s3.write("acme", "ou") with input as acme(line, {})
		not s3.read("acme", "out/") with input as acme(line, {})
	}
}

test_readers_and_writers_can_ask_for_the_region if {
	every line in ["HEAD /", "GET /?location"] {
		s3.read("acme", "out/") with input as acme(line, {})
		s3.write("acme", "out/") with input as acme(line, {})
	}
}

test_nothing_else_is_a_read_or_a_write if {
	every line in [
		"GET /", "GET /?prefix=out", "GET /?prefix=out/&prefix=", "GET /?Prefix=out/", "GET /?prefix=out/../",
		"GET /?prefix=out/&policy", "GET /out", "GET /out-secret/a", "GET /out/a?acl", "PUT /out/a?acl", "POST /?delete",
		"POST /", "POST /out/a", "PUT /", "DELETE /", "DELETE /out/a?versionId=1", "GET /out/a?uploadId=",
		"PUT /out/a?x-amz-acl=public-read", "PUT /out/a?X-Amz-Copy-Source=acme/secret", "PUT /out/a?renameObject",
	] {
		not s3.read("acme", "out/") with input as acme(line, {})
		not s3.write("acme", "out/") with input as acme(line, {})
		s3.to_bucket("acme") with input as acme(line, {})
	}
	not s3.write("acme", "/") with input as acme("DELETE /", {})
	not s3.write("acme", "/") with input as acme("POST /a?uploads", {"content-type": ["Multipart/Form-Data; boundary=b"]})
}

test_a_plus_in_a_prefix_must_be_encoded if {
	s3.read("acme", "c++") with input as acme("GET /c%2B%2B/a", {})
	not s3.read("acme", "c++") with input as acme("GET /c++/a", {})
	s3.write("acme", "out") with input as copy_of("acme/out/a+b")
	not s3.copy("acme", "c++", "acme", "out") with input as copy_of("acme/c++/a")
	not s3.copy("acme", "a b", "acme", "out") with input as copy_of("acme/a+b/a")
}

test_a_presigned_copy_reaches_its_source if {
	every name in ["x-amz-copy-source", "X-Amz-Copy-Source"] {
		presigned := acme(sprintf("PUT /out/a?%s=vault%%2Fkey", [name]), {})
		s3.to_bucket("vault") with input as presigned
		not s3.to_bucket("other") with input as presigned
	}
}

test_headers if {
	every name, value in {"x-amz-acl": "private", "x-amz-meta-by": "me", "x-amz-checksum-crc32": "AA=="} {
		s3.write("acme", "out") with input as acme("PUT /out/a", {name: [value]})
	}
	every name in ["x-amz-acl", "x-amz-grant-read", "x_amz_acl", "x-amz-meta-snowball-auto-extract", "x-minio-force-delete"] {
		not s3.write("acme", "out") with input as acme("PUT /out/a", {name: ["public-read"]})
		not s3.read("acme", "out") with input as acme("GET /out/a", {name: ["public-read"]})
	}
	not s3.write("acme", "out") with input as acme("PUT /out/a", {"x-amz-acl": ["private", "public-read"]})
	s3.write({"name": "acme", "headers": "X-Amz-Tagging"}, "out") with input as acme("PUT /out/a", {"x-amz-tagging": ["a=b"]})
}

test_a_copy_has_its_source_under_the_prefix if {
	every source in ["acme/out/a", "/acme/out/a%20b?versionId=3.x_y", "acme%2Fout%2Fa"] {
		s3.write("acme", "out") with input as copy_of(source)
	}
	every source in [
		"", "[masked]", "acme/secret", "other/out/a", "acme/out-secret/a", "acme/out/../secret", "acme/out/%2E%2e%2fsecret",
		"acme/out/%252e%252e/secret", `acme/out/..\secret`, "acme/out/%c0%ae%c0%ae/secret", "acme/out/%", "acme/out/a?acl",
		"acme/secret?versionId=/acme/out/a", "arn:aws:s3:us-east-1:1:accesspoint/acme/object/out/a",
	] {
		not s3.write("acme", "out") with input as copy_of(source)
	}
	not s3.write("acme", "out") with input as acme("PUT /out/b", {"x-amz-copy-source": ["acme/out/a", "acme/secret"]})
}

test_a_copy_reaches_the_bucket_of_its_source if {
	s3.to_bucket("library") with input as copy_of("/%6cibrary%2Fa")
	not s3.to_bucket("library") with input as copy_of("library-2/a")
}

test_a_copy_between_prefixes_is_named if {
	s3.copy("library", "in", "acme", "out") with input as copy_of("library/in/a")
	not s3.copy("library", "in", "acme", "out") with input as copy_of("library/secret")
	not s3.copy("library", "in", "acme", "other") with input as copy_of("library/in/a")
	not s3.copy("library", "in", "acme", "out") with input as acme("PUT /out/b", {})
}

failed(result) if [value | some value in result] == [1]

test_other_arguments_fail if {
	every bucket in [
		"", "acme/out", "acme-*", "https://acme.s3.amazonaws.com", null, {"acme"}, {"name": 7}, {"name": "acme", "region": "x"},
		{"name": "acme", "endpoint": "minio.example/acme"}, {"name": "acme", "endpoint": "minio.example", "style": "auto"},
	] {
		failed(s3._store(bucket)) with data.postern.lib.argument.conflict as [1]
	}
	every prefix in ["", "//", "out*", "a//b", "s3://acme/out", "../out", {"out/"}, null] {
		failed(s3._folder(prefix)) with data.postern.lib.argument.conflict as [1]
	}
	failed(s3._in_one_store({"origin": ""}, {"origin": "https://minio.example"})) with data.postern.lib.argument.conflict as [1]
}
