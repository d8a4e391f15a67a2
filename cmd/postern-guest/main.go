//go:build linux

// Command postern-guest is a guest's init, agent, modprobe and wrapper of runc, and on the host the
// process that holds a sandbox's namespaces. Only postern runs it.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"postern/internal/guest/agentproto"
	"postern/internal/guest/boot"
	"postern/internal/guest/modprobe"
	"postern/internal/guest/runc"
	"postern/internal/machine/keeper"
)

func main() {
	if err := run(os.Args); err != nil {
		fmt.Fprintln(os.Stderr, "postern-guest:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case args[0] == "/init":
		return boot.Main()
	case filepath.Base(args[0]) == "modprobe":
		return modprobe.Main(args[1:])
	case filepath.Base(args[0]) == "runc":
		return runc.Main(args[1:])
	case args[0] == runc.HookName:
		return runc.Poststop(args[1:])
	case len(args) < 3 || args[1] != keeper.Subcommand:
		return errors.New("this program is run by postern: try `postern run -- COMMAND`")
	case args[2] != agentproto.Version:
		return errors.New("postern and postern-guest are from different releases: install both again")
	}
	return keeper.Main()
}
