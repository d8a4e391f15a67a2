//go:build linux

package run

import (
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"postern/audit"
	"postern/internal/notice"
	"postern/internal/sandbox"
)

const (
	// termGrace is how long a command has to end after SIGTERM.
	termGrace = 10 * time.Second
	// A second Ctrl-C within repeatWindow stops a command that ignored the first.
	repeatWindow = 3 * time.Second
	// A signal that comes again within duplicateWindow is one signal, sent to a process and to its group.
	duplicateWindow = 50 * time.Millisecond
)

// relaySignals passes signals to the command once it runs. A guest cannot
// keep itself alive by ignoring them.
func relaySignals(guest *sandbox.Guest, reload func(), signals <-chan os.Signal, command chan<- os.Signal, running *atomic.Bool, notifier *notice.Printer) {
	hadTerminal := hasTerminal()
	var interrupted time.Time
	for received := range signals {
		number := received.(syscall.Signal)
		stop := func() {
			guest.Stop(sandbox.Ending{Outcome: audit.Failed, Exit: 128 + int(number), Reason: "stopped by " + unix.SignalName(number)})
		}
		ends := number == syscall.SIGINT || number == syscall.SIGTERM || number == syscall.SIGQUIT
		switch {
		case number == syscall.SIGPIPE, ends && time.Since(interrupted) < duplicateWindow:
			continue
		case number == syscall.SIGHUP && (!hadTerminal || hasTerminal()):
			reload()
			continue
		case number == syscall.SIGHUP, ends && (!running.Load() || time.Since(interrupted) < repeatWindow):
			stop()
		case number == syscall.SIGTERM:
			time.AfterFunc(termGrace, stop)
		case number == syscall.SIGINT:
			time.AfterFunc(time.Second, func() { notifier.Always("the command is still running: press Ctrl-C twice to stop the sandbox") })
		}
		if ends {
			interrupted = time.Now()
		}
		select {
		case command <- number:
		default:
		}
	}
}

// hasTerminal tells the SIGHUP of a closed window from the one that asks for a reload.
func hasTerminal() bool {
	tty, err := os.Open("/dev/tty")
	if err == nil {
		tty.Close()
	}
	return err == nil
}

// untilStopped serves the signals of a command that has no task of its own.
func untilStopped(signals <-chan os.Signal, reload, stop func()) {
	hadTerminal := hasTerminal()
	for received := range signals {
		switch {
		case received == syscall.SIGHUP && (!hadTerminal || hasTerminal()):
			reload()
		case received != syscall.SIGPIPE && received != syscall.SIGUSR1 && received != syscall.SIGUSR2:
			stop()
		}
	}
}
