# Host and path matching.
package postern.lib.http

# The request cannot change anything: a GET or HEAD with no body and no upgrade.
read_only if {
	input.method in {"GET", "HEAD"}
	input.content_length == 0
	input.upgrade == ""
}

# The request goes by HTTPS to port 443 of one of a set of hosts.
# "*.a.example" stands for every name below a.example, but not for a.example.
host_in(hosts) if {
	input.scheme == "https"
	input.port == 443
	some name in _names
	name in hosts
}

_names contains input.host

_names contains concat("", ["*", substring(input.host, dot, -1)]) if some dot in indexof_n(input.host, ".")

# The path is prefix or lies below it: "/a" matches /a and /a/b, but not /ab.
path_under(prefix) if startswith(concat("", [input.path, "/"]), concat("", [trim_right(prefix, "/"), "/"]))

# The path matches a glob, in which * stays within a segment and ** does not.
path_matches(pattern) if glob.match(pattern, ["/"], input.path)
