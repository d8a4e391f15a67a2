package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"postern/internal/dirs"
	"postern/internal/guest/agentproto"
)

// ModuleDisk returns the path of a read-only disk with all of the kernel's modules. An
// image that an earlier release stored gets its disk now, after a call of making.
func (i Image) ModuleDisk(ctx context.Context, making func()) (string, error) {
	disk := filepath.Join(i.Dir, moduleDiskFile)
	if exists(disk) {
		return disk, nil
	}
	if isKept(i.Dir) {
		return "", errors.New("it was stored without them")
	}
	// Many sandboxes may start at once, and one does the work.
	folder, err := os.Open(i.Dir)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if exists(disk) {
		return disk, nil
	}
	partial := disk + ".partial"
	defer os.Remove(partial)
	if err := i.recoverModuleDisk(ctx, partial, making); err != nil {
		return "", err
	}
	return disk, os.Rename(partial, disk)
}

func (i Image) recoverModuleDisk(ctx context.Context, target string, making func()) error {
	// This fails early in a folder that cannot be written. A leftover may be a link to another image's disk.
	if err := errors.Join(os.RemoveAll(target), os.WriteFile(target, nil, 0o644), os.Remove(target)); err != nil {
		return fmt.Errorf("its folder cannot be written: start one sandbox as the owner of %s", i.Dir)
	}
	folders, err := foldersWithKernelOf(i.Dir)
	if err != nil {
		return err
	}
	for _, dir := range folders {
		if disk := filepath.Join(dir, moduleDiskFile); exists(disk) {
			return linkOrCopy(disk, target)
		}
	}
	for _, dir := range folders {
		if deb := filepath.Join(dir, kernelPackage); exists(deb) {
			making()
			k, err := readKernelPackage(ctx, deb)
			if err != nil {
				return err
			}
			return k.writeModuleDisk(target)
		}
	}
	return errors.New("no image in the cache has its kernel's package: build, pull or import it again")
}

// foldersWithKernelOf returns dir, and the cache's builds that have the same kernel.
func foldersWithKernelOf(dir string) ([]string, error) {
	own, err := readManifest(dir)
	if err != nil {
		return nil, err
	}
	cache, err := dirs.Cache()
	if err != nil {
		return nil, err
	}
	folders := []string{dir}
	builds, _ := os.ReadDir(store(cache).builds()) // An image folder needs no cache.
	for _, build := range builds {
		other := filepath.Join(store(cache).builds(), build.Name())
		if m, err := readManifest(other); err == nil && m.Files[kernelFile] == own.Files[kernelFile] {
			folders = append(folders, other)
		}
	}
	return folders, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (k *kernel) writeModuleDisk(path string) error {
	if err := writeExt4(path, k.writeModuleTree); err != nil {
		return fmt.Errorf("write the disk of kernel modules: %w", err)
	}
	disk, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer disk.Close()
	_, err = disk.WriteAt([]byte(agentproto.ModuleDiskLabel), agentproto.LabelOffset)
	// Whatever the umask: a jailed Firecracker reads it as another user.
	return errors.Join(err, disk.Chmod(0o644), disk.Sync())
}

// writeModuleTree writes a tar of the plain modules, with the text indexes that depmod would make.
func (k *kernel) writeModuleTree(w io.Writer) error {
	out := tar.NewWriter(w)
	add := func(name string, content []byte) error {
		if err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err := out.Write(content)
		return err
	}
	if err := out.WriteHeader(&tar.Header{Name: "kernel", Typeflag: tar.TypeDir, Mode: 0o755}); err != nil {
		return err
	}
	var deps, aliases, builtIn strings.Builder
	names, needs := slices.Sorted(maps.Keys(k.modules)), map[string][]string{}
	for _, name := range names {
		m, err := k.module(name)
		if err != nil {
			return fmt.Errorf("module %s: %w", name, err)
		}
		if err := add(modulePath(name), m.content); err != nil {
			return err
		}
		needs[name] = m.needs
		for _, alias := range m.aliases {
			fmt.Fprintln(&aliases, "alias", alias, name)
		}
	}
	for _, name := range names {
		deps.WriteString(modulePath(name) + ":")
		for _, need := range slices.Backward(allNeeds(needs, name)) {
			deps.WriteString(" " + modulePath(need))
		}
		deps.WriteString("\n")
	}
	for _, name := range slices.Sorted(maps.Keys(k.builtIn)) {
		fmt.Fprintln(&builtIn, modulePath(name))
	}
	return errors.Join(
		add("modules.dep", []byte(deps.String())),
		add("modules.alias", []byte(aliases.String())),
		add("modules.builtin", []byte(builtIn.String())),
		out.Close(),
	)
}

func modulePath(name string) string { return "kernel/" + name + ".ko" }

// allNeeds returns the modules that must be loaded before name, in the order of loading.
func allNeeds(needs map[string][]string, name string) (order []string) {
	seen := map[string]bool{name: true}
	var visit func(string)
	visit = func(module string) {
		for _, need := range needs[module] {
			if !seen[need] {
				seen[need] = true
				visit(need)
				order = append(order, need)
			}
		}
	}
	visit(name)
	return order
}
