# Host and path matching.
package postern.lib.http

import data.postern.lib.argument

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
	to_host(hosts)
}

# The request goes to one of those hosts, by any scheme and to any port. This is the one for deny rules.
to_host(hosts) if {
	type_name(hosts) in {"array", "object", "set"}
	_is_among(hosts)
} else if {
	_is_among(argument.hosts(hosts))
}

_is_among(hosts) if {
	some name in _names
	name in hosts
}

_names contains input.host

_names contains concat("", ["*", substring(input.host, dot, -1)]) if some dot in indexof_n(input.host, ".")

# The path is prefix or lies below it: "/a" matches /a and /a/b, but not /ab.
path_under(prefix) if startswith(concat("", [input.path, "/"]), concat("", [argument.path(prefix), "/"]))

# The path matches a glob, in which * stays within a segment and ** does not.
path_matches(pattern) if glob.match(_glob(pattern), ["/"], input.path)

_glob(pattern) := pattern if {
	is_string(pattern)
	regex.match(`^([/{\[?]|\*[*/])`, pattern)
} else := concat("", ["/", pattern]) if {
	is_string(pattern)
	regex.match(`^[\w.]`, pattern)
	not contains(pattern, "://")
} else := {"begin a glob with / or **, as in /a/*/c or **.exe": n | some n in argument.conflict}
