//go:build linux && cgo

package stored

import "github.com/containerd/btrfs/v2"

func createSubvolume(path string) error { return btrfs.SubvolCreate(path) }

func snapshotSubvolume(dest, source string) error {
	const readOnly = true
	return btrfs.SubvolSnapshot(dest, source, readOnly)
}
