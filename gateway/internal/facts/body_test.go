package facts

import (
	"errors"
	"io"
	"strings"
	"testing"

	"postern/gateway/internal/memory"
	"postern/policy"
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
