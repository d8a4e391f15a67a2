// Package secret holds secret values and reads them from their sources.
package secret

import (
	"fmt"
	"io"
	"log/slog"
)

// Redacted stands for a secret in text.
const Redacted = "[redacted]"

// A Value is a secret that prints, logs and marshals as [Redacted].
type Value struct {
	// fmt skips the methods of unexported fields, but cannot look into a closure.
	reveal func() string
}

// New wraps text.
func New(text string) Value { return Value{func() string { return text }} }

// Reveal returns the secret, or "" for the zero Value.
func (v Value) Reveal() string {
	if v.reveal == nil {
		return ""
	}
	return v.reveal()
}

// Format implements [fmt.Formatter].
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, Redacted) }

// LogValue implements [slog.LogValuer].
func (Value) LogValue() slog.Value { return slog.StringValue(Redacted) }

// MarshalText implements [encoding.TextMarshaler].
func (Value) MarshalText() ([]byte, error) { return []byte(Redacted), nil }
