package coding

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"postern/test/fixture"
	"postern/test/want"
)

type encoder interface {
	io.WriteCloser
	Flush() error
}

type format struct {
	label, name string
	encoder     func(io.Writer) encoder
}

func brotliFormat(quality, windowBits int) format {
	return format{fmt.Sprintf("br %d %d", quality, windowBits), "br", func(w io.Writer) encoder {
		return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: quality, LGWin: windowBits})
	}}
}

func zstdFormat(window int) format {
	return format{fmt.Sprint("zstd ", window), "zstd", func(w io.Writer) encoder {
		e, _ := zstd.NewWriter(w, zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
		return e
	}}
}

var (
	gzipFormat = format{"gzip", "gzip", func(w io.Writer) encoder { return gzip.NewWriter(w) }}
	formats    = []format{
		gzipFormat,
		{"zlib", "deflate", func(w io.Writer) encoder { return zlib.NewWriter(w) }},
		{"bare deflate", "deflate", func(w io.Writer) encoder {
			e, _ := flate.NewWriter(w, flate.BestSpeed)
			return e
		}},
		brotliFormat(1, 10), brotliFormat(5, 16), brotliFormat(5, 22),
		zstdFormat(1 << 10), zstdFormat(8 << 20),
	}
)

// encode flushes between the pieces.
func (f format) encode(pieces ...[]byte) []byte {
	var out bytes.Buffer
	e := f.encoder(&out)
	for i, piece := range pieces {
		if i > 0 {
			_ = e.Flush()
		}
		_, _ = e.Write(piece)
	}
	_ = e.Close()
	return out.Bytes()
}

func sample(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, `{"index":%d,"text":"%x"},`, len(text), random.Uint32())
	}
	return text[:size]
}

func unlimited(int64) error { return nil }

func decode(name string, src io.Reader, reserve func(int64) error) ([]byte, error) {
	r, err := NewReader(name, src, reserve)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func TestOfListsTheCodings(t *testing.T) {
	for values, list := range map[string]string{"": "", "Identity": "", "GZip": "gzip", "gzip|BR": "gzip,br"} {
		want.Equal(t, Of(http.Header{"Content-Encoding": strings.Split(values, "|")}), list)
	}
	want.Equal(t, Of(nil), "")
}

func TestOtherCodingsAreUnknown(t *testing.T) {
	for _, name := range []string{"", "compress", "gzip,br"} {
		_, err := NewReader(name, nil, unlimited)
		want.Equal(t, errors.Is(err, ErrUnknown), true)
	}
}

func TestDecodesHoweverTheInputIsSplit(t *testing.T) {
	for _, f := range formats {
		for _, size := range []int{0, 1, 900, 140_000} {
			plain := sample(size)
			for _, encoded := range [][]byte{f.encode(plain), f.encode(plain[:size/2], plain[size/2:])} {
				for _, src := range []io.Reader{bytes.NewReader(encoded), iotest.OneByteReader(bytes.NewReader(encoded))} {
					got, err := decode(f.name, src, unlimited)
					if err != nil || !bytes.Equal(got, plain) {
						t.Errorf("%s, %d bytes: got %d bytes, %v", f.label, size, len(got), err)
					}
				}
			}
		}
	}
}

func TestReadsWhatRealProgramsWrite(t *testing.T) {
	node := func(function string) []string {
		return []string{"node", "-e", "process.stdout.write(zlib." + function + "(fs.readFileSync(0)))"}
	}
	for _, c := range []struct {
		name    string
		command []string
	}{{"gzip", []string{"gzip"}}, {"zstd", []string{"zstd"}}, {"deflate", node("deflateSync")}, {"br", node("brotliCompressSync")}} {
		t.Run(c.name, func(t *testing.T) {
			if _, err := exec.LookPath(c.command[0]); err != nil {
				t.Skip(c.command[0], "is not installed")
			}
			for _, size := range []int{500, 140_000} {
				program := exec.Command(c.command[0], c.command[1:]...)
				program.Stdin = bytes.NewReader(sample(size))
				encoded, err := program.Output()
				want.NoError(t, err)
				got, err := decode(c.name, bytes.NewReader(encoded), unlimited)
				want.NoError(t, err)
				want.Equal(t, bytes.Equal(got, sample(size)), true)
				reserved, held := measure(c.name, encoded)
				t.Logf("%d bytes: reserved %d, holds %d", size, reserved, held)
				want.Equal(t, held <= reserved, true)
			}
		})
	}
}

// stillOpen fails a read that would wait.
type stillOpen struct{ bytes.Buffer }

func (s *stillOpen) Read(p []byte) (int, error) {
	if s.Len() == 0 {
		return 0, errors.New("the decoder waits for more")
	}
	return s.Buffer.Read(p)
}

func TestReturnsWhatWasFlushedWithoutWaiting(t *testing.T) {
	for _, f := range formats {
		t.Run(f.label, func(t *testing.T) {
			var src stillOpen
			e := f.encoder(&src)
			r, err := NewReader(f.name, &src, unlimited)
			want.NoError(t, err)
			for i, finish := range []func() error{e.Flush, e.Flush, e.Flush, e.Close} {
				event := sample(1 + i*i*700)
				_, _ = e.Write(event)
				want.NoError(t, finish())
				var got []byte
				for room := make([]byte, 1000); len(got) < len(event); {
					n, err := r.Read(room)
					want.NoError(t, err)
					got = append(got, room[:n]...)
				}
				want.Equal(t, got, event)
			}
		})
	}
}

func TestOnlyAWholeStreamEndsCleanly(t *testing.T) {
	broken := errors.New("broken")
	for _, f := range formats {
		encoded := f.encode(sample(60), sample(60))
		for size := 1; size < len(encoded); size++ {
			if _, err := decode(f.name, bytes.NewReader(encoded[:size]), unlimited); err == nil {
				t.Errorf("%s: %d of %d bytes ended cleanly", f.label, size, len(encoded))
			}
		}
		if _, err := decode(f.name, bytes.NewReader(append(encoded, 'x')), unlimited); err == nil {
			t.Errorf("%s: a further byte was ignored", f.label)
		}
		for _, cause := range []error{broken, io.ErrUnexpectedEOF} {
			_, err := decode(f.name, io.MultiReader(bytes.NewReader(encoded), iotest.ErrReader(cause)), unlimited)
			want.Equal(t, errors.Is(err, cause), true)
		}
	}
}

func TestARefusalStopsTheDecoder(t *testing.T) {
	full := errors.New("full")
	for _, f := range formats {
		got, err := decode(f.name, bytes.NewReader(f.encode(sample(100))), func(int64) error { return full })
		want.Equal(t, errors.Is(err, full), true)
		want.Equal(t, len(got), 0)
	}
}

func TestALaterZstdFrameReservesItsOwnWindow(t *testing.T) {
	skippable := []byte{0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 'h', 'i'}
	stream := slices.Concat(skippable, zstdFormat(1<<10).encode([]byte("a")), skippable, zstdFormat(8<<20).encode([]byte("b"), []byte("c")))
	got, err := decode("zstd", bytes.NewReader(stream), unlimited)
	want.NoError(t, err)
	want.Equal(t, string(got), "abc")

	full := errors.New("full")
	got, err = decode("zstd", bytes.NewReader(stream), func(n int64) error {
		if n > 1<<20 {
			return full
		}
		return nil
	})
	want.Equal(t, errors.Is(err, full), true)
	want.Equal(t, string(got), "a")

	_, err = decode("zstd", bytes.NewReader(zstdFormat(16<<20).encode([]byte("b"), []byte("c"))), unlimited)
	want.Equal(t, errors.Is(err, zstd.ErrWindowSizeExceeded), true)
}

// measure returns what a decoder reserved, and what it holds after its last read.
func measure(name string, encoded []byte) (reserved, held int64) {
	before := fixture.LiveHeap()
	r, _ := NewReader(name, bytes.NewReader(encoded), func(n int64) error {
		reserved += n
		return nil
	})
	defer r.Close()
	_, _ = io.CopyN(io.Discard, r, 64<<20)
	return reserved, fixture.LiveHeap() - before
}

// packBits takes pairs of a width and a value.
func packBits(fields ...int) (packed []byte) {
	offset := 0
	for field := range slices.Chunk(fields, 2) {
		for i := range field[0] {
			if offset%8 == 0 {
				packed = append(packed, 0)
			}
			packed[offset/8] |= byte(field[1]>>i&1) << (offset % 8)
			offset++
		}
	}
	return packed
}

// brotliWithMostTrees begins a meta-block of one byte that has 256 trees of each kind.
func brotliWithMostTrees() []byte {
	most := []int{1, 1, 3, 7, 7, 127}
	onlyZero := func(width int) []int { return []int{2, 1, 2, 0, width, 0} }
	contextMap := slices.Concat(most, []int{1, 0}, onlyZero(8), []int{1, 0})
	return packBits(slices.Concat(
		[]int{1, 0, 1, 1, 1, 0, 2, 0, 16, 0},
		[]int{1, 0}, most, onlyZero(9), onlyZero(5), []int{2, 0, 1, 0},
		[]int{2, 3, 4, 15, 2, 0}, contextMap, contextMap, []int{32, 0},
	)...)
}

func TestReservesAtLeastWhatItHolds(t *testing.T) {
	var extra bytes.Buffer
	withExtra := gzip.NewWriter(&extra)
	withExtra.Extra = make([]byte, 65535)
	want.NoError(t, withExtra.Close())
	type input struct {
		label, name string
		encoded     []byte
		atLeast     int64
	}
	inputs := []input{
		{"gzip with an extra field", "gzip", extra.Bytes(), 64 << 10},
		{"br with a large window", "br", brotliFormat(2, 24).encode(make([]byte, 17<<20)), 16 << 20},
		{"br with the most trees", "br", brotliWithMostTrees(), 2 << 20},
		{"zstd with a growing window", "zstd", append(zstdFormat(1<<10).encode(sample(9)), zstdFormat(8<<20).encode(sample(9), sample(9))...), 8 << 20},
	}
	for _, f := range formats {
		for _, size := range []int{5, 3000, 100_000, 600_000} {
			inputs = append(inputs, input{fmt.Sprint(f.label, ", size ", size), f.name, f.encode(sample(size)), 0})
		}
	}
	for _, in := range inputs {
		reserved, held := measure(in.name, in.encoded)
		t.Logf("%s: reserved %d, holds %d", in.label, reserved, held)
		if held > reserved || held < in.atLeast {
			t.Errorf("%s: reserved %d, holds %d, and should hold at least %d", in.label, reserved, held, in.atLeast)
		}
	}
	runtime.KeepAlive(inputs)
}

func TestASmallBodyReservesLittle(t *testing.T) {
	for _, f := range []format{gzipFormat, brotliFormat(5, 22), brotliFormat(5, 24), zstdFormat(8 << 20)} {
		for _, size := range []int{5, 2000} {
			if reserved, _ := measure(f.name, f.encode(sample(size))); reserved > 128<<10 {
				t.Errorf("%s, %d bytes: reserved %d", f.label, size, reserved)
			}
		}
	}
	// One raw block under a window of 8 MiB, as an encoder that streams writes it.
	oneBlock := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 13 << 3, 2<<3 | 1, 0, 0, 'h', 'i'}
	got, err := decode("zstd", bytes.NewReader(oneBlock), unlimited)
	want.NoError(t, err)
	want.Equal(t, string(got), "hi")
	reserved, held := measure("zstd", oneBlock)
	if held > reserved || reserved > 2<<20 {
		t.Errorf("one block: reserved %d, holds %d", reserved, held)
	}
}

// FuzzReader checks the header parsers: the libraries alone give the same
// output, and the first read allocates no more than was reserved.
func FuzzReader(f *testing.F) {
	for _, format := range formats[3:] {
		f.Add(format.name == "br", format.encode(sample(300)))
		f.Add(format.name == "br", format.encode(sample(30), sample(30)))
	}
	f.Add(true, brotliWithMostTrees())
	f.Fuzz(func(t *testing.T, isBrotli bool, encoded []byte) {
		name := "br"
		var library io.Reader = brotli.NewReader(bytes.NewReader(encoded))
		if !isBrotli {
			decoder, err := zstd.NewReader(bytes.NewReader(encoded), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
			want.NoError(t, err)
			defer decoder.Close()
			name, library = "zstd", decoder
		}
		expected, libraryErr := io.ReadAll(io.LimitReader(library, 1<<20))

		var reserved uint64
		r, _ := NewReader(name, bytes.NewReader(encoded), func(n int64) error {
			reserved += uint64(n)
			return nil
		})
		defer r.Close()
		first := make([]byte, 1)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		n, _ := r.Read(first)
		runtime.ReadMemStats(&after)
		// Buffers that grew leave as much again in garbage.
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 2*reserved+64<<10 {
			t.Errorf("reserved %d, allocated %d", reserved, allocated)
		}
		got, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(first[:n]), r), 1<<20))
		if err == nil && len(encoded) > 0 && len(got) < 1<<20 {
			want.NoError(t, libraryErr)
			want.Equal(t, got, expected)
		}
	})
}
