package run

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

// The limit is the whole process's and cannot be taken back, so one test has all the steps.
func TestTheRuntimesLimitYieldsToTheUserAndToWhatIsInUse(t *testing.T) {
	const room, large = 64 << 20, 256 << 20
	limit := func() int64 { return debug.SetMemoryLimit(-1) }
	debug.SetMemoryLimit(math.MaxInt64)

	t.Setenv("GOMEMLIMIT", "off")
	limitGrowth(room)
	want.Equal(t, limit(), math.MaxInt64)

	t.Setenv("GOMEMLIMIT", "")
	limitGrowth(room)
	usual := limit()
	want.Equal(t, usual > room && usual < large, true)

	policy := make([]byte, large)
	fixture.Eventually(t, "room above a large live heap", func() bool {
		runtime.GC()
		return limit() > large+large/4
	})
	runtime.KeepAlive(policy)

	fixture.Eventually(t, "the usual limit", func() bool {
		runtime.GC()
		return limit() == usual
	})
}
