package hostile

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"

	"postern/test/want"
)

func TestAGuestFindsTheSameCaseByItsName(t *testing.T) {
	all := append(Known(), HeldModelCalls())
	for seed := range 10 * Kinds() {
		all = append(all, Generate(seed))
	}
	for _, c := range all {
		want.Equal(t, Find(c.Name).String(), c.String())
	}
}

// A shape that a parser turns down at once would test nothing.
func TestShapesAreValidJSONOfAboutTheirSize(t *testing.T) {
	const size = 100_000
	for _, name := range slices.Concat(jsonShapes, mcpShapes, graphQLShapes, modelShapes, []string{"answer blocks"}) {
		content := shapes[name](size)
		if json.Valid(content) != (name != "deep arrays") || len(content) < size/2 || len(content) > 2*size {
			t.Errorf("%s has %d bytes: %.200s", name, len(content), content)
		}
	}
}

func TestAFewBytesOfBrotliFillItsWindow(t *testing.T) {
	coded := brotliWindow.bytes()
	size, err := io.Copy(io.Discard, brotli.NewReader(strings.NewReader(string(coded))))
	want.Equal(t, size, 16*mib)
	want.Error(t, err, io.ErrUnexpectedEOF.Error())
	if len(coded) > 100 {
		t.Errorf("it takes %d bytes", len(coded))
	}
}
