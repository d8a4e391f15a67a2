package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"postern/gateway/credential"
	"postern/gateway/internal/reading"
	"postern/policy"
)

const masked = "[masked]"

// masks hides values from policy, and so from the log.
type masks struct {
	credentials *credential.Set
	// named is what the operator adds, in lower case.
	named []string
}

func newMasks(credentials *credential.Set, redact []string) masks {
	m := masks{credentials: credentials}
	for _, name := range redact {
		m.named = append(m.named, strings.ToLower(strings.TrimSpace(name)))
	}
	return m
}

func (m masks) names(name string) bool {
	return len(m.named) > 0 && slices.Contains(m.named, strings.ToLower(name))
}

func (m masks) header(header http.Header) map[string][]string {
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

func (m masks) query(query map[string][]string) map[string][]string {
	visible := make(map[string][]string, len(query))
	for name, values := range query {
		if m.credentials.MasksQuery(name) || m.names(name) {
			values = slices.Repeat([]string{masked}, len(values))
		}
		visible[name] = values
	}
	return visible
}

// body masks the named keys in every fact that holds JSON.
func (m masks) body(in *policy.Input) error {
	if len(m.named) == 0 {
		return nil
	}
	documents := []*json.RawMessage{&in.JSON}
	if in.MCP != nil {
		documents = append(documents, &in.MCP.Arguments)
	}
	if in.GraphQL != nil {
		for i := range in.GraphQL.Fields {
			documents = append(documents, &in.GraphQL.Fields[i].Arguments)
		}
	}
	for _, document := range documents {
		clean, err := m.document(*document)
		if err != nil {
			return errors.New("the body cannot be masked")
		}
		*document = clean
	}
	return nil
}

func (m masks) document(document json.RawMessage) (json.RawMessage, error) {
	if len(document) == 0 {
		return document, nil
	}
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewReader(document)), jsontext.NewEncoder(&out)
	for {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return bytes.TrimSpace(out.Bytes()), nil
		} else if err != nil {
			return nil, err
		}
		kind, length := decoder.StackIndex(decoder.StackDepth())
		hide := kind == '{' && length%2 == 1 && m.names(token.String())
		if err = encoder.WriteToken(token); err == nil && hide {
			err = errors.Join(decoder.SkipValue(), encoder.WriteToken(jsontext.String(masked)))
		}
		if err != nil {
			return nil, err
		}
	}
}
