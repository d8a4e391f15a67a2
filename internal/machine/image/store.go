package image

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// store is the cache folder. Each build has a folder of its own under builds/,
// and gets its name by one atomic change of a link under images/. So a reader
// needs no lock, and never sees half an image.
type store string

func (s store) names() string           { return filepath.Join(string(s), "images") }
func (s store) builds() string          { return filepath.Join(string(s), "builds") }
func (s store) programs() string        { return filepath.Join(string(s), "bin") }
func (s store) link(name string) string { return filepath.Join(s.names(), url.PathEscape(name)) }

// lock admits one writer at a time, and calls waiting once if it must wait.
func (s store) lock(ctx context.Context, waiting func()) (unlock func(), err error) {
	for _, dir := range []string{s.names(), s.builds(), s.programs()} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, fmt.Errorf("cannot write the cache (%w): set XDG_CACHE_HOME to a folder of your own", err)
		}
	}
	file, err := os.OpenFile(filepath.Join(string(s), "setup.lock"), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { file.Close() }, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			file.Close()
			return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
		}
		if first {
			waiting()
		}
		select {
		case <-ctx.Done():
			file.Close()
			return nil, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// sweep removes the builds that have no name: killed ones, and those that an
// earlier setup replaced. A build outlives its name until then, because a
// sandbox may be about to boot it. The caller holds the lock.
func (s store) sweep() error {
	links, err := os.ReadDir(s.names())
	if err != nil {
		return err
	}
	named := map[string]bool{}
	for _, link := range links {
		if target, err := os.Readlink(filepath.Join(s.names(), link.Name())); err == nil {
			named[filepath.Base(target)] = true
		}
	}
	builds, err := os.ReadDir(s.builds())
	for _, build := range builds {
		if !named[build.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.builds(), build.Name())))
		}
	}
	return err
}

func (s store) newBuild() (string, error) {
	dir := filepath.Join(s.builds(), strings.ToLower(rand.Text()[:12]))
	return dir, os.MkdirAll(filepath.Join(dir, modulesDir), 0o755)
}

func (s store) publish(name, build string) error {
	fresh := build + ".link"
	if err := os.Symlink(filepath.Join("..", "builds", filepath.Base(build)), fresh); err != nil {
		return err
	}
	return os.Rename(fresh, s.link(name))
}
