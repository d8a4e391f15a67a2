package image

import (
	"path/filepath"

	"postern/internal/stored"
)

func sha256Of(path string) (string, error) { return stored.SHA256(path) }

func linkOrCopy(source, target string) error { return stored.Share(target, source) }

// isKept is true of a server's copy of an image, by itself or in a template. Such a folder must get no further file.
func isKept(dir string) bool { return stored.IsSealed(dir) || stored.IsSealed(filepath.Dir(dir)) }
