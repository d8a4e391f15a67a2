package gateway_test

import (
	"encoding/json"
	"net/url"
	"testing"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	graphQLURL    = "https://api.test/graphql"
	oneRepository = allowAll + `deny contains concat(".", field.path) if {
	some field in input.graphql.all_fields
	field.name == "repository"
	object.get(field.arguments, "name", "") != "site"
}
`
	rootsOnly = allowAll + `deny contains "one root" if count(input.graphql.fields) != 1`
	otherRepo = `{repository(owner:"acme",name:"site"){owner{repository(name:"other"){id}}}}`
)

func asQuery(text string) string { return `{"query":` + string(fixture.Must(json.Marshal(text))) + `}` }

func TestARuleSeesNestedGraphQLFields(t *testing.T) {
	w, origin := newWorld(t), new(listener)
	w.https("api.test", fixture.OK)
	w.http1("socket.test", origin.serve)
	w.config.Redact = []string{"pin", "path"}
	w.start(oneRepository + `deny contains "pin" if input.graphql.all_fields[_].arguments.pin != "[masked]"`)
	const refusal = "repository.owner.repository"
	w.expect(w.post(graphQLURL, asQuery(`{repository(owner:"acme",name:"site"){owner{login(pin:"hunter2")}}}`)), 200)
	w.expect(w.post(graphQLURL, asQuery(otherRepo)), 403, refusal)
	w.expect(w.post(graphQLURL, "["+asQuery("{a}")+","+asQuery(otherRepo)+"]"), 403, refusal)
	w.expect(w.get(graphQLURL+"?query="+url.QueryEscape(otherRepo)), 403, refusal)
	_, err := w.say(w.socket("wss://socket.test/"), asQuery(otherRepo))
	want.Error(t, err, refusal)
	want.Lacks(t, w.everythingKept(), "hunter2")
	for i, record := range w.records(audit.KindHTTP, 2)[:2] {
		want.Equal(t, fixture.Must(w.config.Policy.DecideRecorded(t.Context(), policy.HTTP, record.Input)).Allow, i == 0)
	}
}

func TestNestedFieldsAreListedOnlyForRulesThatReadThem(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", drip(nil))
	w.start(rootsOnly)
	stream := w.open(graphQLURL + "?query=" + url.QueryEscape(otherRepo))
	recorded, nested := w.records(audit.KindHTTP, 1)[0].Input, load(t, policy.Sources{}, oneRepository)
	want.Lacks(t, string(recorded), "all_fields")
	want.Equal(t, fixture.Must(nested.Lacks(t.Context(), policy.HTTP, recorded)), []string{"input.graphql.all_fields"})
	want.NoError(t, w.SetPolicy(nested))
	_, err := stream.ReadByte()
	want.Equal(t, err != nil, true)
}
