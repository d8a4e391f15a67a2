# For the library's own use: each function gives one spelling to an argument, or fails the decision.
#
# A rule that is merely undefined would let a request pass under deny. So a bad argument makes an object
# with two values for one key, which is an error in every OPA. Postern reports that key as the cause.
package postern.lib.argument

# The two values. A test replaces them with one, and so gets the message and no error.
conflict := [1, 2]

# A set of strings, from one string or from a collection of them.
texts(value) := {value} if {
	is_string(value)
} else := {item | some item in value} if {
	type_name(value) in {"array", "object", "set"}
	every item in value {
		is_string(item)
	}
} else := {"a library rule takes a string or a set of strings here, and got something else": n | some n in conflict}

# Host names as input.host spells them. A list that is spelt so already is not gone through in Rego, since it may be long.
hosts(value) := value if {
	type_name(value) in {"array", "set"}
	_are_plain_hosts(concat("", [" ", concat(" ", value), " "]), count(value))
} else := {_host(text) | some text in texts(value)}

_are_plain_hosts(line, length) if {
	trim(line, " abcdefghijklmnopqrstuvwxyz0123456789_-.*") == ""
	strings.count(line, " ") == length + 1
	strings.count(line, "*") == strings.count(line, " *.")
	not contains(line, "  ")
	not contains(line, " .")
	not contains(line, ". ")
	not contains(line, "..")
}

_host(text) := name if {
	name := trim_suffix(trim_suffix(trim_prefix(lower(trim_space(text)), "https://"), "/"), ".")
	regex.match(`^(\*\.)?[\w-]+(\.[\w-]+)*$`, name)
} else := address if {
	address := trim(lower(text), "[]")
	regex.match(`^[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*$`, address)
	not regex.match(`(^|:)0[0-9a-f]|(^|:)0::|::0|^([0-9a-f]+:)*0:0(:[0-9a-f]+)*$`, address)
} else := {"write each host as a.example or *.a.example, in ASCII and with no port or path": n | some n in conflict}

# A path as input.path spells it, with no slash at its end.
path(value) := trim_right(_decoded(regex.replace(concat("", ["/", value]), `/+`, "/")), "/") if {
	is_string(value)
	not regex.match(`://|[*?#]|(^|/)\.\.?(/|$)`, value)
} else := {"write a path as /a/b, with no host, query, * or dot segment": n | some n in conflict}

_decoded(text) := urlquery.decode(replace(text, "+", "%2B")) if {
	regex.match(`^[^%]*(%[[:xdigit:]]{2}[^%]*)+$`, text)
} else := text

# The origin, host, path and query of a URL, as the input spells them. With no scheme, it is HTTPS.
url(value) := {"origin": origin, "host": trim(host, "[]"), "path": path(parts[4]), "query": query} if {
	is_string(value)
	[parts] := regex.find_all_string_submatch_n(_url_pattern, trim_space(value), 1)
	scheme := {"": "https://", "https://": "https://", "http://": "http://"}[lower(parts[1])]
	host := lower(parts[2])
	origin := trim_suffix(concat("", [scheme, host, parts[3]]), {"https://": ":443", "http://": ":80"}[scheme])
	query := urlquery.decode_object(parts[5])
} else := {"write a URL as https://a.example/path, in ASCII and with no user or *": n | some n in conflict}

_url_pattern := `^(\w+://)?([\w-]+(?:\.[\w-]+)*|\[[[:xdigit:]:]+\])\.?(:[1-9]\d{0,4})?(/[^?#]*)?(?:\?([^#]*))?$`

# Fails where value means the request's origin but is spelt otherwise, and never holds. It is for rules that
# open with input.origin == value, which lets Postern remember decisions about other origins.
misspelt_origin(value) := {"write an origin as https://a.example, in lower case and with no path or default port": n |
	some n in conflict
} if {
	input.origin != value
	input.origin == url(value).origin
}
