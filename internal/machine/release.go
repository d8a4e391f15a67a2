//go:build linux

package machine

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/mod/semver"

	"postern/internal/dirs"
)

const askTimeout = 30 * time.Second

var programNames = map[string]string{Firecracker: "firecracker", QEMU: "qemu-system-x86_64"}

// A Release is a version of a VMM.
type Release struct {
	Version string `json:"vmm_version,omitempty"`
	// Format is what it stores and restores: Firecracker's snapshot format, or QEMU's machine type.
	Format string `json:"vmm_format,omitempty"`
}

func (r Release) String() string { return r.Version + " (snapshot format " + r.Format + ")" }

// reads says whether r can restore what stored wrote. For formats that are versions, it is Firecracker's own rule.
func (r Release) reads(stored Release) bool {
	if !semver.IsValid(stored.Format) {
		return r.Format == stored.Format
	}
	return semver.Major(r.Format) == semver.Major(stored.Format) && semver.Compare(semver.MajorMinor(r.Format), semver.MajorMinor(stored.Format)) >= 0
}

// A programFile changes when its program is replaced.
type programFile struct {
	path    string
	inode   uint64
	changed syscall.Timespec
}

// releases holds the Release of each programFile that has answered.
var releases sync.Map

// ReleaseOf asks program, which is the VMM Firecracker or QEMU, for its version.
func ReleaseOf(vmm, program string) (Release, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(program, &stat); err != nil {
		return Release{}, fmt.Errorf("%s: %w", program, err)
	}
	file := programFile{program, stat.Ino, stat.Ctim}
	if known, ok := releases.Load(file); ok {
		return known.(Release), nil
	}
	version, err := askVersion(program, "--version")
	if err != nil {
		return Release{}, err
	}
	// Unlike its other machine types, QEMU's microvm has no versions, and so may change with each release.
	release := Release{Version: version, Format: "microvm-" + semver.MajorMinor(version)[1:]}
	if vmm == Firecracker {
		release.Format, err = askVersion(program, "--snapshot-version")
		if err != nil {
			return Release{}, err
		}
	}
	releases.Store(file, release)
	return release, nil
}

var versionForm = regexp.MustCompile(`\d+\.\d+\.\d+`)

func askVersion(program, flag string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, flag)
	cmd.Env = []string{} // Postern's own environment holds secrets.
	cmd.WaitDelay = time.Second
	said, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", program, flag, err)
	}
	version := "v" + string(versionForm.Find(said))
	if !semver.IsValid(version) {
		return "", fmt.Errorf("%s %s prints no version", program, flag)
	}
	return version, nil
}

// installedPrograms lists a VMM's programs on PATH and in the cache. Those with its usual name
// come first, and then those with a version after it, as in Firecracker's archives.
func installedPrograms(vmm string) (programs []string) {
	folders := filepath.SplitList(os.Getenv("PATH"))
	if cache, err := dirs.Cache(); err == nil {
		folders = append(folders, filepath.Join(cache, "bin"))
	}
	folders = slices.DeleteFunc(folders, func(folder string) bool { return !filepath.IsAbs(folder) })
	for _, pattern := range []string{programNames[vmm], programNames[vmm] + "-v*[0-9]"} {
		for _, folder := range folders {
			matches, _ := filepath.Glob(filepath.Join(folder, pattern)) // A folder that cannot be read has none.
			for _, match := range matches {
				if _, err := exec.LookPath(match); err == nil && !slices.Contains(programs, match) {
					programs = append(programs, match)
				}
			}
		}
	}
	return programs
}
