package audit

import (
	"bytes"
	"crypto/ed25519"
	"errors"

	"postern/audit/internal/line"
)

// SignResult adds a last member, "sig", to a task's result: a JSON object with at least one member.
func SignResult(keyFile string, object []byte) ([]byte, error) {
	open, isObject := bytes.CutSuffix(object, []byte("}"))
	if !isObject {
		return nil, errors.New("a result is a JSON object")
	}
	key, err := loadKey(keyFile)
	if err != nil {
		return nil, err
	}
	return line.Result.Sign(key, bytes.Clone(open)), nil
}

// IsResultSignedBy reports whether signed is what [SignResult] returned with that key.
func IsResultSignedBy(key ed25519.PublicKey, signed []byte) bool {
	return line.Result.Verify(key, signed)
}
