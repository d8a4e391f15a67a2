package facts

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"postern/policy"
)

func summary(fact *policy.GraphQL) string {
	if fact == nil {
		return "none"
	}
	text := strings.Join(fact.Operations, "+")
	for _, field := range fact.Fields {
		text += fmt.Sprintf(" %s.%s%s", field.Operation, field.Name, field.Arguments)
	}
	return text
}

func TestGraphQLFieldsAreResolved(t *testing.T) {
	for body, want := range map[string]string{
		`{"query":"{viewer{login}}"}`:                                     `query query.viewer{}`,
		`{"QUERY":"mutation{safe:merge(id:1) @skip(if:true)}"}`:           `mutation mutation.merge{"id":1}`,
		`{"query":"query A{a} mutation B{b}","operationName":"A"}`:        `query+mutation query.a{} mutation.b{}`,
		`{"query":"mutation{...F} fragment F on M{... on M{x ...F}}"}`:    `mutation mutation.x{}`,
		`{"query":"query($a:I=1,$b:I,$c:I){f(a:$a,b:$b,l:[$b,E,null])}"}`: `query query.f{"a":1,"l":[null,"E",null]}`,
		`{"query":"query($a:I=1){f(in:{a:$a})}","variables":{"a":[2]}}`:   `query query.f{"in":{"a":[2]}}`,
		`{"query":"query($a:I){f(a:$a)}","variables":"{\"a\":2}"}`:        `query query.f{"a":2}`,
		`{"query":"# c\r\n,{f(a:\"\\u0041\")}","variables":null}`:         `query query.f{"a":"A"}`,
		`mutation { raw }`: `mutation mutation.raw{}`,
		fmt.Sprintf(`{"query":"{a}","extensions":{"persistedQuery":{"sha256Hash":"%x"}}}`, sha256.Sum256([]byte("{a}"))): `query query.a{}`,

		`{"title":"a REST call","id":4}`:         "none",
		`{"query":"mutation testing in Go"}`:     "none",
		`{"query":"func main() { return }"}`:     "none",
		`{"query":"{job=\"api\"}"}`:              "none",
		`{"query":{"match":{"title":"a"}}}`:      "none",
		`{"ref":"main","variables":[{"a":"b"}]}`: "none",
	} {
		got, err := read(t, post("/api"), asJSON, body, policy.BodyGraphQL)
		if err != nil {
			t.Errorf("%s: %v", body, err)
		} else if summary(got[0].GraphQL) != want {
			t.Errorf("%s gave %s, want %s", body, summary(got[0].GraphQL), want)
		}
	}
}

func TestGraphQLThatCannotBeSeenIsRefused(t *testing.T) {
	for body, cause := range map[string]string{
		`{"extensions":{"persistedQuery":{"sha256Hash":"ab"}}}`:               "persisted",
		`{"query":"{a}","extensions":{"persistedQuery":{"sha256Hash":"ab"}}}`: "persisted",
		`{"query":"{a}","documentId":"7"}`:                                    "persisted",
		`{"doc_id":"7","variables":{}}`:                                       "persisted",
		`{"query":["mutation{a}"]}`:                                           "single query",
		`{"query":{"kind":"Document"}}`:                                       "single query",
		`{"_json":[{"query":"mutation{a}"}]}`:                                 "single query",
		`{"query":"mutation{a(b:'hunter2')}"}`:                                "syntax error",
		`{"query":"type T{a:I} mutation # x\n M{a}"}`:                         "syntax error",
		`{"query":"{a(b:\"\"\"x\"\"\"\")}"}`:                                  "four quotes",
		`{"query":"{a #\r b\n}"}`:                                             "line break",
		`{"query":"{a(b:1,b:2)}"}`:                                            "duplicate",
		`{"query":"{...F} fragment F on Q{a} fragment F on Q{b}"}`:            "twice",
		`{"query":"query($a:I=1,$a:I=2){f(a:$a)}"}`:                           "twice",
		`{"query":"{...hunter2}"}`:                                            "does not define",
		`{"query":"{a}","variables":"{\"a\":1,\"a\":2}"}`:                     "duplicate",
		`{"query":"{a}","variables":[1]}`:                                     "not a JSON object",
		`{"query":"mutation{a}"} query{b}`:                                    "trailing",
		`query=mutation%7Ba%7D`:                                               "as JSON",
		`{"query":"` + strings.Repeat("{a", 2000) + `"}`:                      "nests deeper",
	} {
		_, err := read(t, post("/api"), asJSON, body, policy.BodyGraphQL)
		wantError(t, body, err, cause)
	}
	for _, body := range []string{`{"id":"7"}`, `{"query":"unknown syntax"}`, `[[{"query":"{a}"}]]`} {
		if _, err := read(t, post("/api/GraphQL"), asJSON, body, policy.BodyGraphQL); err == nil {
			t.Errorf("%s passed at a GraphQL endpoint", body)
		}
	}
}

func TestGraphQLExpansionIsBounded(t *testing.T) {
	var operations strings.Builder
	for i := range 100 {
		fmt.Fprintf(&operations, "query Q%d{...F} ", i)
	}
	for name, body := range map[string]string{
		"tokens":    `{"query":"{a{` + strings.Repeat("b ", maxTokens) + `}}"}`,
		"fragments": `{"query":"` + operations.String() + `fragment F on Q{` + strings.Repeat("a ", 100) + `}"}`,
		"variables": `{"query":"{a(b:[` + strings.Repeat("$v ", 1000) + `])}","variables":{"v":"` + strings.Repeat("x", 500_000) + `"}}`,
	} {
		if _, err := read(t, post("/graphql"), asJSON, body, policy.BodyGraphQL); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestGraphQLInAURL(t *testing.T) {
	for query, want := range map[string]string{
		`query=mutation($a:I){f(a:$a)}&variables={"a":1}`: `mutation mutation.f{"a":1}`,
		`query=cats&query=dogs&id=1`:                      "none",
		`query=query+language`:                            "none",
		`query=rate({job="api"}[5m])`:                     "none",
		`query={a}&query=mutation{b}`:                     "repeats",
		`query[]=mutation{b}`:                             "repeats",
		`query={a}&variables[a]=1`:                        "repeats",
		`query=mutation{a`:                                "syntax error",
		`extensions={"persistedQuery":{}}`:                "persisted",
	} {
		values, _ := url.ParseQuery(query)
		in := &policy.Input{Method: http.MethodGet, Segments: []string{"api"}, Query: values}
		if err := FromURL(t.Context(), nil, in, values, false); err != nil {
			wantError(t, query, err, want)
		} else if summary(in.GraphQL) != want {
			t.Errorf("%s gave %s, want %s", query, summary(in.GraphQL), want)
		}
	}
}

func TestGraphQLSplitBetweenURLAndBodyIsRefused(t *testing.T) {
	for query, body := range map[string]string{
		`query=mutation{a}`: `{"variables":{"a":1}}`,
		`query=masked`:      `{"query":"{a}"}`,
		`variables[a]=1`:    `{a}`,
	} {
		in := post("/api")
		in.Query, _ = url.ParseQuery(query)
		_, err := read(t, in, asJSON, body, policy.BodyGraphQL)
		wantError(t, query, err, "URL and a body")
	}
	in := post("/api")
	in.Query = url.Values{"trace": {"1"}}
	if _, err := read(t, in, asJSON, `{"query":"{a}"}`, policy.BodyGraphQL); err != nil {
		t.Error(err)
	}
}
