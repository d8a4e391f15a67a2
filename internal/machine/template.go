//go:build linux

package machine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"postern/internal/stored"
)

const (
	keptTemplates = 8
	// A template that has been in the making this long has lost its maker.
	abandoned = time.Hour
)

// start restores the template of this kind of machine: a snapshot of a guest
// that has booted and has no CA yet. If there is none, it boots and makes one.
func (v virtual) start(ctx context.Context, c candidate, timeout time.Duration) (*Machine, error) {
	if v.config.Cold {
		return v.boot(ctx, c, "", timeout)
	}
	template := filepath.Join(v.config.Folder, "templates", v.templateName(c))
	if _, err := os.Stat(template); err == nil {
		_ = os.Chtimes(template, time.Time{}, time.Now()) // At worst it is evicted sooner.
		if err := stored.CheckSealed(template); err != nil {
			v.config.Notice("booting afresh, since the stored boot cannot be used: " + err.Error())
		} else if m, err := v.boot(ctx, c, template, timeout); err == nil || ctx.Err() != nil {
			return m, err
		}
		_ = stored.Remove(template) // Then the next start finds the same.
	}
	m, err := v.boot(ctx, c, "", timeout)
	if err != nil {
		return nil, err
	}
	defer m.Starting()()
	if err := m.storeTemplate(template); err != nil {
		v.config.Notice("the next start will be as slow as this one: " + err.Error())
	}
	if err := m.Wake(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// templateName changes with anything that a stored guest depends on. Its clock
// is tuned to the processor, which may be another after the host restarts.
func (v virtual) templateName(c candidate) string {
	name := sha256.New()
	fmt.Fprintln(name, c, v.image.ID, v.modules != "", v.config.CPUs, v.config.MemoryBytes, v.config.DiskBytes, hostBoot())
	for _, file := range []string{v.program, c.program, "/proc/self/exe", v.config.Changes} {
		if info, err := os.Stat(file); err == nil {
			fmt.Fprintln(name, info.Size(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ino)
		}
	}
	return fmt.Sprintf("%.10x", name.Sum(nil))
}

func (m *Machine) storeTemplate(template string) error {
	folder := filepath.Dir(template)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	evictTemplates(folder)
	partial, err := os.MkdirTemp(folder, ".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	release, err := m.claimForCopy(partial, m.memoryCost())
	if err != nil {
		return err
	}
	defer release()
	m.WarmUp()
	if err := m.save(partial, func() {}); err != nil {
		return err
	}
	// It needs no sync, since no later boot of the host uses it.
	if err := stored.Seal(partial); err != nil {
		return err
	}
	// Another process may have made the same one meanwhile.
	if err := os.Rename(partial, template); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func evictTemplates(folder string) {
	var whole []fs.FileInfo
	entries, _ := os.ReadDir(folder) // What cannot be listed cannot be evicted.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name()[0] != '.' {
			whole = append(whole, info)
		} else if err == nil && time.Since(info.ModTime()) > abandoned {
			os.RemoveAll(filepath.Join(folder, entry.Name()))
		}
	}
	slices.SortFunc(whole, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range whole[min(len(whole), keptTemplates-1):] {
		_ = stored.Remove(filepath.Join(folder, old.Name())) // The next eviction tries again.
	}
}
