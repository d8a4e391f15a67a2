//go:build linux

package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/tap"
)

// Base is the tmpfs, private to the sandbox, in which a VMM's folder lies.
const Base = private

// VM plans a sandbox that runs a VMM.
type VM struct {
	Args []string
	// Folder, under Base, is where the VMM runs and finds its files.
	Folder string
	// Files maps names in Folder to the host's files that appear there, read-only.
	Files map[string]string
	// Scratch names empty files in Folder, whose blocks are in the file
	// system of the host's folder ScratchDir but which have no name there.
	Scratch    []string
	ScratchDir string
	// Devices are those that the VMM opens.
	Devices []string
	// Owner is the user and group that the VMM runs as. It is 0 unless Privileged.
	Owner int
	// Jailer says that Args changes to Owner and makes its devices by itself.
	Jailer bool
}

func (vm *VM) build(privileged bool) (tap.Sockets, string, error) {
	unix.Umask(0o022)
	if err := vm.populateFolder(); err != nil {
		return tap.Sockets{}, "", err
	}
	sockets, err := tap.Create(vm.Owner)
	if err == nil && privileged && !vm.Jailer {
		err = vm.exposeDevices()
	}
	return sockets, vm.Folder, err
}

func (vm *VM) populateFolder() error {
	dir, err := openPath(vm.ScratchDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	sources := map[string]*os.File{}
	for _, name := range vm.Scratch {
		sources[name], err = os.CreateTemp(descriptorPath(dir), "scratch-")
		if err != nil {
			return fmt.Errorf("make the guest's disk in %s: %w", vm.ScratchDir, err)
		}
		defer sources[name].Close()
		// The name is needed only to mount the file. Once it is gone, the blocks
		// are freed with the sandbox however that ends.
		defer os.Remove(sources[name].Name())
		if err := sources[name].Chown(vm.Owner, vm.Owner); err != nil {
			return err
		}
	}
	for name, path := range vm.Files {
		sources[name], err = openPath(path)
		if err != nil {
			return err
		}
		defer sources[name].Close()
	}
	if err := mountTmpfs(Base, unix.MS_NOSUID, "mode=755,size=256m"); err != nil {
		return err
	}
	if err := os.MkdirAll(vm.Folder, 0o755); err != nil {
		return err
	}
	for name, source := range sources {
		target := filepath.Join(vm.Folder, name)
		err = bindFile(descriptorPath(source), target)
		if err == nil && !slices.Contains(vm.Scratch, name) {
			err = makeReadOnly(target)
		}
		if err != nil {
			return err
		}
	}
	return os.Chown(vm.Folder, vm.Owner, vm.Owner)
}

// exposeDevices covers each device that only some users may open with a node
// that belongs to the VMM's user.
func (vm *VM) exposeDevices() error {
	for _, device := range vm.Devices {
		var stat unix.Stat_t
		if err := unix.Stat(device, &stat); err != nil {
			return fmt.Errorf("%s: %w", device, err)
		}
		if stat.Mode&0o006 == 0o006 {
			continue
		}
		node := filepath.Join(Base, "device-"+filepath.Base(device))
		if err := unix.Mknod(node, unix.S_IFCHR|0o600, int(stat.Rdev)); err != nil {
			return fmt.Errorf("lend %s to the VMM: %w", device, err)
		}
		if err := errors.Join(os.Chown(node, vm.Owner, vm.Owner), bind(node, device)); err != nil {
			return err
		}
	}
	return nil
}

func (vm *VM) launch(privileged bool, ended chan<- error) error {
	cmd := exec.Command(vm.Args[0], vm.Args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = vm.Folder, os.Stdout, os.Stderr
	switch {
	case !privileged:
		// In a further user namespace it has no power over the sandbox's.
		self := []syscall.SysProcIDMap{{ContainerID: nobody, Size: 1}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: self, GidMappings: self}
	case !vm.Jailer:
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(vm.Owner), Gid: uint32(vm.Owner)}}
	}
	// The flag belongs to a thread, which must be the one that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the VMM, which any user must be able to run: %w", err)
	}
	go func() {
		if err := cmd.Wait(); err != nil {
			ended <- fmt.Errorf("%s: %w", filepath.Base(vm.Args[0]), err)
		} else {
			ended <- nil
		}
	}()
	return nil
}
