package sigv4

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"postern/gateway/credential/internal/secret"
)

const (
	// A chunk's signature comes before its data, so a whole chunk is held. The
	// SDKs send 64 KiB to 1 MiB.
	maxChunk   = 8 << 20
	maxTrailer = 16 << 10

	signatureSize = 2 * sha256.Size
	crlf          = "\r\n"
)

var (
	chunkHeader      = regexp.MustCompile(`^([0-9a-fA-F]{1,16});chunk-signature=[0-9a-f]{64}\r\n$`)
	trailerSignature = regexp.MustCompile(`(?m)^x-amz-trailer-signature: ?([0-9a-f]{64})[\r\n]*\z`)
	errMalformed     = errors.New("the body is not the signed aws-chunked stream that its headers announce")
)

// A chain makes signatures that each cover the one before.
type chain struct {
	key      secret.Value
	context  string // the time and the scope
	previous string
}

func mac(key, text string) string {
	h := hmac.New(sha256.New, []byte(key))
	h.Write([]byte(text))
	return string(h.Sum(nil))
}

// newChain derives the key itself, since the SDK has no signer for trailers.
func newChain(keys Keys, auth Authorization, at time.Time, seed string) *chain {
	scope := []string{at.Format("20060102"), auth.Region, auth.Service, "aws4_request"}
	key := "AWS4" + keys.Secret.Reveal()
	for _, part := range scope {
		key = mac(key, part)
	}
	return &chain{secret.New(key), at.Format("20060102T150405Z") + "\n" + strings.Join(scope, "/"), seed}
}

func (c *chain) sign(algorithm string, digests ...string) string {
	text := strings.Join(append([]string{algorithm, c.context, c.previous}, digests...), "\n")
	c.previous = hex.EncodeToString([]byte(mac(c.key.Reveal(), text)))
	return c.previous
}

// chunks is an aws-chunked body in which only the signatures are changed.
type chunks struct {
	io.Closer
	in         *bufio.Reader
	chain      *chain
	hasTrailer bool
	out        bytes.Buffer
	err        error
}

func resignChunks(body io.ReadCloser, c *chain, hasTrailer bool) io.ReadCloser {
	return &chunks{Closer: body, in: bufio.NewReader(body), chain: c, hasTrailer: hasTrailer}
}

func (c *chunks) Read(p []byte) (int, error) {
	if c.out.Len() == 0 && c.err == nil {
		if c.err = c.next(); c.err != nil && !errors.Is(c.err, io.EOF) {
			c.out.Reset() // Nothing that is malformed gets a signature.
		}
	}
	if c.out.Len() > 0 {
		return c.out.Read(p)
	}
	return 0, c.err
}

// next puts one chunk in c.out, and returns io.EOF with the last.
func (c *chunks) next() error {
	line, err := c.in.ReadSlice('\n')
	if err != nil {
		return malformed(err)
	}
	header := chunkHeader.FindSubmatch(line)
	if header == nil {
		return errMalformed
	}
	size, err := strconv.ParseInt(string(header[1]), 16, 64)
	if err != nil || size > maxChunk {
		return fmt.Errorf("a signed chunk is larger than %d MiB: have the client send smaller ones", maxChunk>>20)
	}
	c.out.Write(line)
	start := c.out.Len()
	if size > 0 {
		if _, err := io.CopyN(&c.out, c.in, size+int64(len(crlf))); err != nil {
			return malformed(err)
		}
		if !bytes.HasSuffix(c.out.Bytes(), []byte(crlf)) {
			return errMalformed
		}
	}
	chunk := c.out.Bytes()
	signature := c.chain.sign("AWS4-HMAC-SHA256-PAYLOAD", digest(nil), digest(chunk[start:start+int(size)]))
	copy(chunk[start-len(crlf)-signatureSize:], signature)
	if size > 0 {
		return nil
	}
	return c.finish()
}

// finish puts what follows the empty chunk in c.out.
func (c *chunks) finish() error {
	rest, err := io.ReadAll(io.LimitReader(c.in, maxTrailer+1))
	if err != nil {
		return err
	}
	if c.hasTrailer {
		at := trailerSignature.FindSubmatchIndex(rest)
		if at == nil || len(rest) > maxTrailer {
			return errMalformed
		}
		// Clients differ in their line ends, but all sign lines that end in LF.
		var canonical []byte
		for line := range bytes.FieldsFuncSeq(rest[:at[0]], func(r rune) bool { return r == '\r' || r == '\n' }) {
			canonical = append(append(canonical, line...), '\n')
		}
		copy(rest[at[2]:], c.chain.sign("AWS4-HMAC-SHA256-TRAILER", digest(canonical)))
	} else if string(rest) != crlf {
		return errMalformed
	}
	c.out.Write(rest)
	return io.EOF
}

func malformed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
		return errMalformed
	}
	return err
}
