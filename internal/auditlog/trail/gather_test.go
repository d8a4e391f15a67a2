package trail

import (
	"math"
	"slices"
	"testing"

	"postern/test/want"
)

func TestEachSegmentIsFetchedOnceWhateverTheIndexSays(t *testing.T) {
	want.Equal(t, segmentsIn([][2]uint64{{7, 20}, {2, 4}, {0, 3}, {6, 5}}, 8), []uint64{1, 2, 3, 4, 7, 8})
	const many = 1_000_000
	want.Equal(t, len(segmentsIn(slices.Repeat([][2]uint64{{1, math.MaxUint64}}, many), many)), many)
}
