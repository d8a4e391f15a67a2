package scrub

import (
	"encoding/base64"
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"postern/gateway/credential/internal/carrier"
)

var percentEscape = regexp.MustCompile(`%[0-9A-F]{2}`)

// forms returns the distinct spellings in which an origin may echo value.
func forms(value string) []string {
	query := url.QueryEscape(value)
	strict := strings.ReplaceAll(query, "+", "%20")
	marshalled, _ := json.Marshal(value) // A string always marshals.
	quoted := unquote(strconv.Quote(value))
	all := []string{
		value,
		query, strict, url.PathEscape(value), (&url.URL{Path: value}).EscapedPath(),
		strings.ReplaceAll(strict, "%2F", "/"), // Python
		percentEscape.ReplaceAllStringFunc(query, strings.ToLower),
		url.QueryEscape(strict), // a URL inside a URL
		quoted, unquote(string(marshalled)),
		strings.ReplaceAll(quoted, "/", `\/`),     // PHP
		strings.ReplaceAll(quoted, "=", `\u003d`), // Gson
		strings.ReplaceAll(quoted, "+", `\u002B`), // .NET
		html.EscapeString(value),
		carrier.EscapeSeparators(quoted), // as the gateway itself writes it in JSON
	}
	for _, core := range Base64Cores(value) {
		all = append(all, core, url.QueryEscape(core), strings.ReplaceAll(core, "/", `\/`),
			strings.NewReplacer("+", "-", "/", "_").Replace(core))
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(form string) bool { return len(form) < gram })
}

func unquote(quoted string) string { return quoted[1 : len(quoted)-1] }

// Base64Cores returns the characters that value alone determines, at each of
// the three offsets that it can have in base64. So a Basic login is found
// whatever user name the guest chose, with no state that the guest can flood.
func Base64Cores(value string) (cores []string) {
	for offset := range 3 {
		encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), value...))
		first := (8*offset + 5) / 6
		end := 8 * (offset + len(value)) / 6
		if first < end {
			cores = append(cores, encoded[first:end])
		}
	}
	return cores
}
