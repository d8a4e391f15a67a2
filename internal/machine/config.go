//go:build linux

package machine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"postern/internal/machine/host"
	"postern/internal/machine/image"

	"github.com/dustin/go-humanize"
)

// The values of Config.VMM and Config.Accel.
const (
	Auto        = "auto"
	Firecracker = "firecracker"
	QEMU        = "qemu"
	None        = "none"

	KVM = "kvm"
	TCG = "tcg"
)

// What a virtual machine gets when Config leaves a size at zero.
const (
	DefaultCPUs        = 1
	DefaultMemoryBytes = 1 << 30
	DefaultDiskBytes   = 8 << 30
)

// The rates, each for a second, that Config leaves at zero. They stop a flood, and no real work.
const (
	defaultDiskRate       = 1 << 30
	defaultDiskOperations = 50_000
	defaultNetworkRate    = 1 << 30
)

const (
	maxCPUs   = 32 // Firecracker's limit
	minMemory = 128 << 20
	maxMemory = 1 << 40
	minDisk   = 16 << 20
	maxDisk   = 4 << 40

	// Below these, a guest would not boot in time.
	minRate           = 1 << 20
	minDiskOperations = 100
	maxRate           = 1 << 40
)

// Config describes a machine. Its zero value asks for the defaults.
type Config struct {
	// ID names the sandbox in the host's process list.
	ID string
	// VMM is Auto (the default), Firecracker, QEMU or None.
	VMM string
	// Accel is KVM or TCG. The default is KVM where it works.
	Accel string
	// Image is a name for image.Find. The default is the default image.
	Image string

	// Leave a size at zero unless the user chose it: None warns of those that it cannot enforce.
	CPUs                   int
	MemoryBytes, DiskBytes int64

	// Changes is a file that SaveChanges wrote on the same image. The guest starts with a copy of it, and so with its size.
	Changes string
	// Defaults, if set, replace the image's.
	Defaults *image.Config

	// Snapshot is a folder that Save filled. It overrides all of the above but ID.
	Snapshot string
	// DiskRate and DiskOperations bound each disk's bytes and requests a second, and
	// NetworkRate the bytes in each direction. Leave them at zero unless the user chose them.
	DiskRate, NetworkRate int64
	DiskOperations        int
	// Cold starts the kernel, and neither uses nor makes a template.
	Cold bool
	// Folder holds templates and the blocks of disks. The default is the cache.
	Folder string
	// ReserveBytes of the file system that holds Folder are kept from guests. Zero asks for the default.
	ReserveBytes int64
	// Cgroups, if set, gets a child for each virtual machine.
	Cgroups host.Cgroups

	// Hide lists the host's folders that None must not show.
	Hide []string
	// Notice receives lines for the user. It may be nil.
	Notice func(string)
}

// Info says what was booted.
type Info struct {
	// Accel and Image are empty for None.
	VMM, Accel, Image string
	// ImageDir is the folder that it booted from. It is empty for a restored snapshot, which has no kernel files.
	ImageDir               string
	Jailed                 bool
	CPUs                   int
	MemoryBytes, DiskBytes int64
	// Defaults are the image's own.
	Defaults image.Config
}

// Validate reports what is wrong with c, without looking at the host.
func (c Config) Validate() error {
	c = c.normal()
	switch {
	case !slices.Contains([]string{Auto, Firecracker, QEMU, None}, c.VMM):
		return fmt.Errorf("--vmm %q is unknown: use auto, firecracker, qemu or none", c.VMM)
	case !slices.Contains([]string{"", KVM, TCG}, c.Accel):
		return fmt.Errorf("--accel %q is unknown: use kvm or tcg", c.Accel)
	case c.VMM == Firecracker && c.Accel == TCG:
		return fmt.Errorf("--accel tcg needs --vmm qemu: Firecracker cannot emulate")
	case c.CPUs < 0 || c.CPUs > maxCPUs:
		return fmt.Errorf("--cpus %d is out of range: use 1 to %d", c.CPUs, maxCPUs)
	case c.DiskOperations != 0 && c.DiskOperations < minDiskOperations:
		return fmt.Errorf("--disk-ops %d is out of range: use %d or more", c.DiskOperations, minDiskOperations)
	}
	return cmp.Or(
		checkSize("--memory", c.MemoryBytes, minMemory, maxMemory),
		checkSize("--disk", c.DiskBytes, minDisk, maxDisk),
		checkSize("--disk-rate", c.DiskRate, minRate, maxRate),
		checkSize("--network-rate", c.NetworkRate, minRate, maxRate),
	)
}

func checkSize(flag string, size, least, most int64) error {
	if size == 0 || least <= size && size <= most {
		return nil
	}
	return fmt.Errorf("%s of %d bytes is out of range: use %s to %s", flag, size, humanize.IBytes(uint64(least)), humanize.IBytes(uint64(most)))
}

func (c Config) normal() Config {
	c.VMM, c.Accel = strings.ToLower(c.VMM), strings.ToLower(c.Accel)
	if c.VMM == "" {
		c.VMM = Auto
	}
	if c.Accel == Auto {
		c.Accel = ""
	}
	if c.Notice == nil {
		c.Notice = func(string) {}
	}
	return c
}
