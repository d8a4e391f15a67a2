//go:build !linux

package image

import "errors"

var errNeedsLinux = errors.New("images need Linux")

func sha256Of(string) (string, error) { return "", errNeedsLinux }

func linkOrCopy(string, string) error { return errNeedsLinux }

func isKept(string) bool { return false }
