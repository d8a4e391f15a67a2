package trail

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"iter"
	"regexp"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"postern/internal/fleet/store"
)

const (
	// A segment is sent once it has fullBytes or fullPieces. One more record may come on top, which maxBytes allows for.
	fullBytes  = 4 << 20
	fullPieces = 4096
	maxBytes   = 16 << 20
	// A stream goes on in a new file long before maxStreamOffset.
	maxStreamOffset = 1 << 30

	ledgerFile   = "ledger"
	streamSuffix = ".jsonl"

	// sideBySide is how many objects a reader fetches at once.
	sideBySide = 16
)

var filePattern = regexp.MustCompile(`^(ledger|[A-Za-z0-9][\w-]*(\.part\d+)?\.jsonl|(policies|bodies/[A-Za-z0-9][\w-]*)/[0-9a-f]+)$`)

func isFileName(file string) bool { return len(file) <= 220 && filePattern.MatchString(file) }

func isStreamFile(file string) bool { return strings.HasSuffix(file, streamSuffix) }

// streamOf takes the name of one of a stream's files.
func streamOf(file string) string {
	name, _, _ := strings.Cut(file, ".")
	return name
}

// A piece is a run of bytes in one file of the folder. Those of streams and of the ledger are whole lines.
type piece struct {
	File   string `json:"file"`
	Offset int64  `json:"offset"`
	Size   int    `json:"size"`
	// More says that a policy or a body goes on in another piece.
	More bool `json:"more,omitempty"`
}

// A segment is a signed line, and then its pieces' bytes, compressed.
type segment struct {
	stamp
	Prev   string  `json:"prev"`
	SHA256 string  `json:"sha256"`
	Pieces []piece `json:"pieces"`
	// Seen has the heads of other trails, so that removing one of those shows here.
	Seen []mark `json:"seen,omitempty"`

	// hash is that of the signed line.
	hash       string
	compressed []byte
}

// The options are valid, so there is no error.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBytes))
		return d
	})
)

func (s segment) name() string { return segmentName(s.Trail, s.Seq) }

// readSegment checks all that one segment can show by itself.
func readSegment(ctx context.Context, bucket store.Bucket, trail string, seq uint64) (segment, error) {
	name := segmentName(trail, seq)
	content, err := read(ctx, bucket, name)
	if err != nil {
		return segment{}, err
	}
	first, rest, _ := bytes.Cut(content, []byte("\n"))
	s, err := parseSigned[segment](name, first, kindSegment, trail)
	switch {
	case err != nil:
		return s, err
	case s.Seq != seq:
		return s, faultIn(name, "segment %d is in its place", s.Seq)
	case s.SHA256 != hashOf(rest):
		return s, faultIn(name, "its content does not match its digest: it was changed or cut")
	}
	s.hash, s.compressed = hashOf(first), rest
	return s, nil
}

// asMissing is for the error about a segment that must exist.
func asMissing(err error, trail string, seq uint64) error {
	if errors.Is(err, fs.ErrNotExist) {
		return faultIn(segmentName(trail, seq), "it is missing")
	}
	return err
}

// readSegments yields, in order, segments that must exist.
func readSegments(ctx context.Context, bucket store.Bucket, trail string, seqs []uint64) iter.Seq2[segment, error] {
	return func(yield func(segment, error) bool) {
		for rest := seqs; len(rest) > 0; rest = rest[min(len(rest), sideBySide):] {
			var segments [sideBySide]segment
			var errs [sideBySide]error
			var fetching sync.WaitGroup
			batch := rest[:min(len(rest), sideBySide)]
			for i, seq := range batch {
				fetching.Go(func() { segments[i], errs[i] = readSegment(ctx, bucket, trail, seq) })
			}
			fetching.Wait()
			for i, seq := range batch {
				segments[i].Trail, segments[i].Seq = trail, seq
				if !yield(segments[i], asMissing(errs[i], trail, seq)) {
					return
				}
			}
		}
	}
}

// checkFollows takes the hash of the segment before, or "" if that is not known, and the trail's key.
func (s segment) checkFollows(prev, key string) error {
	if s.Key != key {
		return faultIn(s.name(), "another key signed it than the rest of its trail")
	}
	if prev != "" && s.Prev != prev {
		return faultIn(s.name(), "it does not follow from the segment before it: one of the two was replaced")
	}
	return nil
}

// eachPiece visits none unless all are sound.
func (s segment) eachPiece(visit func(piece, []byte) error) error {
	content, err := decoder().DecodeAll(s.compressed, nil)
	if err != nil {
		return faultIn(s.name(), "it cannot be decompressed: %v", err)
	}
	left := len(content)
	for _, p := range s.Pieces {
		if !isFileName(p.File) || p.Size < 0 || p.Size > left || p.Offset < 0 || p.File != ledgerFile && p.Offset > maxStreamOffset {
			return faultIn(s.name(), "its piece of %.80q fits no audit folder", p.File)
		}
		left -= p.Size
	}
	for _, p := range s.Pieces {
		if err := visit(p, content[:p.Size]); err != nil {
			return err
		}
		content = content[p.Size:]
	}
	return nil
}
