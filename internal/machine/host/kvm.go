// Package host finds out what this machine can do.
package host

import (
	"errors"
	"io/fs"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

var virtualizationFlag = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)( |$)`)

// HasVirtualization asks the processor, since some nested hosts have a /dev/kvm
// that cannot run a guest.
func HasVirtualization() bool {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	return virtualizationFlag.Match(cpuinfo)
}

// CheckKVM says why this user cannot use KVM. It does not open the device.
func CheckKVM() error {
	if !HasVirtualization() {
		return errors.New("the processor offers no virtualization (vmx or svm): turn it on in the firmware, or pick a host with nested virtualization")
	}
	switch err := unix.Access("/dev/kvm", unix.R_OK|unix.W_OK); {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("/dev/kvm is missing: run `sudo modprobe kvm_intel || sudo modprobe kvm_amd`")
	case err != nil:
		return errors.New("this user may not open /dev/kvm: run `sudo usermod -aG kvm $USER`, then log in again")
	}
	return nil
}
