//go:build linux

package run

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"postern/internal/machine"
	"postern/internal/notice"
)

// terminal lends the user's own terminal, if there is one, to the guest.
type terminal struct {
	notifier *notice.Printer
	saved    *term.State
}

func (t *terminal) describe() *machine.Terminal {
	changes, resizes := make(chan os.Signal, 1), make(chan machine.Size, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		for range changes {
			resizes <- terminalSize()
		}
	}()
	size := terminalSize()
	return &machine.Terminal{Rows: size.Rows, Cols: size.Cols, Resize: resizes}
}

// terminalSize is zero if there is no terminal, and the guest then picks a usual size.
func terminalSize() machine.Size {
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil {
			return machine.Size{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return machine.Size{}
}

func (t *terminal) makeRaw() {
	t.saved, _ = term.MakeRaw(int(os.Stdin.Fd())) // Input from a pipe needs no mode.
	t.notifier.Raw.Store(t.saved != nil)
}

func (t *terminal) restore() {
	if t.saved != nil {
		_ = term.Restore(int(os.Stdin.Fd()), t.saved) // The terminal may be gone.
		t.notifier.Raw.Store(false)
	}
}
