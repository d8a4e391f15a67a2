package facts

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"postern/gateway/internal/memory"
	"postern/policy"
	"postern/test/want"
)

func newLease(limit int64) (*memory.Budget, *memory.Lease) {
	budget := memory.NewBudget(limit, nil)
	return budget, budget.NewLease()
}

func TestReleaseGivesEverythingBackAndEndsAReplay(t *testing.T) {
	const text = `{"a":"b"}`
	budget, lease := newLease(1 << 20)
	body := NewBody(strings.NewReader(text), int64(len(text)), testLimit, lease)
	if _, err := body.Facts(t.Context(), []*policy.Input{post("/")}, asJSON, policy.BodyJSON); err != nil {
		t.Fatal(err)
	}
	if whole, ok := body.Whole(); !ok || string(whole) != text || lease.Held(memory.Body) < int64(len(text)) {
		t.Errorf("holds %q on a lease of %d bytes", whole, lease.Held(memory.Body))
	}
	replay := body.Replay()
	if _, err := replay.Read(make([]byte, 2)); err != nil {
		t.Fatal(err)
	}
	body.Release()
	body.Release()
	for _, reader := range []io.Reader{replay, body.Replay()} {
		if rest, err := io.ReadAll(reader); len(rest) > 0 || !errors.Is(err, errReleased) {
			t.Errorf("after Release, read %q and %v", rest, err)
		}
	}
	if budget.Held() != 0 {
		t.Errorf("%d bytes are still leased", budget.Held())
	}
}

func TestReleaseDuringAReplayShowsNoOtherBody(t *testing.T) {
	const size = 100_000
	var group sync.WaitGroup
	for _, letter := range "abcd" {
		group.Go(func() {
			text := `"` + strings.Repeat(string(letter), size) + `"`
			for i := range 50 {
				body := NewBody(strings.NewReader(text), int64(len(text)), testLimit, nil)
				if _, err := body.Facts(t.Context(), []*policy.Input{post("/")}, asJSON, policy.BodyJSON); err != nil {
					t.Error(err)
				}
				replay := body.Replay()
				if i%2 == 0 {
					replay = iotest.HalfReader(replay) // This hides WriteTo.
				}
				group.Go(body.Release)
				var sent strings.Builder
				_, err := io.Copy(&sent, replay)
				if !strings.HasPrefix(text, sent.String()) || (err == nil) != (sent.Len() == len(text)) {
					t.Errorf("replayed %d bytes, %.20q, and %v", sent.Len(), sent.String(), err)
				}
			}
		})
	}
	group.Wait()
}

func TestABodyThatBreaksOffIsNotWhole(t *testing.T) {
	body := NewBody(io.MultiReader(strings.NewReader(`{}`), iotest.ErrReader(io.ErrUnexpectedEOF)), 10, testLimit, nil)
	_, err := body.Facts(t.Context(), []*policy.Input{post("/")}, asJSON, policy.BodyJSON)
	sent, replayErr := io.ReadAll(body.Replay())
	_, isWhole := body.Whole()
	if !errors.Is(err, io.ErrUnexpectedEOF) || !errors.Is(replayErr, io.ErrUnexpectedEOF) || string(sent) != `{}` || isWhole {
		t.Errorf("%v; replayed %q and %v; whole: %v", err, sent, replayErr, isWhole)
	}
}

func TestABodyThatCanNeverFitIsRefusedUnread(t *testing.T) {
	_, lease := newLease(1 << 20)
	source := strings.NewReader(strings.Repeat(" ", testLimit))
	_, err := NewBody(source, testLimit, testLimit, lease).Facts(t.Context(), []*policy.Input{post("/")}, asJSON, policy.BodyJSON)
	want.Error(t, err, "limits.memory")
	want.Equal(t, source.Len(), testLimit)
}

func TestDropDecodedKeepsOnlyTheRawBytes(t *testing.T) {
	_, lease := newLease(128 << 20)
	text := largeCall()
	sent := compress("zstd", text)
	body := NewBody(strings.NewReader(sent), -1, testLimit, lease)
	got, err := body.Facts(t.Context(), []*policy.Input{post("/v1/messages")}, headers("Content-Encoding", "zstd", "Content-Type", "application/json"), policy.BodyModel)
	want.NoError(t, err)
	if held := lease.Held(memory.Work); held < int64(len(text)) {
		t.Errorf("%d decoded bytes are held on a lease of %d", len(text), held)
	}
	body.DropDecoded()
	want.Equal(t, lease.Held(memory.Work), 0)
	want.Equal(t, got[0].Model.Name, "claude-opus-5")
	again, _ := io.ReadAll(body.Replay())
	want.Equal(t, string(again) == sent, true)
}

func TestEachReadingGetsEachMember(t *testing.T) {
	batch := "[" + strings.Repeat(`{"method":"ping"},`, 31) + `{"method":"initialize"}]`
	readings := slices.Repeat([]*policy.Input{post("/a"), post("/b")}, 16)
	got, err := FromMessage(t.Context(), nil, readings, []byte(batch), policy.BodyMCP, false)
	want.NoError(t, err)
	want.Equal(t, len(got), maxJudged)
	want.Equal(t, got[63].Segments[0]+" "+got[63].MCP.Method, "b initialize")
	if got[31].MCP != got[63].MCP {
		t.Error("a member was read again for the second reading")
	}
	_, err = FromMessage(t.Context(), nil, append(readings, post("/c")), []byte(batch), policy.BodyMCP, false)
	want.Error(t, err, "1024 members and readings")
}

func TestParsingEndsWithItsContext(t *testing.T) {
	message := []byte("[" + strings.Repeat("{},", 10*stepsPerCheck) + "{}]")
	ctx, cancel := context.WithCancel(t.Context())
	_, err := FromMessage(ctx, nil, []*policy.Input{post("/")}, message, policy.BodyJSON, false)
	want.NoError(t, err)
	cancel()
	_, err = FromMessage(ctx, nil, []*policy.Input{post("/")}, message, policy.BodyJSON, false)
	want.Error(t, err, "canceled")
	scanning := &parser{ctx: ctx, work: &account{}}
	want.Error(t, scanning.check(message), "canceled")
	want.Equal(t, scanning.steps, stepsPerCheck)
}

func TestEachSizeHasAClassThatHoldsIt(t *testing.T) {
	sizes := map[int]int{}
	for n := 33; n <= largestPooled; n += 1 + n/100 {
		class, size := sizeClass(n)
		again, _ := sizeClass(size)
		if size < n || size > n+n/4 || class < 0 || class >= sizeClasses || again != class || cmp.Or(sizes[class], size) != size {
			t.Fatalf("%d has class %d, of size %d", n, class, size)
		}
		sizes[class] = size
	}
}
