//go:build linux

package e2e

import (
	"strings"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestRecipeNoPublicWriteAfterAPrivateRead(t *testing.T) {
	w := hostWorld(t)
	wiki, forum := w.https("wiki.example", fixture.OK), w.https("forum.example", fixture.OK)
	w.expect(w.typed(w.recipe("private-read")[0]), 0, "has read private data")
	want.Equal(t, wiki.Lines(), []string{"GET /plans"})
	want.Equal(t, forum.Lines(), []string{"POST /posts"})
	w.expect(w.postern("audit", "verify"), 0)
}

func TestRecipeSixtyRequestsAMinute(t *testing.T) {
	w := hostWorld(t)
	api := w.https("api.example", fixture.OK)
	got := w.typed(w.recipe("rate")[0])
	w.expect(got, 0)
	want.Equal(t, len(api.Seen()), 60)
	want.Equal(t, strings.Count(got.stdout, "60 requests a minute"), 40)
	want.Equal(t, len(w.records(audit.KindAlert)), 0)
	w.expect(w.postern("audit", "verify"), 0)
}
