package facts

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"

	"postern/gateway/internal/coding"
)

const maxContentType = 1024

var (
	charsetParameter = regexp.MustCompile(`charset\*?\s*=\s*"?([^";,\s]*)`)

	errUnknownCoding = errors.New("the body's Content-Encoding cannot be read: use none, or one of gzip, deflate, br and zstd")
	errCompression   = errors.New("the body is not compressed as its Content-Encoding says")
	errAlsoPlain     = errors.New("the body has a Content-Encoding but can also be read without it: send it uncompressed")
)

// plainText reads the whole body and undoes its Content-Encoding. It makes sure
// that the Content-Type cannot make a server see anything else in it.
func (r *bodyReader) plainText() ([]byte, error) {
	b := r.body
	if err := b.readAll(r.ctx); err != nil || len(b.raw) == 0 {
		return nil, err
	}
	if err := checkContentType(r.header); err != nil {
		return nil, err
	}
	text := b.raw
	if coding.Of(r.header) != "" {
		// Many servers ignore the header, and brotli has no magic number.
		if r.startsWithJSON(b.raw) {
			return nil, errAlsoPlain
		}
		if err := r.decodeAll(); err != nil {
			return nil, err
		}
		text = b.decoded
	}
	if mayBeForm(r.header) && (hasFormPair(b.raw) || hasFormPair(b.decoded)) {
		return nil, errors.New("policy reads this body, and a server could take it for a form: send JSON with Content-Type: application/json")
	}
	return text, nil
}

func checkContentType(header http.Header) error {
	contentType := strings.ToLower(strings.Join(header.Values("Content-Type"), ","))
	if len(contentType) > maxContentType {
		return errors.New("policy reads this body, and its Content-Type is too long: send application/json")
	}
	if strings.Contains(contentType, "multipart/") {
		return errors.New("policy reads this body, and cannot read a multipart one: send JSON")
	}
	if !namesOnlyUTF8(contentType) {
		return errors.New("policy reads this body, and its Content-Type names another charset: send UTF-8")
	}
	return nil
}

// namesOnlyUTF8 takes a Content-Type in lower case. It also accepts the charsets that clients name by default.
func namesOnlyUTF8(contentType string) bool {
	for _, match := range charsetParameter.FindAllStringSubmatch(contentType, -1) {
		switch match[1] {
		case "utf-8", "utf8", "us-ascii", "iso-8859-1":
		default:
			return false
		}
	}
	return true
}

// decodeAll fills the body's decoded buffer.
func (r *bodyReader) decodeAll() (err error) {
	b := r.body
	bytePool.free(r.work, b.decoded)
	b.decoded, err = r.decode(r.work, b.raw)
	return err
}

// decode undoes the Content-Encoding of text. The caller frees the buffer, also after an error.
func (r *bodyReader) decode(a *account, text []byte) ([]byte, error) {
	decoder, err := r.newDecoder(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return r.collect(a, decoder)
}

// collect reads a source that gives no more than the body's limit.
func (r *bodyReader) collect(a *account, source io.Reader) (buffer []byte, err error) {
	for {
		buffer, err = makeRoom(r.ctx, a, buffer, r.body.limit)
		if err != nil {
			return buffer, err
		}
		n, err := source.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		if errors.Is(err, io.EOF) {
			return buffer, nil
		}
		if err != nil {
			return buffer, err
		}
	}
}

// A decoder undoes a Content-Encoding, within the body's limit and the parser's deadline.
type decoder struct {
	*parser
	decoded     io.ReadCloser
	state       account
	size, limit int64
}

func (r *bodyReader) newDecoder(source io.Reader) (*decoder, error) {
	d := &decoder{parser: r.parser, state: r.scratch(), limit: r.body.limit}
	var err error
	d.decoded, err = coding.NewReader(coding.Of(r.header), deadlineReader{r.parser, source}, func(n int64) error {
		d.fail(d.state.take(d.ctx, n))
		return d.err
	})
	if err != nil {
		return nil, errUnknownCoding
	}
	return d, nil
}

func (d *decoder) Read(p []byte) (int, error) {
	n, err := d.decoded.Read(p)
	d.size += int64(n)
	if d.size > d.limit {
		d.fail(tooLarge(d.limit))
	}
	d.fail(d.stopped())
	switch {
	case d.err != nil:
		return 0, d.err
	case err == nil, errors.Is(err, io.EOF):
		return n, err
	}
	return 0, errCompression
}

func (d *decoder) Close() {
	d.decoded.Close()
	d.state.close()
}

// A deadlineReader stops a decoder that takes much input and gives no output.
// It also keeps a failure of the source apart from bad data.
type deadlineReader struct {
	*parser
	source io.Reader
}

func (r deadlineReader) Read(p []byte) (int, error) {
	r.fail(r.stopped())
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.source.Read(p)
	if !errors.Is(err, io.EOF) {
		r.fail(err)
	}
	return n, err
}

// mayBeForm reports whether a server might parse the body as a form. Some do
// that when there is no Content-Type.
func mayBeForm(header http.Header) bool {
	types := header.Values("Content-Type")
	if len(types) != 1 {
		return true
	}
	contentType := strings.ToLower(types[0])
	return !strings.Contains(contentType, "/") || strings.Contains(contentType, "urlencoded") || strings.Contains(contentType, "multipart/")
}

// hasFormPair looks for "&" or ";", then any spaces, a name and "=".
func hasFormPair(text []byte) bool {
	for {
		before, after, found := bytes.Cut(text, []byte("="))
		if !found {
			return false
		}
		beforeName := bytes.TrimRightFunc(before, isFormNameRune)
		lead := bytes.TrimRight(beforeName, " ")
		if len(beforeName) < len(before) && (bytes.HasSuffix(lead, []byte("&")) || bytes.HasSuffix(lead, []byte(";"))) {
			return true
		}
		text = after
	}
}

func isFormNameRune(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("_%.+[]-", r)
}
