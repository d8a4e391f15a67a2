package parse

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"postern/gateway/credential"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/reading"
	"postern/gateway/internal/secrets"
	"postern/policy"
)

const masked = "[masked]"

// Masks hide values from policy, and so from the log.
type Masks struct {
	credentials *credential.Set
	// named is what the operator adds, in lower case.
	named  []string
	finder *secrets.Finder
	// hasFound is set once finder has found a secret. Until then the log needs no search.
	hasFound *atomic.Bool
}

// NewMasks returns those of the credentials, and of the names in redact.
func NewMasks(credentials *credential.Set, redact []string) Masks {
	m := Masks{credentials: credentials, finder: new(secrets.Finder), hasFound: new(atomic.Bool)}
	for _, placeholders := range credentials.Placeholders() {
		for _, placeholder := range placeholders {
			m.finder.Placeholders = append(m.finder.Placeholders, []byte(placeholder))
		}
	}
	for _, name := range redact {
		m.named = append(m.named, strings.ToLower(strings.TrimSpace(name)))
	}
	return m
}

// Finding returns masks that also know the operator's kinds of secret.
func (m Masks) Finding(patterns map[string]*regexp.Regexp) Masks {
	m.finder = &secrets.Finder{Patterns: patterns, Placeholders: m.finder.Placeholders}
	return m
}

func (m Masks) hidesFindings() bool { return m.hasFound != nil && m.hasFound.Load() }

// Text masks findings in a line that may quote the guest.
func (m Masks) Text(text string) string {
	if !m.hidesFindings() {
		return text
	}
	return string(m.finder.Mask([]byte(text)))
}

// Recorded masks findings in what [policy.Recorded] returned. The rules see them,
// or else a guest could hide any text from a rule by dressing it up as a secret.
func (m Masks) Recorded(input json.RawMessage) json.RawMessage {
	if !m.hidesFindings() {
		return input
	}
	return m.finder.MaskJSON(input, "sandbox", "usage", "time", "findings", "credentials", "scheme", "upgrade")
}

func (m Masks) names(name string) bool {
	return len(m.named) > 0 && slices.Contains(m.named, strings.ToLower(name))
}

func (m Masks) header(header http.Header) map[string][]string {
	visible := make(map[string][]string, len(header))
	for name, values := range header {
		name = strings.ToLower(name)
		hide := name == "cookie" || m.credentials.Masks(name) || m.names(name)
		for _, value := range values {
			if name == "referer" {
				// The page's own query may hold a signature.
				value, _, _ = strings.Cut(value, "?")
			}
			if hide {
				value = masked
			}
			visible[name] = append(visible[name], reading.Text(value))
		}
	}
	return visible
}

func (m Masks) query(query map[string][]string) map[string][]string {
	visible := make(map[string][]string, len(query))
	for name, values := range query {
		if m.credentials.MasksQuery(name) || m.names(name) {
			values = slices.Repeat([]string{masked}, len(values))
		}
		visible[name] = values
	}
	return visible
}

// bodies masks the named keys in every fact that holds JSON. What several readings share is masked once.
func (m Masks) bodies(ctx context.Context, readings []*policy.Input) error {
	if len(m.named) == 0 {
		return nil
	}
	type place struct {
		start *byte
		size  int
	}
	done := map[place]json.RawMessage{}
	for _, found := range m.documentsOf(readings) {
		document := found.text
		if len(*document) == 0 {
			continue
		}
		at := place{&(*document)[0], len(*document)}
		if done[at] == nil {
			// The copy grows as it is written, and a mask can be longer than its value.
			if err := memory.From(ctx).Take(ctx, memory.Work, 3*int64(at.size)); err != nil {
				return err
			}
			clean, err := maskKeys(*document, found.mask)
			if err != nil {
				return errors.New("the body cannot be masked")
			}
			done[at] = clean
			done[place{&clean[0], len(clean)}] = clean
		}
		*document = done[at]
	}
	return nil
}

// A keyMask returns the JSON that replaces the value of a key at some depth, or "" to keep it.
type keyMask func(depth int, key string) string

func (m Masks) anyKey(_ int, key string) string {
	if !m.names(key) {
		return ""
	}
	return `"` + masked + `"`
}

func (m Masks) formField(depth int, key string) string {
	if depth > 1 || !m.namesField(key) {
		return ""
	}
	return `["` + masked + `"]`
}

// argument spares the keys that describe a field in a list of them.
func (m Masks) argument(depth int, key string) string {
	if depth <= 2 {
		return ""
	}
	return m.anyKey(depth, key)
}

type document struct {
	text *json.RawMessage
	mask keyMask
}

func (m Masks) documentsOf(readings []*policy.Input) (documents []document) {
	for _, in := range readings {
		documents = append(documents, document{&in.JSON, m.anyKey}, document{&in.Form, m.formField})
		if in.MCP != nil {
			documents = append(documents, document{&in.MCP.Arguments, m.anyKey})
		}
		if in.GraphQL != nil {
			documents = append(documents, document{&in.GraphQL.AllFields, m.argument})
			for i := range in.GraphQL.Fields {
				documents = append(documents, document{&in.GraphQL.Fields[i].Arguments, m.anyKey})
			}
		}
	}
	return documents
}

// Content masks findings in a body or its start, and the named keys if it is JSON or a form.
func (m Masks) Content(content []byte) []byte {
	content = m.keysIn(content)
	switch {
	case !m.hidesFindings():
		return content
	case json.Valid(content):
		return m.finder.MaskJSON(content)
	}
	return m.finder.Mask(content)
}

func (m Masks) keysIn(content []byte) []byte {
	if len(m.named) == 0 {
		return content
	}
	if !json.Valid(content) {
		return m.fieldsIn(content)
	}
	clean, err := maskKeys(content, m.anyKey)
	if err != nil {
		return content
	}
	return clean
}

func maskKeys(document json.RawMessage, mask keyMask) (json.RawMessage, error) {
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewReader(document)), jsontext.NewEncoder(&out)
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return bytes.TrimSpace(out.Bytes()), nil
		}
		if err != nil {
			return nil, err
		}
		kind, length := decoder.StackIndex(decoder.StackDepth())
		replacement := ""
		if kind == '{' && length%2 == 1 {
			replacement = mask(decoder.StackDepth(), token.String())
		}
		err = encoder.WriteToken(token)
		if err == nil && replacement != "" {
			err = errors.Join(decoder.SkipValue(), encoder.WriteValue(jsontext.Value(replacement)))
		}
		if err != nil {
			return nil, err
		}
	}
}
