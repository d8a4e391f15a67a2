package leased

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"postern/gateway/internal/memory"
	"postern/test/want"
)

func TestReleaseGivesBackOnlyItsOwn(t *testing.T) {
	budget := memory.NewBudget(1<<20, nil)
	ctx := memory.With(t.Context(), budget.NewLease())
	first, second := NewBytes(ctx, memory.Stream), NewBytes(ctx, memory.Stream)
	want.NoError(t, errors.Join(first.Take(100), second.Take(20), first.Take(3)))
	want.Equal(t, errors.Is(first.Take(2<<20), memory.ErrNoRoom), true)
	first.Release()
	first.Release()
	want.Equal(t, budget.Held(), 20)
}

func TestABodyReleasesOnceAtItsEnd(t *testing.T) {
	releases := 0
	body := NewBody(strings.NewReader("text"), http.NoBody, func() { releases++ })
	got, err := io.ReadAll(body)
	want.NoError(t, err)
	want.Equal(t, string(got), "text")
	want.Equal(t, releases, 1)
	want.NoError(t, body.Close())
	want.Equal(t, releases, 1)
}

func TestCloseDuringAReadReleasesAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		releases := 0
		body := NewBody(r, http.NoBody, func() { releases++ })
		go func() { _, _ = body.Read(make([]byte, 1)) }()
		synctest.Wait()
		want.NoError(t, body.Close())
		want.Equal(t, releases, 0)

		_, _ = w.Write([]byte("x"))
		synctest.Wait()
		want.Equal(t, releases, 1)
		_, err := body.Read(make([]byte, 1))
		want.Equal(t, errors.Is(err, http.ErrBodyReadAfterClose), true)
	})
}
