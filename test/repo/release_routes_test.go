package repo

import (
	"io/fs"
	"regexp"
	"testing"
	"testing/fstest"

	"postern/test/want"
)

var (
	routePattern = regexp.MustCompile(`^(GET|HEAD|POST|PUT|PATCH|DELETE) /[^\s*]*$`)
	wildcardName = regexp.MustCompile(`\{\w+`)
)

// listRoutes finds the patterns of the server's API and of the gateway's own host in their source.
// What each route does is left to their tests.
func listRoutes(t *testing.T, tree fs.FS) []string {
	var lines []string
	for service, dir := range map[string]string{"serve": "internal/server", "postern.internal": "gateway"} {
		for _, pattern := range stringsIn(t, tree, dir, routePattern) {
			lines = append(lines, service+" "+wildcardName.ReplaceAllString(pattern, "{"))
		}
	}
	return lines
}

func TestOnlyARouteThatIsGoneIsReported(t *testing.T) {
	list := func(patterns string) []string {
		return listRoutes(t, fstest.MapFS{
			"internal/server/a.go":      {Data: []byte("package a; const prefix = \" /a/\"; var _ = []string{" + patterns + "}")},
			"internal/server/a_test.go": {Data: []byte(`package a; var _ = "GET /a/{id}"`)},
			"gateway/a.go":              {Data: []byte("package a")},
		})
	}
	released := list(`"GET /a/{id}"`)
	want.Equal(t, missing(released, list(`"POST /a/{id}"`)), []string{"serve GET /a/{}"})
	want.Equal(t, missing(released, list(`"GET" + prefix + "{name}", "GET /b"`)), nil)
}
