package line_test

import (
	"crypto/ed25519"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"postern/audit/internal/line"
	"postern/test/want"
)

func TestASignatureCoversEveryByteAndItsDomain(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	public := key.Public().(ed25519.PublicKey)
	signed := line.Stream.Sign(key, []byte(`{"v":1`))
	want.Equal(t, line.Stream.Verify(public, signed), true)
	want.Equal(t, line.Ledger.Verify(public, signed), false)
	for i := range signed {
		changed := slices.Clone(signed)
		changed[i] ^= 'a' ^ 'A'
		want.Equal(t, line.Stream.Verify(public, changed), false)
	}
}

func TestEachByteIsEscapedWhereverItStands(t *testing.T) {
	for text, escaped := range map[string]string{"~": "~", "é": "é", "\x7f": `\u007f`, "\u202e": `\u202e`, "\U000e0001": `\udb40\udc01`, "\xff": "\ufffd"} {
		for place := range 17 {
			before, after := strings.Repeat("a", place), strings.Repeat("a", 16-place)
			want.Equal(t, string(line.Escape([]byte(before+text+after))), before+escaped+after)
		}
	}
}

func TestAScannerSkipsALongLineAndHoldsBackAnUnfinishedOne(t *testing.T) {
	const limit = 100 << 10
	longest := strings.Repeat("a", limit-1)
	scanner := line.NewScanner(strings.NewReader(longest+"\n"+strings.Repeat("b", 3*limit)+"\nnext\ntorn"), 0, limit)
	for _, expected := range []struct {
		text string
		err  error
	}{{longest, nil}, {"", line.ErrTooLong}, {"next", nil}, {"", io.EOF}} {
		text, err := scanner.Next()
		want.Equal(t, string(text) == expected.text && errors.Is(err, expected.err), true)
	}
	want.Equal(t, scanner.Torn, true)
}
