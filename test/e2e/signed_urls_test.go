//go:build linux

package e2e

import "testing"

func TestASignedURLAllowsOneTransferAndNoOther(t *testing.T) {
	w := hostWorld(t)
	w.serve("")
	w.expect(w.withSDK("signed_urls.py"), 0, "done")
}
