package fleet

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"time"
)

// Routers and servers prove that they hold the key by mutual TLS, with certificates that each holder makes from it.
// These names stand for the role, so an address needs no certificate of its own, and nobody ever looks them up.
const (
	// ServerName is what a router asks for in its hello. It tells a server which certificate to show.
	ServerName = "server.fleet.postern.internal"
	routerName = "router.fleet.postern.internal"
)

// ServerTLS lets in only routers that hold the key, which must be set.
func (k Key) ServerTLS() (*tls.Config, error) {
	config, peers, err := k.mutualTLS(ServerName, routerName)
	if err != nil {
		return nil, err
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.ClientCAs = peers
	return config, nil
}

// RouterTLS connects only to servers that hold the key, which must be set.
func (k Key) RouterTLS() (*tls.Config, error) {
	config, peers, err := k.mutualTLS(routerName, ServerName)
	if err != nil {
		return nil, err
	}
	config.ServerName = ServerName
	config.RootCAs = peers
	return config, nil
}

// mutualTLS offers HTTP/1 alone. In HTTP/2, one upload that a guest does not read would use up the window of all calls.
func (k Key) mutualTLS(ownName, peerName string) (*tls.Config, *x509.CertPool, error) {
	own, err := k.certificate(ownName, "issuer."+ownName)
	if err != nil {
		return nil, nil, err
	}
	issuer, err := k.certificate("issuer."+peerName, "issuer."+peerName)
	if err != nil {
		return nil, nil, err
	}
	peers := x509.NewCertPool()
	peers.AddCert(issuer.Leaf)
	config := &tls.Config{Certificates: []tls.Certificate{own}, MinVersion: tls.VersionTLS13, NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true}
	return config, peers, nil
}

// certificate does not expire. Each role has an issuer of its own, so one cannot pass for the other.
func (k Key) certificate(name, issuer string) (tls.Certificate, error) {
	private, signer := ed25519.NewKeyFromSeed(k.Derive("tls", name)), ed25519.NewKeyFromSeed(k.Derive("tls", issuer))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		IsCA: name == issuer, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, &x509.Certificate{Subject: pkix.Name{CommonName: issuer}}, private.Public(), signer)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}, err
}
