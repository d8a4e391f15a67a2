//nolint:bodyclose // These responses are made in memory.
package scrub

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"pgregory.net/rapid"

	"postern/gateway/internal/memory"
	"postern/test/fixture"
	"postern/test/want"
)

func withLength(resp *http.Response, length int) *http.Response {
	resp.ContentLength = int64(length)
	resp.Header.Set("Content-Length", strconv.Itoa(length))
	return resp
}

func TestEveryOccurrenceIsMaskedHoweverTheBodyIsSplit(t *testing.T) {
	secrets := []string{"abababab", "babaXYZW", key}
	s := scrubberOf(secrets...)
	want.Always(t, 500, func(rt *rapid.T) {
		parts := rapid.SliceOfN(want.Pieces("ab", "abab", "a", "XYZW", "\n", key, key[:9], key[9:]), 0, 6).Draw(rt, "parts")
		text := strings.Join(parts, "")
		expected := []byte(text)
		for at := range text {
			for _, value := range secrets {
				if strings.HasPrefix(text[at:], value) {
					copy(expected[at:], stars[:len(value)])
				}
			}
		}
		var readers []io.Reader
		for _, part := range parts {
			readers = append(readers, strings.NewReader(part))
		}
		got, err := io.ReadAll((&stream{scrubber: s}).reader(io.MultiReader(readers...)))
		if err != nil || !bytes.Equal(got, expected) {
			rt.Fatalf("got %q, %v; want %q", got, err, expected)
		}
	})
}

func TestAPlainBodyKeepsItsLengthAndNeedsNoLease(t *testing.T) {
	text := "a " + key + " b " + key[:5]
	resp := withLength(newResponse(t, memory.NewBudget(0, nil), strings.NewReader(text), "Location", "/?k="+key), len(text))
	resp.Trailer = http.Header{"Detail": {key}}
	got, err := scrubAll(resp)
	want.NoError(t, err)
	want.Equal(t, string(got), "a "+stars+" b "+key[:5])
	want.Equal(t, resp.ContentLength, int64(len(got)))
	want.Equal(t, resp.Header, http.Header{"Location": {"/?k=" + stars}, "Content-Length": {strconv.Itoa(len(got))}})
	want.Equal(t, resp.Trailer.Get("Detail"), stars)
}

func TestTheStartOfASecretIsDroppedWhenTheOriginBreaksOff(t *testing.T) {
	got, err := scrubAll(newResponse(t, nil, io.MultiReader(strings.NewReader("a "+key[:20]), iotest.ErrReader(io.ErrUnexpectedEOF))))
	want.Error(t, err, "unexpected EOF")
	want.Equal(t, string(got), "a ")
}

func TestACompressedEchoIsMasked(t *testing.T) {
	long := strings.Repeat("some filler, ", 5000)
	for _, f := range formats {
		for _, hasLength := range []bool{false, true} {
			encoded := f.encode(long+key[:7], key[7:]+long)
			budget := memory.NewBudget(128<<20, nil)
			resp := newResponse(t, budget, bytes.NewReader(encoded), "Content-Encoding", f.name, "Content-Md5", "x")
			if hasLength {
				withLength(resp, len(encoded))
			}
			got, err := scrubAll(resp)
			want.NoError(t, err)
			want.Equal(t, string(fixture.Must(io.ReadAll(f.reader(bytes.NewReader(got))))), long+stars+long)
			want.Equal(t, resp.Header, http.Header{"Content-Encoding": {f.name}})
			want.Equal(t, resp.ContentLength, -1)
			want.Equal(t, budget.Held(), 0)
		}
	}
}

func TestStackedCodingsAreUndoneInOrder(t *testing.T) {
	encoded := brotliFormat.encode(string(gzipFormat.encode(key)))
	got, err := scrubAll(newResponse(t, nil, bytes.NewReader(encoded), "Content-Encoding", "GZIP", "Content-Encoding", "aws-chunked, br"))
	want.NoError(t, err)
	want.Equal(t, string(fixture.Must(io.ReadAll(gzipFormat.reader(brotliFormat.reader(bytes.NewReader(got)))))), stars)
}

func TestACleanCompressedBodyKeepsItsBytesAndHoldsOnlyThose(t *testing.T) {
	for _, f := range formats {
		encoded := f.encode("nothing to hide")
		budget := memory.NewBudget(128<<20, nil)
		resp := withLength(newResponse(t, budget, bytes.NewReader(encoded), "Content-Encoding", f.name), len(encoded))
		want.NoError(t, scrubberOf(key).Response(resp))
		want.Equal(t, budget.Held(), int64(len(encoded)))
		want.Equal(t, fixture.Must(io.ReadAll(resp.Body)), encoded)
		want.Equal(t, resp.ContentLength, int64(len(encoded)))
		want.Equal(t, budget.Held(), 0)
	}
}

func TestASecretInAGzipHeaderIsDropped(t *testing.T) {
	var encoded bytes.Buffer
	w := gzip.NewWriter(&encoded)
	w.Comment = key
	want.NoError(t, w.Close())
	got, err := scrubAll(withLength(newResponse(t, nil, &encoded, "Content-Encoding", "gzip"), encoded.Len()))
	want.NoError(t, err)
	want.Lacks(t, string(got), key)
}

func TestACompressedEventPassesBeforeTheNextIsSent(t *testing.T) {
	for _, f := range formats {
		var origin openBody
		resp := newResponse(t, nil, &origin, "Content-Encoding", f.name)
		want.NoError(t, scrubberOf(key).Response(resp))
		w := f.writer(&origin)
		var client io.Reader
		for _, event := range []string{"data: one\n\n", "data: " + key + "\n\n", "data: three\n\n"} {
			_, _ = io.WriteString(w, event)
			want.NoError(t, w.Flush())
			if client == nil {
				client = f.reader(resp.Body)
			}
			want.Equal(t, readNext(t, client, len(event)), strings.ReplaceAll(event, key, stars))
		}
	}
}

func TestADamagedBodyNeverEndsCleanly(t *testing.T) {
	for _, f := range formats {
		encoded := f.encode("first ", key)
		for _, damaged := range [][]byte{encoded[:len(encoded)-1], append(bytes.Clone(encoded), key...)} {
			got, err := scrubAll(withLength(newResponse(t, nil, bytes.NewReader(damaged), "Content-Encoding", f.name), len(damaged)))
			want.Error(t, err)
			want.Lacks(t, string(got), key)
			_, err = io.ReadAll(f.reader(bytes.NewReader(got)))
			want.Error(t, err)
		}
	}
}

func TestWhatCannotBeCheckedIsRefused(t *testing.T) {
	_, err := scrubAll(newResponse(t, nil, strings.NewReader("x"), "Content-Encoding", "compress"))
	want.Error(t, err, `"compress"`, "allow_echoes")
	_, err = scrubAll(newResponse(t, nil, strings.NewReader("x"), "Content-Encoding", "br,br,br,br"))
	want.Error(t, err, "more than 3")

	part := newResponse(t, nil, bytes.NewReader(gzipFormat.encode(key)[5:]), "Content-Encoding", "gzip")
	part.StatusCode = http.StatusPartialContent
	_, err = scrubAll(part)
	want.Error(t, err, "range of compressed data")

	bomb := gzipFormat.encode(strings.Repeat(string(gzipFormat.encode(strings.Repeat("\x00", 1<<20))), 100))
	resp := newResponse(t, nil, bytes.NewReader(bomb), "Content-Encoding", "gzip, gzip")
	_, err = scrubAll(resp)
	want.Error(t, err, "expands")
}

func TestAResponseThatCanNeverFitFailsUnread(t *testing.T) {
	encoded := brotliFormat.encode("a", key) // It has a window of 4 MiB.
	for _, hasLength := range []bool{false, true} {
		budget := memory.NewBudget(4<<20, nil)
		resp := newResponse(t, budget, bytes.NewReader(encoded), "Content-Encoding", "br")
		if hasLength {
			withLength(resp, len(encoded))
		}
		_, err := scrubAll(resp)
		want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
		want.Equal(t, budget.Held(), 0)
	}
}

func TestAResponseWaitsForTheRoomThatAnotherGivesBack(t *testing.T) {
	encoded := brotliFormat.encode("a", key)
	synctest.Test(t, func(t *testing.T) {
		budget := memory.NewBudget(16<<20, nil)
		first := newResponse(t, budget, bytes.NewReader(encoded), "Content-Encoding", "br")
		want.NoError(t, scrubberOf(key).Response(first))
		readNext(t, first.Body, 1)

		var got []byte
		go func() { got, _ = scrubAll(newResponse(t, budget, bytes.NewReader(encoded), "Content-Encoding", "br")) }()
		synctest.Wait()
		want.Equal(t, len(got), 0)
		want.NoError(t, first.Body.Close())
		synctest.Wait()
		want.Equal(t, string(fixture.Must(io.ReadAll(brotliFormat.reader(bytes.NewReader(got))))), "a"+stars)
	})
}

// unleased is the most that a stream may hold without a lease.
const unleased = 24 << 10

// checkHeld reads the start of a response, and compares what it then holds with its lease.
func checkHeld(t *testing.T, label string, resp *http.Response) {
	t.Helper()
	s := scrubberOf(key)
	room := make([]byte, 256<<10)
	before := fixture.LiveHeap()
	want.NoError(t, s.Response(resp))
	_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(resp.Body, 500<<10), room)
	want.NoError(t, err)
	held := fixture.LiveHeap() - before
	lease := memory.From(resp.Request.Context())
	t.Logf("%s: holds %d, leased %d", label, held, lease.Held(memory.Stream))
	if held > lease.Held(memory.Stream)+unleased {
		t.Errorf("%s: holds %d, leased %d", label, held, lease.Held(memory.Stream))
	}
	want.NoError(t, resp.Body.Close())
	want.Equal(t, lease.Held(memory.Stream), 0)
	if held := fixture.LiveHeap() - before; held > unleased {
		t.Errorf("%s: holds %d after Close", label, held)
	}
	runtime.KeepAlive(resp)
	runtime.KeepAlive(room)
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func TestAnOpenStreamHoldsNoMoreThanItLeased(t *testing.T) {
	text := strings.Repeat(key, 10_000) + noise(600<<10)
	budget := memory.NewBudget(128<<20, nil)
	checkHeld(t, "plain", newResponse(t, budget, strings.NewReader(text)))
	for _, f := range formats {
		checkHeld(t, f.label, newResponse(t, budget, bytes.NewReader(f.encode(text)), "Content-Encoding", f.name))
	}
}

func TestAnEncoderHoldsNoMoreThanItsCost(t *testing.T) {
	var text strings.Builder
	for i := range 20_000 {
		text.WriteString(strconv.Itoa(i * i))
	}
	content := text.String() + noise(200<<10)
	for name, e := range encodings {
		before := fixture.LiveHeap()
		encoded := fixture.Must(newResources(t.Context()).encode(strings.NewReader(content), []string{name}))
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, encoded, make([]byte, 64<<10))
		want.NoError(t, err)
		held := fixture.LiveHeap() - before
		t.Logf("%s holds %d", name, held)
		if held > e.cost+outputCost {
			t.Errorf("%s holds %d, and costs %d", name, held, e.cost+outputCost)
		}
		runtime.KeepAlive(encoded)
	}
	runtime.KeepAlive(content)
}
