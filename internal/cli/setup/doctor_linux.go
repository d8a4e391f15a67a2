package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/mod/semver"
	"golang.org/x/sys/unix"

	"postern/internal/cli/exit"
	"postern/internal/machine"
	"postern/internal/machine/host"
	"postern/internal/machine/image"
)

// Doctor returns `postern doctor`.
func Doctor() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check what sandboxes need, and say how to mend what is missing",
		Long: `Check each need of a sandbox, then boot a real guest. Each failure comes with the
command that mends it. A line that starts with "warn" is a setting that a host for
hostile guests should not have. The exit status is 1 if no guest can run.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !examine(cmd.Context(), cmd.OutOrStdout()) {
				return exit.Error{Code: 1}
			}
			return nil
		},
	}
}

// A need is something to check. Guests can run without an optional one.
type need struct {
	name     string
	optional bool
	check    func() (found string, err error)
}

func needs(ctx context.Context) []need {
	noKVM := host.CheckKVM()
	_, noFirecracker := image.Program("firecracker")
	return []need{
		{"postern-guest", false, machine.FindGuestProgram},
		{"namespaces", false, func() (string, error) { return tryBoot(ctx, machine.None) }},
		{"tap device", false, checkTun},
		{"mke2fs", false, machine.FindFormatter},
		{"image", false, checkImage},
		{"KVM", true, func() (string, error) { return "/dev/kvm", noKVM }},
		{"Firecracker", true, checkFirecracker},
		{"jailer", true, func() (string, error) { return image.Program("jailer") }},
		{"QEMU", noKVM == nil && noFirecracker == nil, checkQEMU},
	}
}

func examine(ctx context.Context, out io.Writer) bool {
	healthy := true
	report := func(n need) {
		found, err := n.check()
		state := "ok"
		switch {
		case errors.As(err, new(warning)):
			state, found = "warn", err.Error()
		case err != nil && n.optional:
			state, found = "absent", err.Error()
		case err != nil:
			state, found, healthy = "FAILED", err.Error(), false
		}
		fmt.Fprintf(out, "%-7s %-14s %s\n", state, n.name, found)
	}
	for _, n := range needs(ctx) {
		report(n)
	}
	for _, setting := range host.Settings(os.DirFS("/")) {
		report(need{setting.Name, true, func() (string, error) { return setting.Found, warnOf(setting.Found, setting.Advice) }})
	}
	if healthy {
		report(need{"guest", false, func() (string, error) { return tryBoot(ctx, machine.Auto) }})
	}
	return healthy
}

// A warning is of something that guests can run with, but should not in production.
type warning string

func (w warning) Error() string { return string(w) }

// warnOf is nil if there is no advice.
func warnOf(found, advice string) error {
	if advice == "" {
		return nil
	}
	return warning(found + ": " + advice)
}

func checkFirecracker() (string, error) {
	program, err := image.Program("firecracker")
	if err != nil {
		return "", err
	}
	release, err := machine.ReleaseOf(machine.Firecracker, program)
	if err != nil {
		return "", warning(err.Error())
	}
	found := fmt.Sprintf("%s, %s", program, release)
	return found, warnOf(found, adviseOn(release.Version, image.Firecracker().Version))
}

// adviseOn compares an installed Firecracker with the one that Postern is tested with.
func adviseOn(version, tested string) string {
	switch {
	case semver.Compare(version, "v1.14.2") < 0:
		return "it stores all of a guest's memory at each pause, so install " + tested
	case semver.Compare(version, tested) < 0:
		return "it lacks later fixes, so install " + tested
	case semver.MajorMinor(version) != semver.MajorMinor(tested):
		return "Postern is tested with " + tested + ", so try this one with `make check-host FIRECRACKER=FOLDER`"
	}
	return ""
}

func checkQEMU() (string, error) {
	program, err := machine.FindQEMU()
	if err != nil {
		return "", err
	}
	release, err := machine.ReleaseOf(machine.QEMU, program)
	if err != nil {
		return "", warning(err.Error())
	}
	return fmt.Sprintf("%s, %s", program, release), nil
}

func checkTun() (string, error) {
	const device = "/dev/net/tun"
	switch err := unix.Access(device, unix.R_OK|unix.W_OK); {
	case errors.Is(err, unix.ENOENT):
		return "", errors.New(device + " is missing: run `sudo modprobe tun`, or give the container that device")
	case err != nil:
		return "", errors.New("this user may not open " + device + ": run `sudo chmod 0666 " + device + "`, its usual mode")
	}
	return device, nil
}

func checkImage() (string, error) {
	found, err := image.Find("")
	if err == nil {
		return fmt.Sprintf("Linux %s, %.19s", found.KernelRelease, found.ID), nil
	}
	if lack := image.CanBuild(); lack != nil {
		err = fmt.Errorf("%w; before that, %w", err, lack)
	}
	return "", err
}

func tryBoot(ctx context.Context, vmm string) (string, error) {
	m, err := machine.Boot(ctx, machine.Config{ID: "doctor", VMM: vmm})
	if err != nil {
		return "", err
	}
	defer m.Close()
	if vmm == machine.None {
		return "a sandbox's network and packet rules work", nil
	}
	var release strings.Builder
	if _, err := m.Run(ctx, machine.Command{Args: []string{"uname", "-r"}, Stdout: &release}); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s (%s) booted Linux %q", m.Info().VMM, m.Info().Accel, strings.TrimSpace(release.String())), nil
}
