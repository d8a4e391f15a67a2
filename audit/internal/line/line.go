// Package line hashes, signs and scans the lines of streams and ledgers.
package line

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
)

// A Domain starts each signed message, so that a signature made for one kind of
// file is worthless in another.
type Domain string

// The domains.
const (
	Stream Domain = "postern-audit-v1 stream\n"
	Ledger Domain = "postern-audit-v1 ledger\n"
	Result Domain = "postern-audit-v1 result\n"
	Trail  Domain = "postern-audit-v1 trail\n"
)

const (
	sigOpen  = `,"sig":"`
	sigClose = `"}`
	sigSize  = len(sigOpen) + 2*ed25519.SignatureSize + len(sigClose)
)

// Hash returns the SHA-256 of content in lower-case hex.
func Hash(content []byte) string {
	sum := sha256.Sum256(content)
	var digits [2 * sha256.Size]byte
	hex.Encode(digits[:], sum[:])
	return string(digits[:])
}

// IsHash reports whether s has the form that [Hash] returns.
func IsHash(s string) bool {
	_, ok := Unhex(s, sha256.Size)
	return ok
}

// Unhex decodes exactly size bytes from lower-case hex, the one spelling allowed.
func Unhex(s string, size int) ([]byte, bool) {
	raw, err := hex.DecodeString(s)
	return raw, err == nil && len(raw) == size && hex.EncodeToString(raw) == s
}

// Sign finishes a JSON object, given without its closing brace, with a
// signature over all of it.
func (d Domain) Sign(key ed25519.PrivateKey, open []byte) []byte {
	signature := ed25519.Sign(key, append([]byte(d), open...))
	return append(hex.AppendEncode(append(open, sigOpen...), signature), sigClose...)
}

// Verify reports whether key signed line.
func (d Domain) Verify(key ed25519.PublicKey, line []byte) bool {
	if len(line) < sigSize || len(key) != ed25519.PublicKeySize {
		return false
	}
	open, rest := line[:len(line)-sigSize], line[len(line)-sigSize:]
	if !bytes.HasPrefix(rest, []byte(sigOpen)) || !bytes.HasSuffix(rest, []byte(sigClose)) {
		return false
	}
	signature, ok := Unhex(string(rest[len(sigOpen):sigSize-len(sigClose)]), ed25519.SignatureSize)
	return ok && ed25519.Verify(key, append([]byte(d), open...), signature)
}
