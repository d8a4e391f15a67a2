package auditlog_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/test/fixture"
	"postern/test/want"
)

func TestTheSampleOfAFleetsTrailVerifies(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	sample := fixture.Must(filepath.Abs("../../test/samples/trail-v1"))
	block, _ := pem.Decode(fixture.Must(os.ReadFile(filepath.Join(sample, "fleet.pub"))))
	key := fixture.Must(x509.ParsePKIXPublicKey(block.Bytes)).(ed25519.PublicKey)
	v := fixture.Must(auditlog.Verify(t.Context(), "file://"+sample, audit.VerifyOptions{Keys: []ed25519.PublicKey{key}}))
	want.Equal(t, v.Result, auditlog.Intact)
	want.Equal(t, len(v.Streams), 2)
	want.Equal(t, v.Verdicts > 0, true)
}
