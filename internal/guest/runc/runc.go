//go:build linux

// Package runc stands before the guest's real runc, and makes each container trust the
// sandbox's CA. Docker, BuildKit and containerd all look for runc on PATH, so they need no
// setting. Nothing here is a guard: a container that skips it only fails its handshakes.
package runc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
)

// Main takes runc's arguments, and becomes the real runc.
func Main(args []string) error {
	runtime, err := findRuntime()
	if err != nil {
		return err
	}
	// Only root can change a container's files.
	if os.Geteuid() == 0 {
		if err := parseCall(args).prepare(); err != nil {
			return fmt.Errorf("make the container trust the sandbox's CA: %w", err)
		}
	}
	return unix.Exec(runtime, append([]string{runtime}, args...), os.Environ())
}

// findRuntime returns the first runc on PATH that is not this program.
func findRuntime() (string, error) {
	self, err := os.Stat(agentproto.Program)
	if err != nil {
		return "", err
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":/usr/sbin:/usr/bin") {
		path, err := exec.LookPath(filepath.Join(dir, "runc"))
		if err != nil {
			continue
		}
		if info, err := os.Stat(path); err == nil && !os.SameFile(info, self) {
			return path, nil
		}
	}
	return "", errors.New("runc is not installed: build an image with `postern setup --name docker --package docker.io`")
}

// A call is what matters here of runc's command line.
type call struct{ command, id, bundle, process string }

// These are the flags of runc, and of its create, run and exec, that take a value.
var valueFlags = []string{
	"root", "log", "log-format", "criu", "rootless",
	"bundle", "b", "console-socket", "pidfd-socket", "pid-file", "preserve-fds",
	"process", "p", "cwd", "env", "e", "user", "u", "additional-gids", "g", "process-label", "apparmor", "cap", "c", "cgroup",
}

func parseCall(args []string) call {
	c := call{bundle: "."}
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		isFlag := strings.HasPrefix(args[i], "-")
		if isFlag && !joined && slices.Contains(valueFlags, name) && i+1 < len(args) {
			i++
			value = args[i]
		}
		switch {
		case isFlag && (name == "bundle" || name == "b"):
			c.bundle = value
		case isFlag && (name == "process" || name == "p"):
			c.process = value
		case isFlag:
		case c.command == "":
			c.command = args[i]
		case c.id == "":
			c.id = args[i]
		case c.command == "exec":
			return c // The rest is the container's command.
		}
	}
	return c
}

func (c call) prepare() error {
	switch {
	case c.id == "" || !filepath.IsLocal(c.id):
		return nil // runc says what is wrong.
	case c.command == "create" || c.command == "run":
		return prepareBundle(c.id, c.bundle)
	case c.command == "exec" && c.process != "":
		return prepareProcess(c.id, c.process)
	}
	return nil
}
