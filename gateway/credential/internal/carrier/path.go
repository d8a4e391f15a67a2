package carrier

import "strings"

// KeyMark stands for the key in the pattern of a path or of a message.
const KeyMark = "<key>"

// A PathPlace is the start of a path, in whole segments, of which one holds a key.
type PathPlace struct {
	// segments has "*" for any one segment.
	segments []string
	// Index is that of the key's segment, among those that a split at "/" gives.
	Index int
	// Before and After are the rest of that segment.
	Before, After string
}

// ParsePathPlace reads a pattern such as /bot<key> or /hooks/*/key/<key>.
func ParsePathPlace(pattern string) (place PathPlace, ok bool) {
	place.segments = strings.Split(strings.TrimSuffix(pattern, "/"), "/")
	ok = strings.HasPrefix(pattern, "/") && strings.Count(pattern, KeyMark) == 1 && !strings.ContainsAny(pattern, `?#%;\ `)
	for i, segment := range place.segments {
		ok = ok && (segment == "*" || !strings.Contains(segment, "*")) && (i == 0 || segment != "")
		if before, after, found := strings.Cut(segment, KeyMark); found {
			place.Index, place.Before, place.After = i, before, after
		}
	}
	return place, ok
}

// Key returns what a decoded path holds at the place, if it starts as the pattern does by same.
func (p PathPlace) Key(path string, same func(a, b string) bool) (key string, ok bool) {
	segments := strings.SplitN(path, "/", len(p.segments)+1)
	if len(segments) < len(p.segments) {
		return "", false
	}
	for i, wanted := range p.segments {
		if i != p.Index && wanted != "*" && !same(wanted, segments[i]) {
			return "", false
		}
	}
	segment := segments[p.Index]
	start, end := len(p.Before), len(segment)-len(p.After)
	if start >= end || !same(p.Before, segment[:start]) || !same(p.After, segment[end:]) {
		return "", false
	}
	return segment[start:end], true
}
