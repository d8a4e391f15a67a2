package facts

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
)

var (
	charsetParameter = regexp.MustCompile(`charset\*?\s*=\s*"?([^";,\s]*)`)
	formPair         = regexp.MustCompile(`[&;] *[\w%.+\[\]-]+=`)

	errCompression = errors.New("the body is not compressed as its Content-Encoding says")
	errAlsoPlain   = errors.New("the body has a Content-Encoding but can also be read without it: send it uncompressed")
)

// plainText undoes the body's Content-Encoding, and makes sure that its
// Content-Type cannot make a server see anything else in it.
func plainText(header http.Header, raw []byte, limit int64) ([]byte, error) {
	contentType := strings.ToLower(strings.Join(header.Values("Content-Type"), ","))
	if strings.Contains(contentType, "multipart/") {
		return nil, errors.New("policy reads this body, and cannot read a multipart one: send JSON")
	}
	for _, match := range charsetParameter.FindAllStringSubmatch(contentType, -1) {
		switch match[1] {
		case "utf-8", "utf8", "us-ascii", "iso-8859-1":
		default:
			return nil, errors.New("policy reads this body, and its Content-Type names another charset: send UTF-8")
		}
	}
	body := raw
	if IsCompressed(header) {
		// Many servers ignore the header, and brotli has no magic number.
		if startsWithJSON(raw) {
			return nil, errAlsoPlain
		}
		decoded, err := Decompress(header, bytes.NewReader(raw))
		if err != nil {
			return nil, err
		}
		defer decoded.Close()
		if body, err = io.ReadAll(&cappedReader{decoded, limit, limit}); errors.Is(err, ErrTooLarge) {
			return nil, err
		} else if err != nil {
			return nil, errCompression
		}
	}
	if mayBeForm(header) && (formPair.Match(body) || formPair.Match(raw)) {
		return nil, errors.New("policy reads this body, and a server could take it for a form: send JSON with Content-Type: application/json")
	}
	return body, nil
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
