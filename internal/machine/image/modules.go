package image

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// guestModules are loaded on every boot, so each one costs start-up time.
var guestModules = []string{"virtio_mmio", "virtio_blk", "virtio_net", "virtio_rng", "ext4", "overlay"}

// moduleName is the kernel's name for a module's file.
func moduleName(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// writeModules writes the guest's modules, each after those that it needs.
func (k *kernel) writeModules(dir string) ([]string, error) {
	var order []string
	seen := map[string]bool{}
	var add func(names []string) error
	add = func(names []string) error {
		for _, name := range names {
			if seen[name] || k.builtIn[name] {
				continue
			}
			seen[name] = true
			m, err := k.module(name)
			if err != nil {
				return fmt.Errorf("kernel %s, module %s: %w", k.release, name, err)
			}
			if err := add(m.needs); err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(dir, name+".ko"), m.content, 0o644); err != nil {
				return err
			}
			order = append(order, name+".ko")
		}
		return nil
	}
	if err := add(guestModules); err != nil {
		return nil, err
	}
	return order, os.WriteFile(filepath.Join(dir, orderFile), []byte(strings.Join(append(order, ""), "\n")), 0o644)
}

type module struct {
	content        []byte
	needs, aliases []string
}

func (k *kernel) module(name string) (module, error) {
	packed, found := k.modules[name]
	if !found {
		return module{}, errors.New("neither built in nor in the package")
	}
	content, err := unpackELF(packed)
	if err != nil {
		return module{}, err
	}
	object, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return module{}, err
	}
	section := object.Section(".modinfo")
	if section == nil {
		return module{}, errors.New("no .modinfo section")
	}
	info, err := section.Data()
	m := module{content: content}
	for field := range strings.SplitSeq(string(info), "\x00") {
		switch key, value, _ := strings.Cut(field, "="); {
		case key == "alias":
			m.aliases = append(m.aliases, value)
		case key == "depends" && value != "":
			for need := range strings.SplitSeq(value, ",") {
				m.needs = append(m.needs, moduleName(need))
			}
		}
	}
	return m, err
}
