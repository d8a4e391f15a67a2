package workspace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// History is a folder that keeps some paths of a guest's home from one run to the next.
// Several runs may share it.
type History struct {
	options Options
	limit   int64
	out     *Out // nil until scan
}

// OpenHistory makes opts.Dir if need be, and checks what it holds at paths.
// limit is as for PrepareOut.
func OpenHistory(opts Options, paths []string, limit int64) (*History, error) {
	if err := os.MkdirAll(opts.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot use %q for --history (%w): name another folder", opts.Dir, cause(err))
	}
	opts.Dir = resolve(opts.Dir)
	opts.role = role{name: "the history", flag: "--history", only: paths, private: true}
	h := &History{options: opts, limit: limit}
	unlock, err := h.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	return h, h.scan()
}

// Overlaps reports whether dir is the history's folder, or lies in a path that it keeps.
func (h *History) Overlaps(dir string) bool {
	name, err := filepath.Rel(h.options.Dir, resolve(dir))
	return err == nil && (name == "." || h.options.role.covers(name, true))
}

func (h *History) scan() error {
	base, err := Scan(h.options)
	if err != nil {
		return err
	}
	h.out, err = PrepareOut(h.options.Dir, base, h.limit)
	return err
}

// Open returns a tar of the history as it is now, since another run may have ended meanwhile.
func (h *History) Open() io.ReadCloser { return piped(h.pack) }

func (h *History) pack(w io.Writer) error {
	unlock, err := h.lock()
	if err != nil {
		return err
	}
	defer unlock()
	if err := h.scan(); err != nil {
		return err
	}
	return h.out.base.Pack(w)
}

// Apply is [Out.Apply] for what Open sent. It leaves the paths in protected alone.
func (h *History) Apply(tar io.Reader, protected []string) (Report, error) {
	h.out.Protect(protected...)
	h.out.lock = h.lock
	return h.out.Apply(tar)
}

func (h *History) lock() (unlock func(), err error) {
	dir, err := os.Open(h.options.Dir)
	if err != nil {
		return nil, err
	}
	err = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot lock %q for --history: %w", h.options.Dir, err), dir.Close())
	}
	return func() { dir.Close() }, nil
}
