package sigv4

import (
	"bufio"
	"bytes"
	"context"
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
	"postern/gateway/internal/leased"
	"postern/gateway/internal/memory"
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
	in         *bufio.Reader
	chain      *chain
	hasTrailer bool
	// buffer is leased, and used again for each chunk that fits.
	buffer []byte
	held   *leased.Bytes
	// signed is what is left of the current chunk.
	signed []byte
	err    error
}

func resignChunks(ctx context.Context, body io.ReadCloser, c *chain, hasTrailer bool) io.ReadCloser {
	held := leased.NewBytes(ctx, memory.Body)
	return leased.NewBody(&chunks{in: bufio.NewReader(body), chain: c, hasTrailer: hasTrailer, held: held}, body, held.Release)
}

func (c *chunks) Read(p []byte) (int, error) {
	if len(c.signed) == 0 && c.err == nil {
		c.signed = nil // It would keep a buffer alive that is replaced.
		c.signed, c.err = c.next()
	}
	if len(c.signed) == 0 {
		return 0, c.err
	}
	n := copy(p, c.signed)
	c.signed = c.signed[n:]
	return n, nil
}

// next returns one chunk, and io.EOF with the last. It returns nothing with any
// other error, so that nothing malformed gets a signature.
func (c *chunks) next() ([]byte, error) {
	line, err := c.in.ReadSlice('\n')
	if err != nil {
		return nil, malformed(err)
	}
	header := chunkHeader.FindSubmatch(line)
	if header == nil {
		return nil, errMalformed
	}
	size, err := strconv.ParseInt(string(header[1]), 16, 64)
	if err != nil || size > maxChunk {
		return nil, fmt.Errorf("a signed chunk is larger than %d MiB: have the client send smaller ones", maxChunk>>20)
	}
	if size == 0 {
		last := bytes.Clone(line)
		c.sign(last, nil)
		return c.finish(last)
	}
	chunk, err := c.room(len(line) + int(size) + len(crlf))
	if err != nil {
		return nil, err
	}
	start := copy(chunk, line)
	if _, err := io.ReadFull(c.in, chunk[start:]); err != nil {
		return nil, malformed(err)
	}
	data, isTerminated := bytes.CutSuffix(chunk[start:], []byte(crlf))
	if !isTerminated {
		return nil, errMalformed
	}
	c.sign(chunk[:start], data)
	return chunk, nil
}

func (c *chunks) room(size int) ([]byte, error) {
	if size > len(c.buffer) {
		c.buffer = nil
		c.held.Release()
		if err := c.held.Take(int64(size)); err != nil {
			return nil, err
		}
		c.buffer = make([]byte, size)
	}
	return c.buffer[:size], nil
}

// sign overwrites the signature in a chunk's first line.
func (c *chunks) sign(line, data []byte) {
	copy(line[len(line)-len(crlf)-signatureSize:], c.chain.sign("AWS4-HMAC-SHA256-PAYLOAD", digest(nil), digest(data)))
}

// finish appends what follows the last, empty chunk.
func (c *chunks) finish(last []byte) ([]byte, error) {
	rest, err := io.ReadAll(io.LimitReader(c.in, maxTrailer+1))
	if err != nil {
		return nil, err
	}
	if c.hasTrailer {
		at := trailerSignature.FindSubmatchIndex(rest)
		if at == nil || len(rest) > maxTrailer {
			return nil, errMalformed
		}
		// Clients differ in their line ends, but all sign lines that end in LF.
		var canonical []byte
		for line := range bytes.FieldsFuncSeq(rest[:at[0]], func(r rune) bool { return r == '\r' || r == '\n' }) {
			canonical = append(append(canonical, line...), '\n')
		}
		copy(rest[at[2]:], c.chain.sign("AWS4-HMAC-SHA256-TRAILER", digest(canonical)))
	} else if string(rest) != crlf {
		return nil, errMalformed
	}
	return append(last, rest...), io.EOF
}

func malformed(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, bufio.ErrBufferFull) {
		return errMalformed
	}
	return err
}
