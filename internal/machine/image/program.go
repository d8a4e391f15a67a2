package image

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"postern/internal/dirs"
)

// Program returns the absolute path of firecracker or jailer: the one on PATH,
// or else the one that `postern setup` put in the cache.
func Program(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return filepath.Abs(path)
	}
	cache, err := dirs.Cache()
	if err != nil {
		return "", err
	}
	if path, err := exec.LookPath(filepath.Join(store(cache).programs(), name)); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("%s is not on PATH or in %s: run `postern setup --firecracker`", name, cache)
}
