package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"slices"

	"postern/audit"
	"postern/dns/hostname"
	"postern/gateway/internal/facts"
	"postern/gateway/internal/model"
	"postern/policy"
)

// maxWitnessed bounds what is decompressed for the record's sake alone.
const maxWitnessed = 64 << 20

// A witness reads a body's decoded content as it passes, for what the record
// says beyond its size and digest. It runs as a coroutine, so that what it
// learns from some bytes is known before they travel on.
type witness struct {
	resume func() (struct{}, bool)
	pause  func(struct{}) bool
	// pending is the chunk that is being read.
	pending []byte
	ended   bool

	digest   string
	use      model.Use
	captured *capture
}

// witness returns nil if there is nothing to learn from the body.
func (x *exchange) witness(way direction, header http.Header) *witness {
	g, first := x.gateway, x.readings[0]
	compressed := facts.IsCompressed(header)
	isModel := way == inward && model.IsCall(first.Method, first.Path)
	isCaptured := slices.ContainsFunc(g.config.Capture, func(p hostname.Pattern) bool { return p.Match(first.Host, first.Port) })
	isSearched := way == outward && len(g.config.Canaries) > 0
	if !compressed && !isModel && !isCaptured && !isSearched {
		return nil
	}
	w, digest := &witness{}, sha256.New()
	var sinks []io.Writer
	if compressed {
		sinks = append(sinks, digest)
	}
	if isCaptured {
		w.captured = &capture{limit: int(g.limits.CaptureBytes)}
		sinks = append(sinks, w.captured)
	}
	if isSearched {
		sinks = append(sinks, &canaryFinder{flow: x.flow})
	}
	encoding := http.Header{"Content-Encoding": header.Values("Content-Encoding")}
	w.resume, _ = iter.Pull(func(pause func(struct{}) bool) {
		w.pause = pause
		decoded, err := facts.Decompress(encoding, w)
		if err != nil {
			return
		}
		defer decoded.Close()
		content := io.TeeReader(decoded, io.MultiWriter(sinks...))
		limited := &io.LimitedReader{R: content, N: maxWitnessed}
		if compressed {
			content = limited
		}
		if isModel {
			w.use = model.Read(content, func(tokens int64) { g.usage.add(first.Host, policy.Counters{Tokens: tokens}) })
		}
		if _, err := io.Copy(io.Discard, content); err == nil && compressed && limited.N > 0 {
			w.digest = hex.EncodeToString(digest.Sum(nil))
		}
	})
	return w
}

func (w *witness) Read(p []byte) (int, error) {
	for len(w.pending) == 0 {
		if w.ended {
			return 0, io.EOF
		}
		w.pause(struct{}{})
	}
	n := copy(p, w.pending)
	w.pending = w.pending[n:]
	return n, nil
}

// see returns when the witness has read chunk. After the last one, it has finished.
func (w *witness) see(chunk []byte, last bool) {
	if w == nil || w.ended {
		return
	}
	w.pending, w.ended = chunk, last
	w.resume()
	w.pending = nil
}

// A capture keeps the start of a body.
type capture struct {
	limit     int
	kept      []byte
	truncated bool
}

func (c *capture) Write(p []byte) (int, error) {
	room := c.limit - len(c.kept)
	c.kept, c.truncated = append(c.kept, p[:min(len(p), room)]...), c.truncated || len(p) > room
	return len(p), nil
}

// testify returns the content's digest, and stores what was captured.
func (g *Gateway) testify(m *meter) (digest string, body *audit.Body) {
	if m == nil || m.witness == nil {
		return "", nil
	}
	captured := m.witness.captured
	if captured == nil || len(captured.kept) == 0 || g.config.Log.Size() >= g.limits.LogBytes {
		return m.witness.digest, nil
	}
	content := captured.kept
	if len(g.masks.named) > 0 && json.Valid(content) {
		if clean, err := g.masks.document(content); err == nil {
			content = clean
		}
	}
	body, err := g.config.Log.StoreBody([]byte(g.config.Credentials.Redact(string(content))), captured.truncated || !errors.Is(m.ended(), io.EOF))
	if err != nil {
		g.notice("a captured body cannot be stored: " + err.Error())
	}
	return m.witness.digest, body
}
