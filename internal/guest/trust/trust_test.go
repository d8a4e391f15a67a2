package trust_test

import (
	"slices"
	"testing"
	"testing/fstest"

	"postern/internal/guest/trust"
	"postern/test/fixture"
	"postern/test/want"
)

func TestTheGuestKeepsItsRootsAndGetsNoKey(t *testing.T) {
	const bundle = "/etc/pki/tls/certs/ca-bundle.crt"
	ca, own := fixture.NewCA(), fixture.NewCA()
	files, env, err := trust.Plan(fstest.MapFS{bundle[1:]: {Data: own.PEM()}}, slices.Concat(ca.KeyPEM(), ca.PEM()), true)
	want.NoError(t, err)
	want.Equal(t, files[0].Path, bundle)
	want.Has(t, string(files[0].Data), string(own.PEM()), string(ca.PEM()))
	want.Equal(t, slices.Contains(env, "SSL_CERT_FILE="+bundle), true)
	for _, file := range files {
		want.Lacks(t, string(file.Data), "PRIVATE KEY")
	}
	_, _, err = trust.Plan(fstest.MapFS{}, ca.KeyPEM(), true)
	want.Error(t, err, "no certificate")
}
