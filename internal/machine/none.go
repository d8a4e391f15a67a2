//go:build linux

package machine

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"postern/internal/machine/keeper"
)

func bootNone(ctx context.Context, config Config, program string) (*Machine, error) {
	config.Notice(noneWarning(config))
	dir, err := os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("find the working folder: %w", err)
	}
	host := &keeper.Host{Dir: dir, Path: os.Getenv("PATH"), PrivateBytes: cmp.Or(config.DiskBytes, DefaultDiskBytes)}
	for _, hidden := range config.Hide {
		if hidden == "" {
			continue
		}
		if !filepath.IsAbs(hidden) {
			hidden = filepath.Join(dir, hidden)
		}
		// A folder that is made later could not be covered. One that this user
		// cannot make will not be made later either.
		_ = os.MkdirAll(hidden, 0o700)
		host.Hide = append(host.Hide, hidden)
	}
	return launch{
		program: program, id: config.ID, timeout: bootTimeout,
		plan: keeper.Plan{Host: host}, info: Info{VMM: None}, workspace: keeper.HostWorkspace,
		start: func(_ context.Context, k *keeper.Keeper) (pauser, error) { return signalled{k}, k.Launch() },
	}.boot(ctx)
}

func noneWarning(config Config) string {
	warning := "--vmm none shares this host's kernel and files: it is no boundary against hostile code"
	var ignored []string
	for _, setting := range []struct {
		flag  string
		given bool
	}{
		{"--cpus", config.CPUs != 0}, {"--memory", config.MemoryBytes != 0}, {"--image", config.Image != ""}, {"--accel", config.Accel != ""},
		{"--disk-rate", config.DiskRate != 0}, {"--disk-ops", config.DiskOperations != 0}, {"--network-rate", config.NetworkRate != 0},
	} {
		if setting.given {
			ignored = append(ignored, setting.flag)
		}
	}
	if len(ignored) > 0 {
		warning += "; it ignores " + strings.Join(ignored, ", ")
	}
	if config.DiskBytes != 0 {
		warning += "; --disk limits only the workspace, the home folder and /run"
	}
	return warning
}

// signalled pauses a guest by stopping its processes.
type signalled struct{ keeper *keeper.Keeper }

func (s signalled) Pause(context.Context) error  { return s.keeper.Signal(syscall.SIGSTOP) }
func (s signalled) Resume(context.Context) error { return s.keeper.Signal(syscall.SIGCONT) }
