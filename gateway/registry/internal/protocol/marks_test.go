package protocol

import (
	"testing"

	"pgregory.net/rapid"

	"postern/test/want"
)

func TestMarksHideNoMatch(t *testing.T) {
	want.Always(t, 300, func(t *rapid.T) {
		for _, p := range All {
			for _, m := range []marked{p.distinctive, p.agent, p.publishing, knownPrefix} {
				if m.expression == nil {
					continue
				}
				if text := rapid.StringMatching(m.expression.String()).Draw(t, "text"); !m.matches(text) {
					t.Fatalf("%q has no mark of %s", text, p.Name)
				}
			}
		}
	})
}
