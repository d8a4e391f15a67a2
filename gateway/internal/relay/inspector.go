package relay

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"iter"
	"net/http"
	"slices"

	"postern/dns/hostname"
	"postern/gateway/internal/coding"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/record"
)

const (
	// A body is decoded up to maxDecoded bytes, and past freeDecoded only while it
	// expands no more than gzip can. So a few bytes cannot buy much work.
	maxDecoded   = 64 << 20
	freeDecoded  = 1 << 20
	maxExpansion = 1032

	decodeBufferSize = 8 << 10
)

var errNoSpareRoom = errors.New("the sandbox has no memory to spare")

// A bodyInspector reads a body's decoded content as it passes, so that what it
// learns from some bytes is known before they travel on.
type bodyInspector struct {
	ctx    context.Context
	coding string
	// required takes what a budget or an alert depends on, which never yields. It may be nil.
	required io.Writer
	// isRequired is also set if only the content's size is needed.
	isRequired bool
	// digest is nil unless the body is compressed, and captured unless its host is captured.
	digest   hash.Hash
	captured *capture

	// A decoder pulls its input, so it runs as a coroutine.
	resume  func() (struct{}, bool)
	pause   func(struct{}) bool
	pending []byte
	rawSize int64
	// isLast is set when no more input follows, and isCutShort if that is not the body's end.
	isLast, isCutShort bool

	size             int64
	isWhole, yielded bool
	err              error
}

func (x *exchange) inspectRequest(header http.Header) *bodyInspector {
	if finder := x.relay.config.Detector.NewFinder(x.permit); finder != nil {
		return x.newInspector(header, finder, true)
	}
	// Tokens that go unreported are estimated from the content's size.
	return x.newInspector(header, nil, x.tokens != nil)
}

func (x *exchange) inspectResponse(header http.Header) *bodyInspector {
	var counter io.Writer
	if x.tokens != nil {
		counter = x.tokens
	}
	b := x.newInspector(header, counter, counter != nil)
	if b != nil && b.captured != nil && x.request.Credentials().HandsOutKeys() {
		b.captured.yielded = true
	}
	return b
}

// newInspector returns nil if there is nothing to learn from the body.
func (x *exchange) newInspector(header http.Header, required io.Writer, isRequired bool) *bodyInspector {
	config, target, name := &x.relay.config, x.request.Target(), coding.Of(header)
	isCaptured := slices.ContainsFunc(config.Capture, func(p hostname.Pattern) bool { return p.Match(target.Host, target.Port) })
	if name == "" && required == nil && !isCaptured {
		return nil
	}
	ctx := x.flow.Context()
	b := &bodyInspector{ctx: ctx, coding: name, required: required, isRequired: isRequired}
	if name != "" {
		b.digest = sha256.New()
	}
	if isCaptured {
		b.captured = &capture{lease: memory.From(ctx), limit: int(config.CaptureBytes)}
	}
	return b
}

// see returns when chunk has been read. After an error it must not travel on.
func (b *bodyInspector) see(chunk []byte, isLast bool) error {
	if b.isLast {
		return b.err
	}
	b.isLast = isLast
	if b.coding == "" {
		b.take(chunk)
		b.isWhole = isLast && b.err == nil
		return b.err
	}
	if b.resume == nil && len(chunk) == 0 {
		return nil
	}
	if b.resume == nil {
		b.resume, _ = iter.Pull(b.decode)
	}
	b.pending = chunk
	b.rawSize += int64(len(chunk))
	b.resume()
	b.pending = nil
	return b.err
}

func (b *bodyInspector) take(content []byte) {
	b.size += int64(len(content))
	if b.digest != nil {
		b.digest.Write(content)
	}
	if b.captured != nil {
		b.captured.add(content)
	}
	if b.required != nil && b.err == nil {
		_, b.err = b.required.Write(content)
	}
}

// decode is the coroutine.
func (b *bodyInspector) decode(pause func(struct{}) bool) {
	b.pause = pause
	lease, use, held := memory.From(b.ctx), memory.Optional, int64(0)
	if b.isRequired {
		use = memory.Stream
	}
	defer func() { lease.Give(use, held) }()
	reserve := func(n int64) error {
		if b.isRequired {
			b.err = lease.Take(b.ctx, use, n)
		} else if !lease.TryTake(use, n) {
			b.yielded = true
			return errNoSpareRoom
		}
		if b.err == nil {
			held += n
		}
		return b.err
	}
	decoder, err := coding.NewReader(b.coding, b, reserve)
	if err != nil {
		return
	}
	defer decoder.Close()
	buffer := make([]byte, decodeBufferSize)
	for b.err == nil && b.size <= min(maxDecoded, freeDecoded+maxExpansion*b.rawSize) {
		n, err := decoder.Read(buffer)
		lease.PaceBytes(b.ctx, int64(n))
		b.take(buffer[:n])
		if err != nil {
			b.isWhole = err == io.EOF && !b.isCutShort
			return
		}
	}
}

// Read gives the decoder its input.
func (b *bodyInspector) Read(p []byte) (int, error) {
	for len(b.pending) == 0 {
		if b.isLast {
			return 0, io.EOF
		}
		b.pause(struct{}{})
	}
	n := copy(p, b.pending)
	b.pending = b.pending[n:]
	return n, nil
}

// finish ends the coroutine, and stores what was captured.
func (b *bodyInspector) finish(recorder *record.Recorder) (s summary) {
	if !b.isLast {
		b.isCutShort = true
		_ = b.see(nil, true) // Nothing more travels.
		b.isWhole = false
	}
	s.lacksDigest = b.yielded
	if b.digest != nil && b.isWhole {
		s.contentDigest = hex.EncodeToString(b.digest.Sum(nil))
	}
	if b.captured == nil {
		return s
	}
	s.lacksCapture = b.yielded || b.captured.yielded
	if len(b.captured.kept) > 0 && !s.lacksCapture {
		s.captured = recorder.StoreBody(b.captured.kept, b.captured.truncated || !b.isWhole)
	}
	return s
}
