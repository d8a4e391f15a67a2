package reading

import (
	"errors"
	"strings"
)

// Queries returns the query split at "&" and, if it has a semicolon, at both.
// Unlike net/url it drops nothing, since the query is forwarded as it is.
func Queries(raw string) ([]map[string][]string, error) {
	if strings.ContainsFunc(raw, func(r rune) bool { return r <= ' ' || r == 0x7f || r == '#' }) {
		return nil, errors.New("the query has a space, a # or a control character: percent-encode it")
	}
	readings := []map[string][]string{parseQuery(raw)}
	if strings.Contains(raw, ";") {
		readings = append(readings, parseQuery(strings.ReplaceAll(raw, ";", "&")))
	}
	return readings, nil
}

func parseQuery(raw string) map[string][]string {
	query := map[string][]string{}
	for pair := range strings.SplitSeq(raw, "&") {
		if pair == "" {
			continue
		}
		name, value, _ := strings.Cut(strings.ReplaceAll(pair, "+", " "), "=")
		name = Text(Unescape(name))
		query[name] = append(query[name], Text(Unescape(value)))
	}
	return query
}

// Text returns s as it will stand in a JSON record, so that a decision can be
// derived again from there.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
