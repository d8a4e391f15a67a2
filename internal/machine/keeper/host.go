//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agent"
	"postern/tap"
)

// HostWorkspace is the workspace of a sandbox that has no VMM.
const HostWorkspace = private + "/postern/workspace"

// Host plans a sandbox that runs the host's own programs.
type Host struct {
	// Dir and Path are the default working folder and PATH.
	Dir, Path string
	// Hide lists files and folders that appear empty.
	Hide []string
	// PrivateBytes bounds /run, which holds the home folder and the workspace.
	PrivateBytes int64

	view *view
}

func (h *Host) build(bool) (tap.Sockets, string, error) {
	// Root here is the host's root, and must not stop the host by a slip.
	for _, path := range append([]string{"/proc/sysrq-trigger"}, h.Hide...) {
		if err := hide(path); err != nil {
			return tap.Sockets{}, "", err
		}
	}
	// This also hides the sockets of the host's resolver and other daemons.
	if err := mountTmpfs(private, unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("mode=755,size=%d", h.PrivateBytes)); err != nil {
		return tap.Sockets{}, "", err
	}
	var err error
	h.view, err = newView()
	if err != nil {
		return tap.Sockets{}, "", err
	}
	sockets, err := tap.CreatePair()
	if err == nil {
		err = tap.Join()
	}
	return sockets, private, err
}

func hide(path string) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, os.ErrPermission), errors.Is(err, unix.ENOTDIR):
		return nil // the guest cannot reach it either
	case err != nil:
		return err
	case info.IsDir():
		return mountTmpfs(path, unix.MS_RDONLY, "mode=755")
	}
	return bind(os.DevNull, path)
}

func (h *Host) launch(privileged bool, ended chan<- error) error {
	a, err := agent.New(agent.System{
		Put: h.view.put, Workspace: HostWorkspace, Homes: private + "/postern/home",
		Dir: h.Dir, Path: h.Path, Shared: true, OneUser: !privileged,
	})
	if err != nil {
		return err
	}
	go func() { ended <- a.Serve() }()
	return nil
}
