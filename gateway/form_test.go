package gateway_test

import (
	"encoding/json"
	"testing"

	"postern/audit"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

const (
	denyInJSON = `deny contains "in JSON" if input.json.channel != "ok"` + "\n"
	denyInForm = `deny contains "in a form" if input.form.channel != ["ok"]` + "\n"
	pairsType  = "application/x-www-form-urlencoded"
)

func TestNoTypeOfBodyEscapesARuleOnTheOther(t *testing.T) {
	for name, c := range map[string]struct {
		rules, guardrail string
		// These are why a good body is refused, or empty.
		json, form string
	}{
		"JSON":                   {rules: denyInJSON, form: "JSON"},
		"forms":                  {rules: denyInForm, json: "as a form"},
		"both":                   {rules: denyInJSON + denyInForm},
		"both, in two policies":  {rules: denyInJSON + denyInForm, guardrail: denyInJSON + denyInForm},
		"a guardrail on JSON":    {rules: denyInJSON + denyInForm, guardrail: denyInJSON, form: "JSON"},
		"a guardrail on forms":   {rules: denyInJSON + denyInForm, guardrail: denyInForm, json: "as a form"},
		"one each":               {rules: denyInJSON, guardrail: denyInForm, json: "no body can pass", form: "no body can pass"},
		"an alert on both":       {rules: denyInJSON + `alert contains "a" if input.form.x` + "\n" + `alert contains "b" if input.json.x`, form: "JSON"},
		"GraphQL beside both":    {rules: denyInJSON + denyInForm + `deny contains "q" if input.graphql`, form: "JSON"},
		"forms on another host":  {rules: denyInJSON + `deny contains "f" if { input.host == "other.test"; input.form.x }`, form: "JSON"},
		"the same by object.get": {rules: `deny contains "in JSON" if object.get(input, ["json", "channel"], "ok") != "ok"` + "\n" + `deny contains "f" if { input.host == "other.test"; input.form.x }`, form: "JSON"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.https("api.test", fixture.OK)
			if c.guardrail != "" {
				w.config.Guardrails = []*policy.Policy{load(t, policy.Sources{Guardrail: true}, allowAll+c.guardrail)}
			}
			w.start(allowAll + c.rules)
			status := map[bool]int{true: 200, false: 403}
			w.expect(w.post("https://api.test/", `{"channel":"ok"}`), status[c.json == ""], c.json)
			w.expect(w.do("POST", "https://api.test/", "channel=ok", "Content-Type", pairsType), status[c.form == ""], c.form)
			w.expect(w.post("https://api.test/", `{"channel":"no"}`), 403)
			w.expect(w.do("POST", "https://api.test/", `{"channel":"no"}`, "Content-Type", pairsType), 403)
			for _, label := range []string{pairsType, "text/plain", ""} {
				w.expect(w.do("POST", "https://api.test/", "channel=no", "Content-Type", label), 403)
			}
		})
	}
}

func TestAFormIsRecordedAsFarAsItIsReadAndRedacted(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", fixture.OK)
	w.config.Redact = []string{"PIN"}
	w.config.Capture = patterns("api.test")
	w.start(allowAll + denyInForm + `deny contains "pin" if input.form["user[pin]"] != ["[masked]"]`)
	w.expect(w.do("POST", "https://api.test/", "channel=ok&user%5Bpin%5D=hunter2&text=unread", "Content-Type", pairsType), 200)
	w.records(audit.KindResult, 1)
	part := "--B\r\nContent-Disposition: form-data; name=\"pin\"\r\n\r\n"
	w.expect(w.do("POST", "https://api.test/", part+"hunter2\r\n--B--", "Content-Type", "multipart/form-data; boundary=B"), 200)
	w.records(audit.KindResult, 2)
	recorded := w.records(audit.KindHTTP, 1)[0].Input
	var input struct{ Form json.RawMessage }
	want.NoError(t, json.Unmarshal(recorded, &input))
	want.Equal(t, string(input.Form), `{"channel":["ok"],"user[pin]":["[masked]"],"text":"[withheld]"}`)
	want.Has(t, w.everythingKept(), "channel=ok&user%5Bpin%5D=[masked]&text=unread", part+"[masked]\r\n--B--")
	want.Lacks(t, w.everythingKept(), "hunter2")
	want.Equal(t, fixture.Must(w.config.Policy.DecideRecorded(t.Context(), policy.HTTP, recorded)).Allow, true)
	want.Equal(t, len(fixture.Must(load(t, policy.Sources{}, allowAll+denyInForm+denyInJSON).Lacks(t.Context(), policy.HTTP, recorded))), 0)
}
