package reading

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Headers that belong to one hop, or that make a CDN, proxy or framework serve
// another host or path than the one judged.
var (
	removed = []string{
		"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings", "host",
		"forwarded", "proxy", "x-real-ip", "x-host", "x-http-host-override", "x-host-override", "x-rewrite-url",
		"x-override-url", "x-http-destinationurl", "x-backend-host", "x-proxy-url", "x-proxy-host",
		"x-middleware-subrequest", "x-matched-path", "x-invoke-path", "fastly-orig-host", "cf-host-origin-ip",
	}
	removedPrefixes = []string{"proxy-", "x-forwarded-", "x-original-", "x-envoy-"}
	methodOverrides = []string{"x-http-method-override", "x-http-method", "x-method-override"}
)

// fold spells a header's name as CGI and its heirs see it.
func fold(name string) string {
	return strings.ReplaceAll(strings.ReplaceAll(strings.ToLower(name), "_", "-"), ".", "-")
}

// CleanHeader removes what must not travel on, and returns the protocol that
// the client asked to upgrade to. Headers that Connection names stay: dropping
// them would let a guest strip one that policy or a credential relies on.
func CleanHeader(header http.Header) (upgrade string) {
	if httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") {
		upgrade = strings.ToLower(strings.Join(header["Upgrade"], ", "))
	}
	trailers := httpguts.HeaderValuesContainsToken(header["Te"], "trailers")
	for name := range header {
		folded := fold(name)
		// Content_Length would be a second length to a server that folds.
		if slices.Contains(removed, folded) || folded == "content-length" && name != "Content-Length" ||
			slices.ContainsFunc(removedPrefixes, func(prefix string) bool { return strings.HasPrefix(folded, prefix) }) {
			delete(header, name)
		}
	}
	if trailers {
		header.Set("Te", "trailers")
	}
	return Text(upgrade)
}

// Methods returns the request's own method, then those that an override names.
func Methods(method string, header http.Header, queries []map[string][]string) []string {
	methods := []string{method}
	add := func(values []string) {
		for _, value := range values {
			for override := range strings.SplitSeq(value, ",") {
				override = strings.ToUpper(Text(strings.TrimSpace(override)))
				if override != "" && len(methods) <= Max && !slices.Contains(methods, override) {
					methods = append(methods, override)
				}
			}
		}
	}
	for name, values := range header {
		if slices.Contains(methodOverrides, fold(name)) {
			add(values)
		}
	}
	for _, query := range queries {
		for name, values := range query {
			// PHP reads ".method" as "_method". Google's APIs take "$httpMethod".
			if folded := fold(name); folded == "-method" || folded == "$httpmethod" || slices.Contains(methodOverrides, folded) {
				add(values)
			}
		}
	}
	slices.Sort(methods[1:])
	return methods
}
