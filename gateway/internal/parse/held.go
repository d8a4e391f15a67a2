package parse

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strings"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/memory"
	"postern/policy"
)

// How much of a held request its approver sees.
const (
	maxShownMethod  = 100
	maxShownURL     = 8 << 10
	maxShownHeaders = 8 << 10
	maxShownFacts   = 32 << 10
	maxShownBody    = 4 << 10
	// maxMasked is how much content is masked as a whole, before it is cut.
	maxMasked = 1 << 20
)

var shownFacts = []string{"credentials", "git", "registry", "json", "form", "findings", "graphql", "github", "mcp", "model"}

// A Held is the gateway's exported HeldRequest.
type Held struct {
	Method     string
	URL        string
	Facts      []json.RawMessage
	Body       string
	BodySize   int64
	BodySHA256 string
	Incomplete bool
}

// Hold reads all of r's body, so that an approval is for those very bytes, and
// describes r. message is its payload, if it is one.
func (p *Parser) Hold(ctx context.Context, r *Request, message []byte) (*Held, error) {
	held, body, name := &Held{Method: "MESSAGE"}, message, ""
	if r.socket == "" {
		held.Method = held.cut(p.Credentials.Redact(methodsOf(r.readings)), maxShownMethod)
		name = coding.Of(r.http.Header)
	}
	if r.socket == "" && r.Target().Upgrade != "" {
		held.Method = "WEBSOCKET"
		held.Incomplete = true
	}
	if r.socket == "" && r.http.ContentLength != 0 {
		p.holdBody(ctx, r)
		var err error
		body, err = r.body.Load(ctx)
		if err != nil {
			return nil, fmt.Errorf("a request that needs approval is read whole, but %w", p.nameLimit(err))
		}
	}
	held.URL = held.cut(p.Masks.Text(p.Credentials.Redact(urlOf(r.readings))), maxShownURL)
	p.showFacts(held, r)
	if len(body) == 0 {
		return held, nil
	}
	sum := sha256.Sum256(body)
	held.BodySHA256 = hex.EncodeToString(sum[:])
	held.BodySize = int64(len(body))
	return held, p.showBody(ctx, held, body, name)
}

func (h *Held) cut(text string, limit int) string {
	h.Incomplete = h.Incomplete || len(text) > limit
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD"))
}

func methodsOf(readings []*policy.Input) string {
	var methods []string
	for _, in := range readings {
		if !slices.Contains(methods, in.Method) {
			methods = append(methods, in.Method)
		}
	}
	return strings.Join(methods, " or ")
}

// urlOf shows the reading that splits the query most, since another may have a masked parameter inside a value.
func urlOf(readings []*policy.Input) string {
	values := func(in *policy.Input) (count int) {
		for _, list := range in.Query {
			count += len(list)
		}
		return count
	}
	in := slices.MaxFunc(readings, func(a, b *policy.Input) int { return cmp.Compare(values(a), values(b)) })
	if len(in.Query) == 0 {
		return in.Origin + in.RawPath
	}
	return in.Origin + in.RawPath + "?" + strings.ReplaceAll(url.Values(in.Query).Encode(), url.QueryEscape(masked), masked)
}

func (p *Parser) showHeaders(held *Held, headers map[string][]string) {
	encoded, _ := json.Marshal(map[string]map[string][]string{"headers": headers}) // Strings always encode.
	shown := []byte(p.Credentials.Redact(string(p.Masks.Recorded(encoded))))
	if len(shown) > maxShownHeaders || !json.Valid(shown) {
		held.Incomplete = true
		return
	}
	held.Facts = append(held.Facts, shown)
}

func (p *Parser) showFacts(held *Held, r *Request) {
	room := maxShownFacts
	if r.socket == "" {
		p.showHeaders(held, r.Target().Headers)
	}
	for _, in := range r.readings {
		var fields map[string]json.RawMessage
		recorded := p.Credentials.Redact(string(p.Masks.Recorded(policy.Recorded(r.kind, in, r.rules.All...))))
		if len(recorded) > maxMasked || json.Unmarshal([]byte(recorded), &fields) != nil {
			held.Incomplete = true
			return
		}
		maps.DeleteFunc(fields, func(name string, value json.RawMessage) bool {
			return !slices.Contains(shownFacts, name) || string(value) == "[]"
		})
		facts, _ := json.Marshal(fields) // Each was parsed just now.
		if len(fields) == 0 || slices.ContainsFunc(held.Facts, func(other json.RawMessage) bool { return bytes.Equal(other, facts) }) {
			continue
		}
		room -= len(facts)
		if room < 0 {
			held.Incomplete = true
			return
		}
		held.Facts = append(held.Facts, facts)
	}
}

// showBody leaves out a body that it cannot decode, or cannot mask.
func (p *Parser) showBody(ctx context.Context, held *Held, body []byte, codingName string) error {
	lease, taken := memory.From(ctx), int64(0)
	defer func() { lease.Give(memory.Work, taken) }()
	reserve := func(n int64) error {
		err := lease.Take(ctx, memory.Work, n)
		if err == nil {
			taken += n
		}
		return err
	}
	size := min(len(body), maxMasked)
	if codingName != "" {
		size = maxMasked
	}
	// Masking and redacting each make copies.
	if err := reserve(6 * int64(size)); err != nil {
		return err
	}
	content, err := startOf(body, codingName, reserve)
	isWhole := len(content) <= maxMasked
	if err != nil || len(p.Masks.named) > 0 && (!isWhole || p.Masks.missesKeys(content)) {
		held.Incomplete = true
		return context.Cause(ctx)
	}
	held.Body = held.cut(p.Credentials.Redact(string(p.Masks.Content(content))), maxShownBody)
	return nil
}

// missesKeys reports whether content quotes a named key, but is no JSON that can be masked.
func (m Masks) missesKeys(content []byte) bool {
	lower := bytes.ToLower(content)
	quotes := func(name string) bool { return bytes.Contains(lower, []byte(`"`+name+`"`)) }
	if !slices.ContainsFunc(m.named, quotes) {
		return false
	}
	_, err := maskKeys(content, m.anyKey)
	return err != nil || !json.Valid(content)
}

// startOf returns at most one byte more than maxMasked of a body's content.
func startOf(body []byte, codingName string, reserve func(int64) error) ([]byte, error) {
	if codingName == "" {
		return body[:min(len(body), maxMasked+1)], nil
	}
	decoder, err := coding.NewReader(codingName, bytes.NewReader(body), reserve)
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return io.ReadAll(io.LimitReader(decoder, maxMasked+1))
}
