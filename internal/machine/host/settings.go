package host

import (
	"io/fs"
	"path"
	"strings"
)

// A Setting is a property of the host that Firecracker's guide for production asks about.
type Setting struct {
	Name, Found string
	// Advice is empty if all is well.
	Advice string
}

// Settings reads them from /proc and /sys under root.
func Settings(root fs.FS) []Setting {
	h := files{root}
	return []Setting{h.smt(), h.ksm(), h.swap(), h.mitigations(), h.cgroups()}
}

type files struct{ root fs.FS }

// read gives "" for a file that is missing, as it is on a kernel without that feature.
func (h files) read(name string) string {
	content, _ := fs.ReadFile(h.root, name)
	return strings.TrimSpace(string(content))
}

func (h files) smt() Setting {
	if h.read("sys/devices/system/cpu/smt/active") != "1" {
		return Setting{"SMT", "off", ""}
	}
	return Setting{"SMT", "on", "guests that share a core can spy on each other, so run `echo off | sudo tee /sys/devices/system/cpu/smt/control`"}
}

func (h files) ksm() Setting {
	if h.read("sys/kernel/mm/ksm/run") != "1" {
		return Setting{"KSM", "off", ""}
	}
	return Setting{"KSM", "on", "merged pages tell a guest what others hold, so run `echo 2 | sudo tee /sys/kernel/mm/ksm/run`"}
}

func (h files) swap() Setting {
	var onDisk []string
	for line := range strings.Lines(h.read("proc/swaps")) {
		if strings.HasPrefix(line, "/") && !strings.HasPrefix(line, "/dev/zram") {
			onDisk = append(onDisk, strings.Fields(line)[0])
		}
	}
	if onDisk == nil {
		return Setting{"swap", "none on a disk", ""}
	}
	return Setting{"swap", strings.Join(onDisk, ", "), "a guest's memory can stay on that disk, so encrypt it or run `sudo swapoff -a`"}
}

func (h files) mitigations() Setting {
	flaws, _ := fs.Glob(h.root, "sys/devices/system/cpu/vulnerabilities/*") // The pattern is sound.
	if flaws == nil {
		return Setting{"mitigations", "the kernel does not say", "upgrade it"}
	}
	var open []string
	for _, flaw := range flaws {
		if strings.HasPrefix(strings.TrimPrefix(h.read(flaw), "KVM: "), "Vulnerable") {
			open = append(open, path.Base(flaw))
		}
	}
	if open == nil {
		return Setting{"mitigations", "the kernel calls no flaw of the processor open", ""}
	}
	return Setting{"mitigations", "open to " + strings.Join(open, ", "), "update the microcode and the kernel, and boot without mitigations=off"}
}

func (h files) cgroups() Setting {
	offered := " " + h.read("sys/fs/cgroup/cgroup.controllers") + " "
	for _, controller := range []string{"cpu", "memory", "pids"} {
		if !strings.Contains(offered, " "+controller+" ") {
			return Setting{"cgroups", "no " + controller + " controller of version 2", "machines get no cgroup of their own, so boot with systemd.unified_cgroup_hierarchy=1"}
		}
	}
	return Setting{"cgroups", "version 2, with cpu, memory and pids", ""}
}
