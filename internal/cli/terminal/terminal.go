// Package terminal lends the user's own terminal, if there is one, to a guest.
package terminal

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"postern/internal/guest/agentproto"
)

// Size is zero if there is no terminal, and the guest then picks a usual size.
func Size() agentproto.Size {
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil {
			return agentproto.Size{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return agentproto.Size{}
}

// Resizes reports each new size, for as long as the process runs.
func Resizes() <-chan agentproto.Size {
	changes, resizes := make(chan os.Signal, 1), make(chan agentproto.Size, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		for range changes {
			resizes <- Size()
		}
	}()
	return resizes
}

// MakeRaw passes every key on until restore is called. Input from a pipe needs no mode, and gets none.
func MakeRaw() (restore func(), isRaw bool) {
	saved, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return func() {}, false
	}
	return func() { _ = term.Restore(int(os.Stdin.Fd()), saved) }, true // The terminal may be gone.
}
