// Package dirs names the folders in which Postern keeps things for a user.
package dirs

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
)

// State holds what must be kept: keys and the default audit folder.
func State() (string, error) { return under("XDG_STATE_HOME", ".local/state") }

// Cache holds what can be made again: kernels, images and programs.
func Cache() (string, error) { return under("XDG_CACHE_HOME", ".cache") }

// Audit is where records go when no folder is named.
func Audit() (string, error) {
	state, err := State()
	return filepath.Join(state, "audit"), err
}

// AuditKey is the file of the key that signs records.
func AuditKey() (string, error) {
	state, err := State()
	return filepath.Join(state, "audit.key"), err
}

func under(variable, fallback string) (string, error) {
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, "postern"), nil
	}
	home := os.Getenv("HOME")
	if !filepath.IsAbs(home) {
		account, err := user.Current()
		if err != nil || !filepath.IsAbs(account.HomeDir) {
			return "", fmt.Errorf("this user has no home folder: set HOME or %s", variable)
		}
		home = account.HomeDir
	}
	return filepath.Join(home, fallback, "postern"), nil
}
