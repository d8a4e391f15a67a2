package facts

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"postern/policy"
	"postern/test/want"
)

type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Minute)
	return r.Reader.Read(p)
}

func TestTheClockCoversParsingButNotASlowGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := "[" + strings.Repeat("1,", 10*stepsPerCheck) + "1]"
		body := NewBody(slowReader{strings.NewReader(text)}, -1, 1<<20, nil)
		_, err := body.Facts(t.Context(), []*policy.Input{post("/")}, asJSON, policy.BodyJSON)
		want.NoError(t, err)

		late := &parser{ctx: t.Context(), work: &account{clock: &clock{}}}
		late.work.clock.start()
		time.Sleep(maxParsingTime + time.Millisecond)
		want.Error(t, late.check([]byte(text)), "longer than 2s")
	})
}
