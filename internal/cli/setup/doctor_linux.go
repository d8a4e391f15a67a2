package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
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
command that mends it. The exit status is 1 if no guest can run.`,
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
		{"Firecracker", true, func() (string, error) { return image.Program("firecracker") }},
		{"jailer", true, func() (string, error) { return image.Program("jailer") }},
		{"QEMU", noKVM == nil && noFirecracker == nil, machine.FindQEMU},
	}
}

func examine(ctx context.Context, out io.Writer) bool {
	healthy := true
	report := func(n need) {
		found, err := n.check()
		state := "ok"
		if err != nil && n.optional {
			state, found = "absent", err.Error()
		} else if err != nil {
			state, found, healthy = "FAILED", err.Error(), false
		}
		fmt.Fprintf(out, "%-7s %-14s %s\n", state, n.name, found)
	}
	for _, n := range needs(ctx) {
		report(n)
	}
	if healthy {
		report(need{"guest", false, func() (string, error) { return tryBoot(ctx, machine.Auto) }})
	}
	return healthy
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
