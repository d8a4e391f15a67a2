package mint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"postern/gateway/credential/internal/secret"
)

// A KeyPair is a client certificate whose sources may change.
type KeyPair struct{ Key, Chain secret.Source }

// Certificate returns the current certificate.
func (k *KeyPair) Certificate(ctx context.Context) (*tls.Certificate, error) {
	key, err := k.Key.Get(ctx)
	if err != nil {
		return nil, err
	}
	chain, err := k.Chain.Get(ctx)
	if err != nil {
		return nil, err
	}
	if strings.Contains(key.Reveal(), "ENCRYPTED") {
		return nil, errors.New("the key has a passphrase: decrypt it in the source, as in `exec:openssl pkey -in KEY -passin env:NAME`")
	}
	cert, err := tls.X509KeyPair(pemBytes(chain), pemBytes(key))
	if err != nil {
		return nil, fmt.Errorf("%w: `from` gives the key and `client_certificate.chain` its certificate, both in PEM", err)
	}
	if end := cert.Leaf.NotAfter; time.Now().After(end) {
		return nil, fmt.Errorf("the certificate expired on %s: renew it", end.Format(time.DateOnly))
	}
	return &cert, nil
}

// pemBytes undoes the \n that a key gets when it is kept in a variable. PEM
// itself has no backslash.
func pemBytes(value secret.Value) []byte {
	return []byte(strings.ReplaceAll(value.Reveal(), `\n`, "\n"))
}
