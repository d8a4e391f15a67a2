//go:build linux

// Package modprobe loads a guest's kernel modules, when the kernel or a program
// asks for one. An image need not have kmod, or even a C library.
package modprobe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
)

// Dir is where the disk of modules is mounted.
const Dir = agentproto.MachineDir + "/modules"

// Main takes the usual arguments of modprobe.
func Main(args []string) error {
	flags := pflag.NewFlagSet("modprobe", pflag.ContinueOnError)
	all := flags.BoolP("all", "a", false, "take every argument as a module, and none as a parameter")
	remove := flags.BoolP("remove", "r", false, "unload the modules")
	dryRun := flags.BoolP("dry-run", "n", false, "only check that the modules exist")
	flags.BoolP("quiet", "q", false, "ignored")
	flags.BoolP("verbose", "v", false, "ignored")
	flags.BoolP("syslog", "s", false, "ignored")
	flags.BoolP("use-blacklist", "b", false, "ignored")
	if err := flags.Parse(args); err != nil {
		return err
	}
	names, parameters := flags.Args(), ""
	if len(names) == 0 {
		return errors.New("name a module: modprobe [-anr] MODULE [PARAMETER=VALUE...]")
	}
	if !*all && !*remove {
		names, parameters = names[:1], strings.Join(names[1:], " ")
	}
	modules, err := readIndex(os.DirFS(Dir))
	if err != nil {
		return fmt.Errorf("this guest has no disk of kernel modules: %w", err)
	}
	var failures []error
	for _, name := range names {
		found, err := modules.find(name)
		failures = append(failures, err)
		for _, files := range found {
			switch {
			case *dryRun:
			case *remove:
				failures = append(failures, unload(files[0]))
			default:
				failures = append(failures, load(files, parameters))
			}
		}
	}
	return errors.Join(failures...)
}

// load takes a module's file, followed by those that it needs, of which the last is loaded first.
func load(files []string, parameters string) error {
	for _, need := range slices.Backward(files[1:]) {
		if err := loadFile(need, ""); err != nil {
			return err
		}
	}
	return loadFile(files[0], parameters)
}

func loadFile(file, parameters string) error {
	// The kernel would check the whole file's signature before it noticed.
	if state, _ := os.ReadFile("/sys/module/" + moduleName(file) + "/initstate"); string(state) == "live\n" {
		return nil
	}
	module, err := os.Open(path.Join(Dir, file))
	if err != nil {
		return err
	}
	defer module.Close()
	if err := unix.FinitModule(int(module.Fd()), parameters, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("load the module %s: %w", moduleName(file), err)
	}
	return nil
}

func unload(file string) error {
	if err := unix.DeleteModule(moduleName(file), unix.O_NONBLOCK); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("unload the module %s, which may be in use: %w", moduleName(file), err)
	}
	return nil
}

func moduleName(file string) string { return strings.TrimSuffix(path.Base(file), ".ko") }
