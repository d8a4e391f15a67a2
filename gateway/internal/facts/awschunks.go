package facts

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/secrets"
)

const awsChunked = "aws-chunked"

var errAWSChunks = errors.New("the body is not in the aws-chunked framing that its headers announce")

// insideAWSChunks reports whether an upload is framed as S3 clients do it, and returns
// the Content-Encoding within. Some clients say so only in place of the body's hash.
func insideAWSChunks(header http.Header) (inner string, isFramed bool) {
	codings := strings.Split(strings.ReplaceAll(coding.Of(header), " ", ""), ",")
	hash := header.Get("X-Amz-Content-Sha256")
	isFramed = slices.Contains(codings, awsChunked) || strings.HasPrefix(hash, "STREAMING-") && strings.Contains(hash, "-PAYLOAD")
	codings = slices.DeleteFunc(codings, func(name string) bool { return name == awsChunked })
	return strings.Join(codings, ","), isFramed
}

// secretsInAWSChunks joins the chunks, since a secret or an archive can span several.
func (r *bodyReader) secretsInAWSChunks(inner string, finder *secrets.Finder) ([]string, error) {
	b, scratch := r.body, r.scratch()
	defer scratch.close()
	source := bytes.NewReader(b.raw)
	buffered := bufio.NewReader(source)
	content, err := r.collect(&scratch, deadlineReader{r.parser, chunkReader{httputil.NewChunkedReader(buffered)}})
	defer bytePool.free(&scratch, content)
	if err != nil {
		return nil, err
	}
	trailer := b.raw[len(b.raw)-source.Len()-buffered.Buffered():]
	texts := []secrets.Text{{Bytes: b.raw, IsPacked: true}, {Bytes: trailer}, {Bytes: b.decoded}}
	r.header = http.Header{"Content-Encoding": {inner}}
	if coding.Of(r.header) != "" {
		decoded, err := r.decode(&scratch, content)
		defer bytePool.free(&scratch, decoded)
		if err != nil {
			return nil, cmp.Or(r.err, err)
		}
		content = decoded
	}
	return r.find(finder, b.limit, append(texts, secrets.Text{Bytes: content})...)
}

// A chunkReader keeps the errors of net/http, which can quote the body, out of the log.
type chunkReader struct{ chunks io.Reader }

func (r chunkReader) Read(p []byte) (int, error) {
	n, err := r.chunks.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errAWSChunks
	}
	return n, err
}
