package credential

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
)

const (
	// maxHeld is the most of a body that is read to find or to place a key.
	maxHeld  = 1 << 20
	holdStep = 8 << 10
	// holdCost is for each byte that is held: the buffer doubles as it grows, and is then parsed.
	holdCost = 6
)

// readStart reads src to its end, or to a little past limit.
func readStart(held *leased.Bytes, src io.Reader, limit int) (start []byte, isWhole bool, err error) {
	var buffer bytes.Buffer
	for buffer.Len() <= limit {
		if err := held.Take(holdStep * holdCost); err != nil {
			return nil, false, err
		}
		_, err := io.CopyN(&buffer, src, holdStep)
		if err == io.EOF { //nolint:errorlint // Only io.EOF itself ends a stream.
			return buffer.Bytes(), buffer.Len() <= limit, nil
		}
		if err != nil {
			return nil, false, err
		}
	}
	return buffer.Bytes(), false, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// replay returns a body that gives start again, and then what is left of body.
func replay(start []byte, isWhole bool, body io.ReadCloser) io.ReadCloser {
	if isWhole {
		return readCloser{bytes.NewReader(start), body}
	}
	return readCloser{io.MultiReader(bytes.NewReader(start), body), body}
}

// holdRequest reads a body that is not compressed, and leaves out fit to be sent.
func holdRequest(held *leased.Bytes, out *http.Request, limit int) (body []byte, isWhole bool, err error) {
	if out.Body == nil || out.ContentLength > int64(limit) || coding.Of(out.Header) != "" {
		return nil, false, nil
	}
	body, isWhole, err = readStart(held, out.Body, limit)
	out.Body = replay(body, isWhole, out.Body)
	return body, isWhole, err
}

// peekJSON decodes the body of resp, which can then be read as if untouched. The
// answer is empty if the body is too large or of another form.
func peekJSON[Answer any](resp *http.Response) (answer Answer, err error) {
	if resp.Body == nil || resp.ContentLength > maxHeld {
		return answer, nil
	}
	held := leased.NewBytes(leased.ContextOf(resp), memory.Stream)
	body, isWhole, err := readStart(held, resp.Body, maxHeld)
	resp.Body = leased.NewBody(replay(body, isWhole, resp.Body), resp.Body, held.Release)
	if name := coding.Of(resp.Header); isWhole && name != "" {
		body, isWhole, err = decode(held, name, body)
	}
	var parsed Answer
	if !isWhole || json.Unmarshal(body, &parsed) != nil {
		return answer, err
	}
	return parsed, nil
}

// decode fails only for lack of memory. What cannot be decoded is the client's to complain of.
func decode(held *leased.Bytes, name string, body []byte) (content []byte, isWhole bool, err error) {
	decoder, err := coding.NewReader(name, bytes.NewReader(body), held.Take)
	if err == nil {
		defer decoder.Close()
		content, isWhole, err = readStart(held, decoder, maxHeld)
	}
	if errors.Is(err, memory.ErrNoRoom) {
		return nil, false, err
	}
	return content, isWhole, nil
}
