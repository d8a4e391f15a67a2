package gateway_test

import (
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

func TestARecordSaysWhenASecretWasTakenOutOfItsInput(t *testing.T) {
	w := newWorld(t)
	w.https("api.test", fixture.OK)
	w.start(denyFindings)
	w.expect(w.get("https://api.test/plain"), 200)
	w.expect(w.get("https://api.test/"+leakedPAT), 403)
	records := w.records(audit.KindHTTP, 2)
	want.Equal(t, []bool{records[0].Masked, records[1].Masked}, []bool{false, true})
}
