package facts

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"postern/policy"
	"postern/test/want"
)

func readNested(t *testing.T, body string) ([]*policy.Input, error) {
	return FromMessage(t.Context(), nil, []*policy.Input{post("/graphql")}, []byte(body), policy.BodyGraphQL, true)
}

func TestNestedFieldsAreResolved(t *testing.T) {
	for body, fields := range map[string]string{
		`{x:a(n:1){y:b{c} d}}`:                           `a{"n":1} a.b{} a.b.c{} a.d{}`,
		`{a{...F} b{... on T{...F}}} fragment F on T{c}`: `a{} a.c{} b{} b.c{}`,
		`{"query":"query A($v:I=1){...F} query B($v:I=2){...F} fragment F on Q{a{b(v:$v,w:[$w])}}","variables":{"w":{"k":3}}}`: `a{} a.b{"v":1,"w":[{"k":3}]} a{} a.b{"v":2,"w":[{"k":3}]}`,
	} {
		got, err := readNested(t, body)
		want.NoError(t, err)
		var all []struct {
			policy.GraphQLField
			Path []string
		}
		want.NoError(t, json.Unmarshal(got[0].GraphQL.AllFields, &all))
		var listed []string
		roots := []policy.GraphQLField{}
		for _, field := range all {
			listed = append(listed, strings.Join(field.Path, ".")+string(field.Arguments))
			if len(field.Path) == 1 {
				roots = append(roots, field.GraphQLField)
			}
		}
		want.Equal(t, strings.Join(listed, " "), fields)
		want.Equal(t, got[0].GraphQL.Fields, roots)
	}
}

// doublingFragments expands to twice as many fields with each level.
func doublingFragments(levels int) string {
	text := "{a{...F0}}"
	for i := range levels {
		text += fmt.Sprintf(" fragment F%d on T{a{...F%d} b{...F%[2]d}}", i, i+1)
	}
	return text + fmt.Sprintf(" fragment F%d on T{c}", levels)
}

func TestNestedFieldsThatCannotBeListedAreRefused(t *testing.T) {
	for body, cause := range map[string]string{
		`{a{...F}}`: "does not define", `{a{...F}} fragment F on T{b{...F}}`: "itself", `{a{b(c:1,c:"hunter2")}}`: "duplicate",
		doublingFragments(40): "expands", strings.Repeat("{a", maxFieldDepth+1) + strings.Repeat("}", maxFieldDepth+1): "deeper",
	} {
		_, err := readNested(t, body)
		wantError(t, body, err, cause)
		_, err = read(t, post("/graphql"), asJSON, body, policy.BodyGraphQL)
		want.NoError(t, err)
	}
}
