package result

import (
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestTheLedgersHeadIsTheSandboxsOwnHoweverFarBack(t *testing.T) {
	const first, resumed, other = `{"sandbox":"a-1"}`, `{"sandbox":"a-1_2"}`, `{"sandbox":"a-12"}` + "\n"
	// With the middle count, the line lies across the start of the last block.
	for _, later := range []int{0, (ledgerBlock - len(first)) / len(other), 3 * ledgerBlock / len(other)} {
		dir := fixture.Files{"ledger": first + "\n" + resumed + "\n" + strings.Repeat(other, later) + first[:len(first)-1]}.Write(t, t.TempDir())
		want.Equal(t, fixture.Must(lastEntryAbout(dir, "a-1")), resumed)
		want.Equal(t, fixture.Must(lastEntryAbout(dir, "a-2")), "")
	}
}
