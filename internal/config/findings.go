package config

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

var findingName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// parseFinding reads NAME=PATTERN. Its errors leave out the pattern, which may be a secret itself.
func parseFinding(text string) (Pair, error) {
	name, pattern, _ := strings.Cut(text, "=")
	if !findingName.MatchString(name) || pattern == "" {
		return Pair{}, errors.New("write each finding as NAME: 'PATTERN', with a name of lower-case letters, digits and underscores")
	}
	// A block of YAML ends in a line break.
	pattern = strings.TrimSuffix(pattern, "\n")
	compiled, err := regexp.Compile(pattern)
	if fault, ok := errors.AsType[*syntax.Error](err); ok {
		return Pair{}, fmt.Errorf("the pattern of %s is no regular expression in RE2's syntax: %s", name, fault.Code)
	}
	switch {
	case err != nil:
		return Pair{}, err
	case strings.Contains(pattern, "\b"):
		return Pair{}, fmt.Errorf(`the pattern of %s has a backspace: put it in single quotes, where \b stays as it is`, name)
	case compiled.MatchString(""):
		return Pair{}, fmt.Errorf("the pattern of %s matches empty text, and so every request: make it require something", name)
	}
	return Pair{name, pattern}, nil
}

// FindingPatterns returns the operator's kinds of secret. A name that is given twice matches both patterns.
func (p *Policy) FindingPatterns() (map[string]*regexp.Regexp, error) {
	patterns := map[string]*regexp.Regexp{}
	for _, finding := range p.Findings {
		pattern := finding.Value
		if earlier := patterns[finding.Name]; earlier != nil {
			pattern = fmt.Sprintf("(?:%s)|(?:%s)", earlier, pattern)
		}
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return nil, fmt.Errorf("the patterns of the finding %s cannot be joined: give them different names", finding.Name)
		}
		patterns[finding.Name] = compiled
	}
	return patterns, nil
}
