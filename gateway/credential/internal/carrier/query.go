package carrier

import (
	"iter"
	"net/url"
	"strings"
)

// Parameters yields the decoded names and values of a query. It splits at
// semicolons too, as some servers do.
func Parameters(query string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
			name, value, _ := strings.Cut(pair, "=")
			if !yield(Unescape(name), Unescape(value)) {
				return
			}
		}
	}
}

// Unescape decodes a part of a query, or returns it as it is if it is malformed.
func Unescape(text string) string {
	if decoded, err := url.QueryUnescape(text); err == nil {
		return decoded
	}
	return text
}

// EditParameter gives each parameter called name the value that edit returns,
// if ok. Every other byte of the query stays. It reports whether there was one.
//
// One that follows a semicolon is emptied instead, and does not count: to most
// servers it is a part of the value before it, which they may store.
func EditParameter(query, name string, edit func(old string) (value string, ok bool)) (edited string, found bool) {
	var out strings.Builder
	followsSemicolon := false
	for query != "" {
		end := strings.IndexAny(query, "&;")
		if end < 0 {
			end = len(query)
		}
		pair := query[:end]
		if rawName, old, _ := strings.Cut(pair, "="); Unescape(rawName) == name {
			found = found || !followsSemicolon
			switch value, ok := edit(Unescape(old)); {
			case ok && followsSemicolon:
				pair = rawName + "="
			case ok:
				pair = rawName + "=" + escape(value)
			}
		}
		next := min(end+1, len(query))
		out.WriteString(pair + query[end:next])
		followsSemicolon = query[end:next] == ";"
		query = query[next:]
	}
	return out.String(), found
}

// SetParameter gives the parameter its value, at the end if the query lacks it.
func SetParameter(query, name, value string) string {
	query, found := EditParameter(query, name, func(string) (string, bool) { return value, true })
	if found {
		return query
	}
	if query != "" {
		query += "&"
	}
	return query + name + "=" + escape(value)
}

func escape(value string) string { return strings.ReplaceAll(url.QueryEscape(value), "+", "%20") }
