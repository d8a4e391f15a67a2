//go:build !linux

package disk

import (
	"errors"
	"os"
)

// Allocate sets no blocks aside here.
func Allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }
