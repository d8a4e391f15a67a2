//go:build linux

package template

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// DefaultTag is meant by a name that has none.
const DefaultTag = "default"

const maxTags = 100

var (
	validName = regexp.MustCompile(`^[a-z0-9_-]{1,128}$`)
	validTag  = regexp.MustCompile(`^[a-z0-9_.-]{1,128}$`)
)

// A Ref is NAME[:TAG]. The name may be a template's id, and the tag a build's.
type Ref struct{ Name, Tag string }

// ParseRef leaves Tag empty if there is none.
func ParseRef(text string) (Ref, error) {
	name, tag, hasTag := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	if !validName.MatchString(name) || hasTag && !validTag.MatchString(tag) {
		return Ref{}, Error{Invalid, fmt.Sprintf("%.80q is no NAME[:TAG]: each has up to 128 letters, digits, - and _, and a tag may have dots", text)}
	}
	return Ref{name, tag}, nil
}

func cleanTags(tags []string) ([]string, error) {
	if len(tags) > maxTags {
		return nil, Error{Invalid, fmt.Sprintf("a template has up to %d tags", maxTags)}
	}
	var cleaned []string
	for _, tag := range tags {
		tag = strings.ToLower(strings.TrimSpace(tag))
		if !validTag.MatchString(tag) || uuid.Validate(tag) == nil {
			return nil, Error{Invalid, fmt.Sprintf("%.80q is no tag: use up to 128 letters, digits, dots, - and _, and no UUID", tag)}
		}
		cleaned = append(cleaned, tag)
	}
	return slices.Compact(slices.Sorted(slices.Values(cleaned))), nil
}

// A Kind says what went wrong.
type Kind int

// The kinds of Error.
const (
	Invalid Kind = iota
	NotFound
	TooMany
	NoRoom
)

// An Error is a fault in what a caller asked for.
type Error struct {
	Kind    Kind
	Message string
}

func (e Error) Error() string { return e.Message }

// notFound has the words that Harbor looks for.
func notFound(what, name string) error {
	return Error{NotFound, fmt.Sprintf("the %s %.300q was not found: it does not exist for this key", what, name)}
}
