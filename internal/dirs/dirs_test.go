package dirs_test

import (
	"testing"

	"postern/internal/dirs"
	"postern/test/fixture"
	"postern/test/want"
)

// A relative folder could put the signing key inside a workspace.
func TestTheAuditKeyIsNeverUnderTheWorkingFolder(t *testing.T) {
	t.Setenv("HOME", "/home/kim")
	for state, key := range map[string]string{
		"/var/lib": "/var/lib/postern/audit.key",
		"":         "/home/kim/.local/state/postern/audit.key",
		"state":    "/home/kim/.local/state/postern/audit.key",
	} {
		t.Setenv("XDG_STATE_HOME", state)
		want.Equal(t, fixture.Must(dirs.AuditKey()), key)
	}
}
