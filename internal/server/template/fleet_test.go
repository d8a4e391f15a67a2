//go:build linux

package template

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"postern/test/want"
)

// sketch makes a template of builds such as "1", and of tags such as "t=1". A tag is as old as its build.
func sketch(words string) Template {
	t := Template{Tags: map[string]Tag{}}
	madeAt := func(build string) time.Time { return time.Unix(int64(build[0]), 0) }
	for word := range strings.FieldsSeq(words) {
		if tag, build, isTag := strings.Cut(word, "="); isTag {
			t.Tags[tag] = Tag{build, madeAt(build)}
		} else {
			t.Builds = append(t.Builds, Build{ID: word, Status: Ready, CreatedAt: madeAt(word)})
		}
	}
	return t
}

func TestAMergeKeepsWhatEachSideHasChanged(t *testing.T) {
	for _, c := range []struct{ name, before, ours, theirs, merged string }{
		{"they made it", "", "", "1 t=1", "1 t=1"},
		{"they deleted it", "1 t=1", "1 t=1", "", ""},
		{"they deleted it while we built", "1 t=1", "1 2 t=2", "", "2 t=2"},
		{"both built, we later", "1 t=1", "1 3 t=3", "1 2 t=2", "1 2 3 t=3"},
		{"both built, they later", "1 t=1", "1 2 t=2", "1 3 t=3", "1 2 3 t=3"},
		{"they moved a tag back", "1 2 t=2", "1 2 t=2", "1 2 t=1", "1 2 t=1"},
		{"they removed a tag", "1 t=1 u=1", "1 t=1 u=1", "1 t=1", "1 t=1"},
		{"we removed a build that they tagged", "1 2 t=2", "2 t=2", "1 2 t=2 u=1", "2 t=2"},
	} {
		merged := merge(sketch(c.ours), sketch(c.before), sketch(c.theirs))
		var words []string
		for _, b := range merged.Builds {
			words = append(words, b.ID)
		}
		for _, tag := range slices.Sorted(maps.Keys(merged.Tags)) {
			words = append(words, tag+"="+merged.Tags[tag].Build)
		}
		want.Equal(t, c.name+": "+strings.Join(words, " "), c.name+": "+c.merged)
	}
}
