package config

import (
	"errors"
	"path"
	"strings"
)

// ParseProtectedPath returns the one spelling of a guest's file or folder.
func ParseProtectedPath(text string) (string, error) {
	const maxPath = 1024
	if !path.IsAbs(text) || len(text) > maxPath || strings.ContainsAny(text, "*\x00") {
		return "", errors.New("write a guest's file or folder from its root, such as /app/tests, in up to 1,024 bytes and with no star")
	}
	return path.Clean(text), nil
}
