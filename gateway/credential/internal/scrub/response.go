package scrub

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

const (
	cannotScrub = "so it cannot be checked for echoed secrets: set `allow_echoes: true` on the credential to pass it unchecked"

	// A compressed body of a stated length up to maxWhole is checked before it
	// is passed on, so that a clean one keeps its bytes, length and checksums.
	maxWhole        = 1 << 20
	maxWholeDecoded = 32 << 20
)

// Response masks the headers of resp, and replaces its body with one that masks
// itself and then the trailers. After an error resp must not be passed on.
//
// Decoders, encoders and held bytes are leased from the context of resp.Request
// until the body ends or is closed. An uncompressed body needs no lease.
func (s Scrubber) Response(resp *http.Response) error {
	s.Header(resp.Header)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return s.upgraded(resp)
	}
	if !hasBody(resp) {
		return nil
	}
	codings, err := parseCodings(coding.Of(resp.Header))
	if err != nil {
		return err
	}
	f := framingOf(resp.Header)
	if len(codings) == 0 && f == (framing{}) {
		resp.Body = &body{(&stream{scrubber: s}).reader(resp.Body), resp.Body, s, resp}
		return nil
	}
	held := newResources(leased.ContextOf(resp))
	content, err := s.content(resp, codings, f, held)
	if err != nil {
		held.release()
		return err
	}
	s.setBody(resp, leased.NewBody(content, resp.Body, held.release))
	return nil
}

// content returns the masked form of a body that is compressed or framed.
func (s Scrubber) content(resp *http.Response, codings []string, f framing, held *resources) (io.Reader, error) {
	ctx := leased.ContextOf(resp)
	var src io.Reader = resp.Body
	if len(codings) > 0 && 0 < resp.ContentLength && resp.ContentLength <= maxWhole {
		whole, err := readWhole(resp, held)
		if err != nil {
			return nil, err
		}
		src = bytes.NewReader(whole)
		// Any other error comes again below, after the content that precedes it.
		_, isClean, err := s.scan(ctx, whole, codings, f, maxWholeDecoded)
		if errors.Is(err, memory.ErrNoRoom) {
			return nil, err
		}
		if isClean {
			return src, nil
		}
	}
	if len(codings) > 0 && resp.StatusCode == http.StatusPartialContent {
		return nil, errors.New("the response is a range of compressed data, " + cannotScrub)
	}
	if len(codings) > 0 || f.coding != "" {
		dropLengthAndDigests(resp)
	}
	plain, err := held.decode(src, codings)
	if err != nil {
		return nil, err
	}
	return held.encode((&stream{scrubber: s}).framed(ctx, plain, f, held), codings)
}

// readWhole reads a body of a stated length to its end, which brings in the trailers.
func readWhole(resp *http.Response, held *resources) ([]byte, error) {
	whole, err := held.readFull(resp.Body, resp.ContentLength)
	if err != nil {
		return nil, err
	}
	_, err = io.ReadFull(resp.Body, make([]byte, 1))
	if isEOF(err) {
		return whole, nil
	}
	return nil, cmp.Or(err, errors.New("the response is longer than its Content-Length"))
}

// Envelope is [Scrubber.Response] for the headers and trailers alone.
func (s Scrubber) Envelope(resp *http.Response) {
	s.Header(resp.Header)
	if resp.StatusCode != http.StatusSwitchingProtocols && hasBody(resp) {
		s.setBody(resp, resp.Body)
	}
}

func hasBody(resp *http.Response) bool {
	return resp.Body != nil && resp.Body != http.NoBody &&
		resp.StatusCode != http.StatusNoContent && resp.StatusCode != http.StatusNotModified &&
		(resp.Request == nil || resp.Request.Method != http.MethodHead)
}

// scan decodes data, and stops once it has seen more than limit bytes. isClean
// says that it saw all, and no secret.
func (s Scrubber) scan(ctx context.Context, data []byte, codings []string, f framing, limit int64) (size int64, isClean bool, err error) {
	held := newResources(ctx)
	defer held.release()
	plain, err := held.decode(bytes.NewReader(data), codings)
	if err != nil {
		return 0, false, err
	}
	st := &stream{scrubber: s}
	size, err = io.Copy(io.Discard, io.LimitReader(st.framed(ctx, plain, f, held), limit+1))
	// The raw bytes count too: gzip has a file name and a comment.
	return size, err == nil && size <= limit && !st.masked && !s.contains(data), err
}

// dropLengthAndDigests removes what describes the bytes as the origin sent them.
func dropLengthAndDigests(resp *http.Response) {
	resp.ContentLength = -1
	for name := range resp.Header {
		switch name {
		case "Content-Length", "Accept-Ranges", "Content-Md5", "Digest", "Content-Digest", "Repr-Digest", "X-Goog-Hash", "X-Amz-Crc32":
			delete(resp.Header, name)
		default:
			if strings.HasPrefix(name, "X-Amz-Checksum-") {
				delete(resp.Header, name)
			}
		}
	}
}

func (s Scrubber) setBody(resp *http.Response, content io.ReadCloser) {
	resp.Body = &body{content, content, s, resp}
}

// A body masks its response's trailers once it has ended.
type body struct {
	content io.Reader
	io.Closer
	scrubber Scrubber
	resp     *http.Response
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.content.Read(p)
	if err != nil {
		b.scrubber.Header(b.resp.Trailer)
	}
	return n, err
}

func (s Scrubber) upgraded(resp *http.Response) error {
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok {
		return errors.New("the origin switched protocols, but there is no connection to carry them")
	}
	if strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") {
		if extensions := strings.Join(resp.Header.Values("Sec-Websocket-Extensions"), ""); extensions != "" {
			return fmt.Errorf("the WebSocket uses the extension %.40q, %s", extensions, cannotScrub)
		}
		resp.Body = &duplex{&pieceReader{next: newFrames(conn, s).next}, conn}
		return nil
	}
	// Where the messages of another protocol end is not known, so none waits.
	st := &stream{scrubber: s}
	resp.Body = &duplex{&pieceReader{next: func(room []byte) ([]byte, error) {
		n, err := conn.Read(st.limit(room))
		return st.pushLast(room[:n]), err
	}}, conn}
	return nil
}

type duplex struct {
	io.Reader
	io.WriteCloser
}

// CloseWrite passes a half-close on.
func (d *duplex) CloseWrite() error {
	if conn, ok := d.WriteCloser.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return fmt.Errorf("CloseWrite: %w", http.ErrNotSupported)
}
