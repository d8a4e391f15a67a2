//go:build linux

package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"postern/internal/machine/host"
	"postern/internal/machine/keeper"
	"postern/test/want"
	"postern/vmm"
)

// emptyPath gives a folder that is all of PATH.
func emptyPath(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	return dir
}

// install writes a program that answers as a VMM does when it is asked for its versions.
func install(t *testing.T, dir, name, version, format string) string {
	path := filepath.Join(dir, name)
	script := fmt.Sprintf("#!/bin/sh\ncase $1 in --version) echo '%s';; --snapshot-version) echo %s;; esac\n", version, format)
	want.NoError(t, os.WriteFile(path+".new", []byte(script), 0o755))
	want.NoError(t, os.Rename(path+".new", path))
	return path
}

func wantOtherMachine(t *testing.T, err error, parts ...string) {
	t.Helper()
	want.Error(t, err, parts...)
	want.Equal(t, errors.Is(err, ErrOtherMachine), true)
}

func TestASnapshotGetsAFirecrackerThatReadsItsFormat(t *testing.T) {
	dir := emptyPath(t)
	stored := snapshot{VMM: Firecracker, Accel: KVM, hardware: hardware{Release: Release{"v1.15.0", "v9.1.0"}}}
	install(t, dir, "jailer", "", "")
	_, err := stored.readers()
	wantOtherMachine(t, err, "this host has none")

	for _, format := range []string{"v8.1.0", "v9.0.0", "v10.1.0"} {
		install(t, dir, "firecracker", "Firecracker v1.16.1", format)
		_, err = stored.readers()
		wantOtherMachine(t, err, "firecracker v1.15.0 (snapshot format v9.1.0) stored it", "v1.16.1 (snapshot format "+format+")", "as firecracker-v1.15.0")
	}

	older := vmm.Firecracker{Program: install(t, dir, "firecracker-v1.15.0-x86_64", "Firecracker v1.15.0", "v9.1.0")}
	if keeper.Privileged() {
		older.Jailer = install(t, dir, "jailer-v1.15.0-x86_64", "", "")
	}
	readers, err := stored.readers()
	want.NoError(t, err)
	want.Equal[vmm.Monitor](t, readers[0].monitor, older)

	// A snapshot that names no version is tried with each.
	readers, err = snapshot{VMM: Firecracker, Accel: KVM}.readers()
	want.NoError(t, err)
	want.Equal(t, len(readers), 2)

	install(t, dir, "firecracker", "Firecracker v1.15.2", "v9.2.0")
	readers, err = stored.readers()
	want.NoError(t, err)
	want.Equal(t, readers[0].release, Release{"v1.15.2", "v9.2.0"})
}

func TestASnapshotGetsAQEMUOfItsOwnSeries(t *testing.T) {
	dir := emptyPath(t)
	stored, err := readSnapshot("../../test/samples/snapshot-v2")
	want.NoError(t, err)
	install(t, dir, "qemu-system-x86_64", "QEMU emulator version 7.2.23 (Debian 1:7.2+dfsg-7)", "")
	_, err = stored.readers()
	want.NoError(t, err)
	install(t, dir, "qemu-system-x86_64", "QEMU emulator version 10.0.2", "")
	_, err = stored.readers()
	wantOtherMachine(t, err, "microvm-7.2", "microvm-10.0")
	want.NoError(t, CheckSnapshot("../../test/samples/snapshot-v1"))
}

func TestASnapshotNeedsItsKindOfProcessor(t *testing.T) {
	then := host.Processor{Name: "Xeon at 2GHz", Kind: "model 85", Features: "avx2 avx512_vnni"}
	for _, c := range []struct {
		accel   string
		here    host.Processor
		refusal string
	}{
		{KVM, host.Processor{Name: "Xeon at 3GHz", Kind: "model 85", Features: "amx_tile avx2 avx512_vnni"}, ""},
		{KVM, host.Processor{Name: then.Name, Kind: "model 85", Features: "avx2"}, "lacks avx512_vnni"},
		{KVM, host.Processor{Name: then.Name, Kind: "model 106", Features: then.Features}, "has Xeon at 2GHz (model 106)"},
		{TCG, host.Processor{Name: then.Name, Kind: "model 85"}, ""},
		{TCG, host.Processor{Name: "Xeon at 3GHz", Kind: "model 85", Features: then.Features}, "has Xeon at 3GHz"},
	} {
		want.NoError(t, snapshot{Accel: c.accel}.checkProcessor(c.here))
		err := snapshot{Accel: c.accel, hardware: hardware{Processor: then}}.checkProcessor(c.here)
		if c.refusal == "" {
			want.NoError(t, err)
		} else {
			wantOtherMachine(t, err, c.refusal)
		}
	}
}

func TestATemplateIsNotUsedAfterItsVMMIsReplaced(t *testing.T) {
	dir := emptyPath(t)
	c := candidate{vmm: Firecracker, accel: KVM, program: install(t, dir, "firecracker", "Firecracker v1.15.0", "v9.0.0")}
	before := virtual{}.templateName(c)
	want.Equal(t, virtual{}.templateName(c), before)
	install(t, dir, "firecracker", "Firecracker v1.16.1", "v10.0.0")
	want.Equal(t, virtual{}.templateName(c) != before, true)
}

func TestRatesHaveARange(t *testing.T) {
	want.NoError(t, Config{DiskRate: minRate, DiskOperations: minDiskOperations, NetworkRate: maxRate}.Validate())
	want.Error(t, Config{DiskRate: minRate - 1}.Validate(), "--disk-rate")
	want.Error(t, Config{DiskOperations: minDiskOperations - 1}.Validate(), "--disk-ops")
	want.Error(t, Config{NetworkRate: maxRate + 1}.Validate(), "--network-rate")
}
