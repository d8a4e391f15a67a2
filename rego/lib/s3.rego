# Amazon S3, and stores that speak its protocol, by bucket and prefix.
#
# A bucket is a name at AWS, or an object: {"name": "acme", "endpoint": "https://minio.example:9000"}. Its "style" is "path"
# or "virtual", and its "headers" are allowed besides those listed here. A prefix is a folder, and "/" is the whole bucket.
package postern.lib.s3

import data.postern.lib.argument
import data.postern.lib.http

# Get and list the objects under prefix.
read(bucket, prefix) if {
	store := _store(bucket)
	folder := _folder(prefix)
	key := _key(store)
	http.read_only
	_has_only_headers(_read_headers | store.headers)
	_reads(key, folder)
}

# Put and delete objects under prefix, and copy them within it.
write(bucket, prefix) if {
	store := _store(bucket)
	folder := _folder(prefix)
	_is_in(_key(store), folder)
	_has_write_headers(store)
	not input.headers["x-amz-copy-source"]
	_is_one_of(_object_writes)
}

write(bucket, prefix) if copy(bucket, prefix, bucket, prefix)

write(bucket, _) if {
	store := _store(bucket)
	_key(store) == ""
	http.read_only
	_has_only_headers(_read_headers | store.headers)
	_is_one_of(_region_lookups)
}

# Copy an object, or a part of one, from the first prefix to the second, which are in the same store.
copy(from_bucket, from_prefix, bucket, prefix) if {
	[from, store] := _in_one_store(_store(from_bucket), _store(bucket))
	from_folder := _folder(from_prefix)
	folder := _folder(prefix)
	_is_in(_key(store), folder)
	_has_write_headers(store)
	_is_one_of(_puts)
	[source] := input.headers["x-amz-copy-source"]
	_is_source_in(source, concat("/", [from.name, from_folder]))
}

# The request goes to the bucket or copies from it, by any scheme and port. This is the one for deny rules.
to_bucket(bucket) if {
	store := _store(bucket)
	startswith(input.host, concat("", [store.name, "."]))
	_is_host_of(store, substring(input.host, count(store.name) + 1, -1))
}

to_bucket(bucket) if {
	store := _store(bucket)
	_is_host_of(store, input.host)
	lower(input.segments[0]) == lower(store.name)
}

to_bucket(bucket) if {
	some source in _copy_sources
	startswith(trim_left(lower(urlquery.decode(source)), "/"), concat("", [_store(bucket).name, "/"]))
}

_copy_sources contains source if some source in input.headers["x-amz-copy-source"]

# A presigned URL can have the header as a parameter. To try every name would put every query in the log.
_copy_sources contains source if some source in input.query["x-amz-copy-source"]

_copy_sources contains source if some source in input.query["X-Amz-Copy-Source"]

_is_host_of(store, host) if {
	store.origin == ""
	regex.match(`^s3([.-][a-z0-9.-]+)?\.amazonaws\.com$`, host)
}

_is_host_of(store, host) if {
	store.origin != ""
	host == argument.url(store.origin).host
}

# S3 tells operations apart by method and parameters. Each must have those in "needs", and may have those in "takes".
_object_reads := [
	{"methods": {"GET", "HEAD"}, "needs": set(), "takes": {
		"versionId", "partNumber", "response-cache-control", "response-content-disposition", "response-content-encoding",
		"response-content-language", "response-content-type", "response-expires",
	}},
	{"methods": {"GET"}, "needs": {"attributes"}, "takes": {"versionId"}},
	{"methods": {"GET"}, "needs": {"tagging"}, "takes": {"versionId"}},
]

_listings := [{"methods": {"GET"}, "needs": needs, "takes": (takes | {"prefix", "delimiter", "encoding-type"})} |
	some [needs, takes] in [
		[set(), {"marker", "max-keys"}],
		[{"list-type"}, {"continuation-token", "start-after", "fetch-owner", "max-keys"}],
		[{"versions"}, {"key-marker", "version-id-marker", "max-keys"}],
		[{"uploads"}, {"key-marker", "upload-id-marker", "max-uploads"}],
	]
]

_region_lookups := [
	{"methods": {"HEAD"}, "needs": set(), "takes": set()},
	{"methods": {"GET"}, "needs": {"location"}, "takes": set()},
]

_puts := [
	{"methods": {"PUT"}, "needs": set(), "takes": set()},
	{"methods": {"PUT"}, "needs": {"uploadId", "partNumber"}, "takes": set()},
]

# A DELETE with a versionId cannot be undone, so it is not here.
_object_writes := array.concat(_puts, [
	{"methods": {"DELETE"}, "needs": set(), "takes": set()},
	{"methods": {"POST"}, "needs": {"uploads"}, "takes": set()},
	{"methods": {"POST", "DELETE"}, "needs": {"uploadId"}, "takes": set()},
	{"methods": {"GET"}, "needs": {"uploadId"}, "takes": {"max-parts", "part-number-marker"}},
])

# Some SDKs add x-id, which S3 ignores. With an empty uploadId, a server may see another operation.
_is_one_of(operations) if {
	input.upgrade == ""
	names := object.keys(input.query) - {"x-id"}
	some operation in operations
	input.method in operation.methods
	names - operation.takes == operation.needs
	not input.query.uploadId == [""]
	every values in input.query {
		count(values) == 1
	}
}

_reads(key, folder) if {
	_is_in(key, folder)
	_is_one_of(_object_reads)
}

_reads("", folder) if {
	_is_one_of(_listings)
	[listed] := object.get(input.query, "prefix", [""])
	startswith(listed, folder)
	not _may_climb(listed)
}

_reads("", _) if _is_one_of(_region_lookups)

_is_in(key, folder) if {
	key != ""
	startswith(key, folder)
	not _has_bare_plus(folder)
}

# AWS reads a + in a path as a space, which would be another folder.
_has_bare_plus(folder) if {
	contains(folder, "+")
	contains(input.raw_path, "+")
}

# The header is [/]BUCKET/KEY[?versionId=ID], URL-encoded. Servers differ on whether + is a space.
_is_source_in(source, start) if {
	[[_, encoded]] := regex.find_all_string_submatch_n(`^/?((?:[^%?]|%[[:xdigit:]]{2})+)(?:\?versionId=[\w.+%=/-]+)?$`, source, 1)
	every spelling in {encoded, replace(encoded, "+", "%2B")} {
		startswith(urlquery.decode(spelling), start)
		not _may_climb(urlquery.decode(spelling))
	}
}

# The gateway refuses dot segments in a path, but not in a parameter or a header. A server may also decode twice.
_may_climb(key) if regex.match(`(?i)(^|[/\\])\s*\.\.?\s*([/\\;?#]|$)|%(2e|2f|5c|25)|[[:cntrl:]\x{FFFD}]`, key)

# The key that the request names in the bucket, or "" for the bucket itself.
_key(store) := substring(input.path, 1, -1) if {
	"virtual" in store.styles
	own := concat("", ["://", store.name, "."])
	contains(input.origin, own)
	_is_endpoint(store, replace(input.origin, own, "://"))
} else := concat("/", array.slice(input.segments, 1, count(input.segments))) if {
	"path" in store.styles
	_is_endpoint(store, input.origin)
	input.segments[0] == store.name
}

_is_endpoint(store, origin) if store.origin == origin

# China and GovCloud are left out, since a bucket of the same name there can be a stranger's.
_is_endpoint(store, origin) if {
	store.origin == ""
	regex.match(`^https://s3(-accelerate(\.dualstack)?|(-fips)?(\.dualstack)?[.-][a-z]{2}-[a-z]+-\d+)?\.amazonaws\.com$`, origin)
}

_read_headers := {
	"accept", "accept-encoding", "accept-language", "authorization", "cache-control", "content-length", "content-type",
	"date", "if-match", "if-modified-since", "if-none-match", "if-range", "if-unmodified-since", "pragma", "range",
	"sec-fetch-mode", "user-agent", "baggage", "traceparent", "tracestate", "x-amzn-trace-id",
	"amz-sdk-invocation-id", "amz-sdk-request", "amz-sdk-retry", "x-amz-api-version", "x-amz-te", "x-amz-user-agent",
	"x-amz-content-sha256", "x-amz-date", "x-amz-security-token", "x-amz-expected-bucket-owner", "x-amz-request-payer",
	"x-amz-checksum-mode", "x-amz-max-parts", "x-amz-object-attributes", "x-amz-optional-object-attributes",
	"x-amz-part-number-marker",
}

# Left out are grants, redirects, locks, tags (which can grant access) and keys that the guest chooses.
_write_headers := _read_headers | {
	"content-disposition", "content-encoding", "content-language", "content-md5", "expect", "expires",
	"x-amz-decoded-content-length", "x-amz-trailer", "x-amz-sdk-checksum-algorithm", "x-amz-mp-object-size",
	"x-amz-storage-class", "x-amz-write-offset-bytes", "x-amz-server-side-encryption",
	"x-amz-server-side-encryption-bucket-key-enabled", "x-amz-if-match-initiated-time",
	"x-amz-if-match-last-modified-time", "x-amz-if-match-size",
	"x-amz-copy-source", "x-amz-copy-source-range", "x-amz-copy-source-if-match", "x-amz-copy-source-if-none-match",
	"x-amz-copy-source-if-modified-since", "x-amz-copy-source-if-unmodified-since", "x-amz-source-expected-bucket-owner",
	"x-amz-metadata-directive", "x-amz-tagging-directive", "x-amz-object-annotation-directive",
}

_has_only_headers(names) if count(object.keys(input.headers) - names) == 0

_has_write_headers(store) if {
	every name in (object.keys(input.headers) - _write_headers) - store.headers {
		_is_harmless(name)
	}
	not _posts_form
}

_is_harmless(name) if startswith(name, "x-amz-checksum-")

# Some metadata makes MinIO unpack an archive, to keys of the archive's choosing.
_is_harmless(name) if {
	startswith(name, "x-amz-meta-")
	not regex.match(`^x-amz-meta-(minio|snowball)`, name)
}

_is_harmless("x-amz-acl") if input.headers["x-amz-acl"] in {["private"], ["bucket-owner-full-control"]}

# A form names its key in its body.
_posts_form if {
	input.method == "POST"
	some value in input.headers["content-type"]
	contains(lower(value), "multipart/form-data")
}

_store(bucket) := _described({"name": trim_suffix(trim_prefix(bucket, "s3://"), "/")}) if {
	is_string(bucket)
} else := _described(bucket)

_described(bucket) := {"name": name, "origin": origin, "styles": styles, "headers": headers} if {
	is_object(bucket)
	count(object.keys(bucket) - {"name", "endpoint", "style", "headers"}) == 0
	is_string(bucket.name)
	name := lower(bucket.name)
	regex.match(`^[a-z0-9][a-z0-9._-]+[a-z0-9]$`, name)
	[origin, styles] := _endpoint(bucket)
	headers := {lower(header) | some header in argument.texts(object.get(bucket, "headers", []))}
} else := {"a bucket is a name, or an object with name, endpoint (no path), style (path or virtual) and headers": n |
	some n in argument.conflict
}

# At another store the style is not guessed: a server that knows only paths would take the prefix for a bucket.
_endpoint(bucket) := ["", {"path", "virtual"}] if {
	object.keys(bucket) & {"endpoint", "style"} == set()
} else := [url.origin, {style}] if {
	url := argument.url(bucket.endpoint)
	url.path == ""
	style := object.get(bucket, "style", "path")
	style in {"path", "virtual"}
}

_in_one_store(from, to) := [from, to] if {
	from.origin == to.origin
} else := {"the two buckets of a copy need the same endpoint": n | some n in argument.conflict}

# An empty prefix is more often a missing label than a wish for the whole bucket.
_folder(prefix) := "" if {
	prefix in {"/", "*", "/*"}
} else := folder if {
	is_string(prefix)
	folder := concat("", [trim(trim_suffix(prefix, "/*"), "/"), "/"])
	not regex.match(`^/|//|[*?%;\\]|(^|/)\.\.?/`, folder)
} else := {"write a prefix as a folder, such as reports/, or as / for the whole bucket": n | some n in argument.conflict}
