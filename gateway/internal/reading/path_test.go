package reading_test

import (
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"postern/gateway/internal/reading"
	"postern/test/want"
)

func decode(raw string) string {
	if decoded, err := url.PathUnescape(raw); err == nil {
		return decoded
	}
	return raw
}

// Each of these reads a path as some real server does.
var servers = []func(string) string{
	decode,
	func(raw string) string { return path.Clean(decode(raw)) },
	func(raw string) string { return path.Clean(strings.ReplaceAll(decode(raw), `\`, "/")) },
	func(raw string) string {
		return path.Clean(decode(regexp.MustCompile(`;[^/]*`).ReplaceAllString(raw, "")))
	},
	func(raw string) string { return path.Clean(decode(decode(raw))) },
}

func checkPath(raw string) error {
	readings, err := reading.Paths(raw)
	if _, malformed := url.PathUnescape(raw); err != nil || malformed != nil {
		return nil //nolint:nilerr // Both are refused.
	}
	for i, server := range servers {
		served := strings.TrimRight(server(raw), "/")
		if !slices.ContainsFunc(readings, func(segments []string) bool { return strings.TrimRight(reading.Join(segments), "/") == served }) {
			return fmt.Errorf("server %d reads %q as %q, which is not among %q", i, raw, served, readings)
		}
	}
	return nil
}

func TestWhateverAServerMakesOfAPathWasJudged(t *testing.T) {
	want.Always(t, 5000, func(t *rapid.T) {
		if err := checkPath("/" + want.Pieces("a", "b", "/", ".", "%2e", "%2f", "%25", "2f", `\`, "%5c", ";", "%3b").Draw(t, "path")); err != nil {
			t.Fatal(err)
		}
	})
	plain, err := reading.Paths("/a/b")
	want.NoError(t, err)
	want.Equal(t, plain, [][]string{{"a", "b"}})
}

func FuzzPath(f *testing.F) {
	f.Add(`/a%2fb;c\d//e`)
	f.Fuzz(func(t *testing.T, raw string) { want.NoError(t, checkPath(raw)) })
}
