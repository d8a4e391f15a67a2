package e2b_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"postern/internal/server/e2b"
	"postern/test/fixture"
	"postern/test/want"
)

func TestAStreamCarriesItsMessagesAndThenItsEnding(t *testing.T) {
	for _, ending := range []error{nil, &e2b.Error{Code: e2b.Exhausted, Message: "no room"}} {
		var stream bytes.Buffer
		want.NoError(t, e2b.Send(&stream, e2b.Started{PID: 7}))
		e2b.End(&stream, ending)
		want.Equal(t, fixture.Must(e2b.Receive[e2b.Started](&stream)).PID, 7)
		_, err := e2b.Receive[e2b.Started](&stream)
		if ending == nil {
			want.Equal(t, errors.Is(err, io.EOF), true)
		} else {
			want.Equal(t, e2b.AsError(err), e2b.AsError(ending))
		}
	}
}

func TestABadMessageIsRefused(t *testing.T) {
	for stream, message := range map[string]string{
		"\x00\x01\x00\x00\x01{}": "at most 16 MiB",
		"\x01\x00\x00\x00\x02{}": "uncompressed",
		"\x00\x00\x00\x00\x02[]": "cannot unmarshal",
		"\x00\x00\x00\x00\x09{":  "unexpected end",
		"\x00\x00":               "unexpected EOF",
	} {
		_, err := e2b.Receive[e2b.Started](strings.NewReader(stream))
		want.Error(t, err, message)
	}
}
