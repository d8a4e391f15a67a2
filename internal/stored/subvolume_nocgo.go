//go:build linux && !cgo

package stored

import "errors"

func createSubvolume(string) error { return errors.ErrUnsupported }

func snapshotSubvolume(string, string) error { return errors.ErrUnsupported }
