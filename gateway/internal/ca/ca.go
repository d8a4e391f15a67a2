// Package ca is the certificate authority of one sandbox. Its keys never leave the host.
package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	leafLife      = 7 * 24 * time.Hour
	// clockSlack is how far a guest's clock may be off, in either direction.
	clockSlack    = 24 * time.Hour
	cachedLeaves  = 1024
	maxCommonName = 64
)

// An Authority issues leaves that only its own sandbox trusts.
type Authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	leafKey     *ecdsa.PrivateKey
	leaves      *lru.Cache[string, *tls.Certificate]
}

// New makes an authority with fresh keys.
func New(sandbox string) (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	a, err := withKey(key)
	if err != nil {
		return nil, err
	}
	name := "Postern sandbox " + sandbox
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Postern"}, CommonName: name[:min(len(name), maxCommonName)]},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(authorityLife),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	a.certificate, err = a.sign(template, template, a.key)
	return a, err
}

func withKey(key *ecdsa.PrivateKey) (a *Authority, err error) {
	a = &Authority{key: key}
	a.leafKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	a.leaves, err = lru.New[string, *tls.Certificate](cachedLeaves)
	return a, err
}

// Open takes what PEM and Key returned.
func Open(certificate, key []byte) (*Authority, error) {
	parsed, err := x509.ParseECPrivateKey(key)
	block, _ := pem.Decode(certificate)
	if err != nil || block == nil {
		return nil, errors.New("the stored CA is damaged")
	}
	a, err := withKey(parsed)
	if err == nil {
		a.certificate, err = x509.ParseCertificate(block.Bytes)
	}
	return a, err
}

// Key returns the private key.
func (a *Authority) Key() ([]byte, error) { return x509.MarshalECPrivateKey(a.key) }

// PEM returns the certificate that a guest must trust.
func (a *Authority) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

// Leaf returns a certificate for a canonical name or IP address.
func (a *Authority) Leaf(host string) (*tls.Certificate, error) {
	now := time.Now()
	if cached, ok := a.leaves.Get(host); ok && now.Add(clockSlack).Before(cached.Leaf.NotAfter) {
		return cached, nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Postern"}},
		NotBefore: now.Add(-clockSlack), NotAfter: now.Add(leafLife),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if len(host) <= maxCommonName {
		template.Subject.CommonName = host
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := a.sign(template, a.certificate, a.leafKey)
	if err != nil {
		return nil, err
	}
	issued := &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: a.leafKey, Leaf: leaf}
	a.leaves.Add(host, issued)
	return issued, nil
}

func (a *Authority) sign(template, issuer *x509.Certificate, subject *ecdsa.PrivateKey) (*x509.Certificate, error) {
	point, err := subject.PublicKey.Bytes()
	if err != nil {
		return nil, err
	}
	// Strict verifiers, Python's among them, want key identifiers.
	digest := sha256.Sum256(point)
	template.SubjectKeyId = digest[:20]
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, &subject.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
