package config_test

import (
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAnEmptyValueThatWouldWidenIsRefused(t *testing.T) {
	const credential = "credentials:\n  a.b:\n    hosts: [a.example]\n    "
	for content, message := range map[string]string{
		"guardrail: ''":                         "c.yaml:1: the value is empty",
		credential + "paths: []":                "c.yaml:4: paths is empty, which would mean every path",
		credential + "methods:":                 "c.yaml:4: methods is empty",
		credential + "aws: {regions: []}":       "c.yaml:4: regions is empty",
		credential + "oauth2: {scopes: []}":     "c.yaml:4: scopes is empty",
		credential + "<<: {paths: []}":          "c.yaml:4: paths is empty",
		credential + "<<: [{aws: {regions: }}]": "c.yaml:4: regions is empty",
	} {
		_, err := parse("--config", fixture.File(t, "c.yaml", content))
		want.Error(t, err, message)
	}
	o := fixture.Must(parse("--config", fixture.File(t, "c.yaml", credential+"paths: [/a]\n    aws: {}\nallow: []\nredact: []\nlabel: {lock: }")))
	want.Equal(t, len(o.Warnings), 0)
}

func TestAnotherRestrictingKeyWithNoValueGetsAWarning(t *testing.T) {
	for content, message := range map[string]string{
		"\nguardrail:":                      "c.yaml:2: guardrail is empty, so it adds no guardrail",
		"allow: &none []\nguardrail: *none": "c.yaml:2: guardrail is empty",
		"profiles:\n  a:\n    lock: []":     "c.yaml:3: lock is empty",
		"min_age:":                          "c.yaml:1: min_age has no value",
		"limits:\n  requests:":              "c.yaml:2: requests has no value",
	} {
		o := fixture.Must(parse("--config", fixture.File(t, "c.yaml", content)))
		want.Has(t, strings.Join(o.Warnings, "\n"), message)
	}
}
