package trail

import (
	"crypto/ed25519"
	"encoding/hex"
	"slices"

	"postern/internal/fleet"
)

const voucherPrefix = "postern-audit-v1 voucher\n"

// A Signer is a server's public key, with its fleet's word for it. Servers come and go with their keys, so an
// auditor pins the fleet's. All but the name are in hex.
type Signer struct {
	Server string `json:"server"`
	Key    string `json:"key"`
	// Fleet has signed the name and the key, which gave Voucher. A fleet without a key has neither.
	Fleet   string `json:"fleet,omitempty"`
	Voucher string `json:"voucher,omitempty"`
}

func fleetSigningKey(key fleet.Key) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(key.Derive("audit voucher", ""))
}

// FleetPublicKey returns the key that vouches for a fleet's servers. It tells nothing of the secret, which must be set.
func FleetPublicKey(key fleet.Key) ed25519.PublicKey {
	return ed25519.PublicKey(fleetSigningKey(key)[ed25519.SeedSize:])
}

func newSigner(server string, public ed25519.PublicKey, key fleet.Key) Signer {
	s := Signer{Server: server, Key: hex.EncodeToString(public)}
	if key.IsSet() {
		s.Fleet = hex.EncodeToString(FleetPublicKey(key))
		s.Voucher = hex.EncodeToString(ed25519.Sign(fleetSigningKey(key), s.vouched()))
	}
	return s
}

func (s Signer) vouched() []byte { return []byte(voucherPrefix + s.Server + " " + s.Key) }

func unhex(text string) []byte {
	raw, err := hex.DecodeString(text)
	if err != nil {
		return nil
	}
	return raw
}

// PublicKey is the server's own.
func (s Signer) PublicKey() ed25519.PublicKey { return unhex(s.Key) }

// IsTrusted reports whether one of keys is the server's own, or vouches for it.
func (s Signer) IsTrusted(keys []ed25519.PublicKey) bool {
	return slices.ContainsFunc(keys, func(key ed25519.PublicKey) bool {
		return len(key) == ed25519.PublicKeySize && (key.Equal(s.PublicKey()) || ed25519.Verify(key, s.vouched(), unhex(s.Voucher)))
	})
}

// isPeer reports whether other is of the same fleet. Without a fleet key, whoever can write to the store is.
func (s Signer) isPeer(other Signer) bool {
	return s.Fleet == "" || other.IsTrusted([]ed25519.PublicKey{unhex(s.Fleet)})
}
