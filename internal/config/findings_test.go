package config_test

import (
	"fmt"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestAProfileAddsToTheFindings(t *testing.T) {
	const file = "findings:\n  acme: 'a=\\d+'\nprofiles:\n  more:\n    findings: {acme: b, other: c}"
	o := fixture.Must(parse("--config", fixture.File(t, "c.yaml", file)))
	want.Equal(t, fmt.Sprint(fixture.Must(o.Policy.FindingPatterns())), `map[acme:a=\d+]`)
	want.Equal(t, fmt.Sprint(fixture.Must(o.Serve.Profiles["more"].Policy.FindingPatterns())), `map[acme:(?:a=\d+)|(?:b) other:c]`)
}

func TestAFaultInAFindingIsNamed(t *testing.T) {
	for content, message := range map[string]string{
		"findings: [pasted-secret]":  "NAME: 'PATTERN'",
		"findings: {Acme: pasted}":   "lower-case",
		"findings: {a: '(pasted'}":   "missing closing )",
		`findings: {a: "\bpasted"}`:  "single quotes",
		"findings: {a: '(pasted)?'}": "matches empty text",
	} {
		_, err := parse("--config", fixture.File(t, "c.yaml", content))
		want.Error(t, err, "c.yaml:1:", message)
		want.Lacks(t, fmt.Sprint(err), "pasted")
	}
}
