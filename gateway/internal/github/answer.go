package github

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

// maxAnswerBytes is how much of an answer is read, before and after decompression. The rest passes unread.
const maxAnswerBytes = 4 << 20

// Only the header's start is trusted: the guest's own query comes back after it.
var pageLink = regexp.MustCompile(`^<https://api\.github\.com/repositories/(\d{1,20})/`)

// Learn adds what a response says to the index, before the guest gets any of it.
func (s *Source) Learn(ctx context.Context, response *http.Response) error {
	if s.namesAsset && response.StatusCode == http.StatusFound {
		s.index.learnLink(downloadLink, response.Header.Get("Location"), s.repo)
	}
	if response.StatusCode != http.StatusOK {
		return nil
	}
	if page := pageLink.FindStringSubmatch(response.Header.Get("Link")); s.namesPages && page != nil {
		s.index.learn(repoNumber, page[1], s.repo)
	}
	if s.body == nil {
		return nil
	}
	held := leased.NewBytes(ctx, memory.Stream)
	var start bytes.Buffer
	raw := &chargedReader{source: io.TeeReader(io.LimitReader(response.Body, maxAnswerBytes), &start), held: held}
	err := s.read(ctx, raw, coding.Of(response.Header))
	if err := errors.Join(raw.err, err); err != nil {
		held.Release()
		return err
	}
	response.Body = leased.NewBody(io.MultiReader(&start, response.Body), response.Body, held.Release)
	return nil
}

// read fails only for want of memory. An answer that is not what was expected teaches no more.
func (s *Source) read(ctx context.Context, content io.Reader, codingName string) error {
	work := leased.NewBytes(ctx, memory.Stream)
	defer work.Release()
	if codingName != "" {
		decoded, err := coding.NewReader(codingName, content, work.Take)
		if err != nil {
			return nil // The guest may know the coding.
		}
		defer decoded.Close()
		content = decoded
	}
	// The decoder holds one whole value, which may be all of the answer.
	charged := &chargedReader{source: io.LimitReader(content, maxAnswerBytes), held: work}
	err := s.walk(jsontext.NewDecoder(charged, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), s.body)
	if errors.Is(err, memory.ErrNoRoom) {
		return err
	}
	return nil
}

func (s *Source) walk(decoder *jsontext.Decoder, at *place) error {
	if at == nil || at.isAmbiguous {
		return decoder.SkipValue()
	}
	token, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	opened := token.Kind()
	if opened == '"' {
		s.learn(at, token.String())
	}
	if opened != '{' && opened != '[' {
		return nil
	}
	for next := decoder.PeekKind(); next != '}' && next != ']'; next = decoder.PeekKind() {
		member := at
		if opened == '{' {
			key, err := decoder.ReadToken()
			if err != nil {
				return err
			}
			member = at.members[key.String()]
		}
		if err := s.walk(decoder, member); err != nil {
			return err
		}
	}
	_, err = decoder.ReadToken()
	return err
}

func (s *Source) learn(at *place, text string) {
	switch {
	case at.kind == downloadLink, at.kind == uploadLink:
		s.index.learnLink(at.kind, text, at.repo)
	case at.kind == nodeID && len(text) <= maxIDBytes:
		s.index.learn(nodeID, text, at.repo)
	}
}

// A chargedReader takes memory for what its caller will keep, and remembers a failure.
type chargedReader struct {
	source io.Reader
	held   *leased.Bytes
	err    error
}

func (r *chargedReader) Read(p []byte) (int, error) {
	// A buffer doubles as it grows, and the old one lives until it is copied.
	const step, costPerByte = 32 << 10, 3
	n, err := r.source.Read(p[:min(len(p), step)])
	if refusal := r.held.Take(costPerByte * int64(n)); refusal != nil {
		n, err = 0, refusal
	}
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}
