package setup

import (
	"testing"

	"postern/test/want"
)

func TestDoctorWarnsOfAFirecrackerThatIsNotTheTestedOne(t *testing.T) {
	const tested = "v1.16.1"
	want.Equal(t, adviseOn(tested, tested), "")
	want.Equal(t, adviseOn("v1.16.10", tested), "")
	want.Has(t, adviseOn("v1.9.0", tested), "all of a guest's memory")
	want.Has(t, adviseOn("v1.14.1", tested), "all of a guest's memory")
	want.Has(t, adviseOn("v1.14.2", tested), "lacks later fixes")
	want.Has(t, adviseOn("v1.17.0", tested), "check-host")
}
