package scrub

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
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
func (s Scrubber) Response(resp *http.Response) error {
	s.Header(resp.Header)
	if resp.StatusCode == http.StatusSwitchingProtocols {
		return s.upgraded(resp)
	}
	if !hasBody(resp) {
		return nil
	}
	codecs, err := parseCodings(resp.Header.Values("Content-Encoding"))
	if err != nil {
		return err
	}
	f := framingOf(resp.Header)
	if len(codecs) == 0 {
		if f.coding != "" {
			dropLengthAndDigests(resp)
		}
		s.setBody(resp, (&stream{scrubber: s}).framed(resp.Body, f))
		return nil
	}

	var src io.Reader = resp.Body
	if 0 < resp.ContentLength && resp.ContentLength <= maxWhole {
		whole, err := io.ReadAll(io.LimitReader(src, maxWhole+1))
		if err != nil {
			return err
		}
		if src = bytes.NewReader(whole); s.isClean(whole, codecs, f) {
			s.setBody(resp, src)
			return nil
		}
	}
	if resp.StatusCode == http.StatusPartialContent {
		return errors.New("the response is a range of compressed data, " + cannotScrub)
	}
	dropLengthAndDigests(resp)
	s.setBody(resp, encode((&stream{scrubber: s}).framed(decode(src, codecs), f), codecs))
	return nil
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

func (s Scrubber) isClean(whole []byte, codecs []codec, f framing) bool {
	st := &stream{scrubber: s}
	_, err := io.CopyN(io.Discard, st.framed(decode(bytes.NewReader(whole), codecs), f), maxWholeDecoded)
	// The raw bytes count too: gzip has a file name and a comment.
	return errors.Is(err, io.EOF) && !st.masked && len(s.find(nil, whole)) == 0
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

func (s Scrubber) setBody(resp *http.Response, content io.Reader) {
	resp.Body = &body{content, resp.Body, func() { s.Header(resp.Trailer) }}
}

type body struct {
	content io.Reader
	io.Closer
	atEnd func()
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.content.Read(p)
	if err != nil {
		b.atEnd()
	}
	return n, err
}

func (s Scrubber) upgraded(resp *http.Response) error {
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok {
		return errors.New("the origin switched protocols, but there is no connection to carry them")
	}
	if strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") {
		if extensions := resp.Header.Get("Sec-Websocket-Extensions"); extensions != "" {
			return fmt.Errorf("the WebSocket uses the extension %.40q, %s", extensions, cannotScrub)
		}
		resp.Body = &duplex{s.websocket(conn), conn}
		return nil
	}
	// Where the messages of another protocol end is not known, so none waits.
	st := &stream{scrubber: s}
	resp.Body = &duplex{&pieceReader{next: func(room []byte) ([]byte, error) {
		n, err := conn.Read(room)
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
