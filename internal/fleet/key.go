// Package fleet has what the servers and routers of one fleet share: a key, and the headers that pass between them.
package fleet

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"

	"postern/internal/text"
)

const (
	// KeyVariable holds the key, unless --fleet-key names a file.
	KeyVariable = "POSTERN_FLEET_KEY"
	// MakeKey tells a user how to get one.
	MakeKey = "make one with `openssl rand -hex 32`, and give it to each server and router with --fleet-key FILE or " + KeyVariable

	shortestKey = 32
)

// A Key is a fleet's secret. Its zero value is no key. It is a function, so that printing it shows nothing.
type Key struct{ secret func() []byte }

// ReadKey reads the file, or for "" the variable, which may be unset.
func ReadKey(file string) (Key, error) {
	value := os.Getenv(KeyVariable)
	if file == "" && value == "" {
		return Key{}, nil
	}
	if file != "" {
		content, err := os.ReadFile(file)
		if err != nil {
			return Key{}, fmt.Errorf("--fleet-key names a file that holds the key: %w", err)
		}
		value = string(text.Clean(content))
	}
	return ParseKey(value)
}

// ParseKey ignores space around the key.
func ParseKey(value string) (Key, error) {
	value = strings.TrimSpace(value)
	if len(value) < shortestKey {
		return Key{}, fmt.Errorf("the fleet's key has fewer than %d characters: %s", shortestKey, MakeKey)
	}
	return Key{func() []byte { return []byte(value) }}, nil
}

// IsSet is false for the zero Key.
func (k Key) IsSet() bool { return k.secret != nil }

// Derive returns 32 bytes that only a holder of the key can make, and that differ for each purpose and name. The key must be set.
func (k Key) Derive(purpose, name string) []byte {
	mac := hmac.New(sha256.New, k.secret())
	fmt.Fprintf(mac, "postern-fleet-v1 %s\n%s", purpose, name)
	return mac.Sum(nil)
}
