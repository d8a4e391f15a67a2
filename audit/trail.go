package audit

import (
	"bytes"
	"crypto/ed25519"

	"postern/audit/internal/line"
)

// TrailSigner returns the host's public key, and a function that signs the lines which describe a folder's
// copy in a store. That function adds a last member, "sig", to a JSON object with at least one member.
func TrailSigner(keyFile string) (ed25519.PublicKey, func(object []byte) []byte, error) {
	key, err := loadOrMakeKey(keyFile)
	if err != nil {
		return nil, nil, err
	}
	return publicKey(key), func(object []byte) []byte {
		return line.Trail.Sign(key, bytes.Clone(bytes.TrimSuffix(object, []byte("}"))))
	}, nil
}

// IsTrailSignedBy reports whether signed comes from the [TrailSigner] with that key.
func IsTrailSignedBy(key ed25519.PublicKey, signed []byte) bool {
	return line.Trail.Verify(key, signed)
}
