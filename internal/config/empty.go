package config

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A key with no value is mostly a template's variable that was not set. Where
// the key restricts, that would quietly take the restriction away.

// refusedIfEmpty says what an empty list would mean, by the key's place below the top of a file or a profile.
var refusedIfEmpty = map[string]string{
	"credentials.*.paths":         "every path",
	"credentials.*.methods":       "every method",
	"credentials.*.aws.services":  "every service",
	"credentials.*.aws.regions":   "every region",
	"credentials.*.oauth2.scopes": "the client's default scopes",
}

// noticedIfEmpty is the same, for keys that get a warning.
var noticedIfEmpty = map[string]string{"guardrail": "it adds no guardrail", "lock": "it narrows no registry"}

// noticedIfBlank lists the other keys that restrict. For those, [] plainly means none.
var noticedIfBlank = []string{
	"policy", "data", "shadow", "bundle-url", "bundle-key", "bundle-only-newer", "min-age", "as-of", "findings", "approver-key",
	"internal", "redact", "canary", "protect", "protect-path", "exclude", "on-alert", "webhook-key", "user", "timeout", "tls-cert", "tls-key",
}

// checkEmptyKeys reads the map at place, which is "" or ends with a dot.
func (o *Options) checkEmptyKeys(node *yaml.Node, place string) error {
	isRelevant := place == "" || place == "limits." || strings.HasPrefix(place, "credentials.")
	if node.Kind != yaml.MappingNode || !isRelevant {
		return nil
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], dealias(pair[1])
		name := place + strings.ReplaceAll(key.Value, "_", "-")
		if place == "credentials." {
			name = place + "*"
		}
		if key.Tag == "!!merge" {
			if err := o.checkMerged(value, place); err != nil {
				return err
			}
			continue
		}
		isBlank := value.Tag == "!!null"
		isEmpty := isBlank || value.Kind != yaml.ScalarNode && len(value.Content) == 0
		switch {
		case isEmpty && refusedIfEmpty[name] != "":
			return at(key, fmt.Errorf("%s is empty, which would mean %s: give it a value, or remove the key if that is meant", key.Value, refusedIfEmpty[name]))
		case isEmpty && noticedIfEmpty[name] != "":
			o.warn(key, "is empty, so "+noticedIfEmpty[name])
		case isBlank && (slices.Contains(noticedIfBlank, name) || place == "limits."):
			o.warn(key, "has no value, so it does nothing")
		}
		if err := o.checkEmptyKeys(value, name+"."); err != nil {
			return err
		}
	}
	return nil
}

func (o *Options) warn(key *yaml.Node, fault string) {
	o.Warnings = append(o.Warnings, fmt.Sprintf("%s:%d: %s %s: give it a value, or remove the key", o.File, key.Line, key.Value, fault))
}

// checkMerged reads the value of a "<<" key: one map, or a list of them.
func (o *Options) checkMerged(node *yaml.Node, place string) error {
	merged := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		merged = node.Content
	}
	for _, one := range merged {
		if err := o.checkEmptyKeys(dealias(one), place); err != nil {
			return err
		}
	}
	return nil
}

// checkEmpty reads the top of a file and its profiles, which may be nil. The file must
// have been decoded without a fault, which rules out an alias that leads back to itself.
func (o *Options) checkEmpty(top, profiles *yaml.Node) error {
	if err := o.checkEmptyKeys(top, ""); err != nil || profiles == nil {
		return err
	}
	return eachNamed(profiles, func(_ string, profile *yaml.Node) error { return o.checkEmptyKeys(profile, "") })
}
