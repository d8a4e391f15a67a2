package fleet

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func handshake(t *testing.T, client, server *tls.Config) error {
	listener := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialed := tls.Client(fixture.Must(net.Dial("tcp", listener.Addr().String())), client)
	defer dialed.Close()
	accepted := tls.Server(fixture.Must(listener.Accept()), server)
	served := make(chan error, 1)
	go func() {
		defer accepted.Close()
		served <- accepted.HandshakeContext(t.Context())
	}()
	_, err := io.ReadAll(dialed)
	return errors.Join(err, <-served)
}

func TestEachSideNeedsTheKeyAndItsOwnRole(t *testing.T) {
	key, other := fixture.Must(ParseKey(strings.Repeat("k", 32))), fixture.Must(ParseKey(strings.Repeat("o", 32)))
	showing := func(config *tls.Config, certificates []tls.Certificate) *tls.Config {
		config = config.Clone()
		config.Certificates = certificates
		if config.RootCAs != nil && certificates != nil {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificates[0], nil }
		}
		return config
	}
	router, server := fixture.Must(key.RouterTLS()), fixture.Must(key.ServerTLS())
	want.NoError(t, handshake(t, showing(router, router.Certificates), server))
	want.Error(t, handshake(t, showing(router, nil), server), "didn't provide a certificate")
	want.Error(t, handshake(t, showing(router, fixture.Must(other.RouterTLS()).Certificates), server), "unknown authority")
	want.Error(t, handshake(t, showing(router, server.Certificates), server), "unknown authority")
	want.Error(t, handshake(t, router, showing(server, fixture.Must(other.ServerTLS()).Certificates)), "unknown authority")
}
