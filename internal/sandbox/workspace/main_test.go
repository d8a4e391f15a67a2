package workspace

import (
	"os"
	"testing"

	"postern/test/fixture"
)

// TestMain keeps journals out of the user's state folder.
func TestMain(m *testing.M) {
	state := fixture.Must(os.MkdirTemp("", "state"))
	defer os.RemoveAll(state)
	os.Setenv("XDG_STATE_HOME", state)
	m.Run()
}
