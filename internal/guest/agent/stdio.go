//go:build linux

package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
)

const (
	// lingering is how long output is awaited from a command's children after its exit.
	lingering = 200 * time.Millisecond
	// maxBuffered is the most that a pipe or terminal holds.
	maxBuffered = 1 << 20
	endOfFile   = "\x04"
)

// stdio is the pipes or the terminal of one command.
type stdio struct {
	terminal bool
	input    *os.File
	outputs  map[agentproto.Kind]*os.File
	theirs   [3]*os.File
}

func openStdio(request agentproto.Request, user account) (*stdio, error) {
	s := &stdio{terminal: request.Terminal, outputs: map[agentproto.Kind]*os.File{}}
	var err error
	if s.terminal {
		err = s.openTerminal()
		s.resize(request.Size)
	} else {
		err = s.openPipes()
	}
	// A user may reopen /dev/stdout only if it is theirs.
	_, uid, gid := user.owner("")
	for _, file := range s.theirs {
		if err == nil {
			err = file.Chown(uid, gid)
		}
	}
	if err != nil {
		s.closeOurs()
		s.closeTheirs()
		return nil, fmt.Errorf("open the command's input and output: %w", err)
	}
	return s, nil
}

func (s *stdio) openPipes() error {
	var inErr, outErr, errErr error
	s.theirs[0], s.input, inErr = os.Pipe()
	s.outputs[agentproto.Data], s.theirs[1], outErr = os.Pipe()
	s.outputs[agentproto.Stderr], s.theirs[2], errErr = os.Pipe()
	return errors.Join(inErr, outErr, errErr)
}

func (s *stdio) openTerminal() error {
	blocking, tty, err := pty.Open()
	if err != nil {
		return err
	}
	defer blocking.Close()
	s.theirs = [3]*os.File{tty, tty, tty}
	// Deadlines work only on a file that was opened without blocking.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(fd, true)
	s.input = os.NewFile(uintptr(fd), "terminal")
	s.outputs[agentproto.Data] = s.input
	return err
}

func (s *stdio) descriptors() []uintptr {
	return []uintptr{s.theirs[0].Fd(), s.theirs[1].Fd(), s.theirs[2].Fd()}
}

func (s *stdio) closeTheirs() {
	for _, file := range s.theirs {
		file.Close()
	}
}

func (s *stdio) closeOurs() {
	s.input.Close()
	for _, file := range s.outputs {
		file.Close()
	}
}

func (s *stdio) resize(size agentproto.Size) {
	if size.Rows == 0 || size.Cols == 0 {
		size = agentproto.Size{Rows: 24, Cols: 80}
	}
	withDescriptor(s.input, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols}) // a pipe has no size
	})
}

// withDescriptor calls use unless file is closed. File.Fd would make the file block.
func withDescriptor(file *os.File, use func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// forwardInput stops asking for more once the command has closed its input.
func (s *stdio) forwardInput(stream *agentproto.Stream, input <-chan []byte) {
	midLine := false
	for data := range input {
		if len(data) == 0 {
			s.endInput(midLine)
		} else if _, err := s.input.Write(data); err == nil {
			midLine = data[len(data)-1] != '\n'
			_ = stream.Send(agentproto.Taken, nil) // the reader sees a broken stream too
		}
	}
}

func (s *stdio) endInput(midLine bool) {
	if !s.terminal {
		s.input.Close()
		return
	}
	keys := endOfFile
	if midLine {
		keys += endOfFile // the first only ends the line
	}
	_, _ = s.input.WriteString(keys) // the command may have exited
}

// abandonInput releases a write that nobody will read.
func (s *stdio) abandonInput() {
	if s.terminal {
		_ = s.input.SetWriteDeadline(time.Now()) // it may be closed
	} else {
		s.input.Close()
	}
}

// forwardOutput returns a function to call after the command's exit, which
// returns when all that the command wrote has been sent.
func (s *stdio) forwardOutput(send func(agentproto.Kind, []byte) error) (drain func()) {
	var pumps sync.WaitGroup
	for kind, file := range s.outputs {
		pumps.Add(1)
		go func() {
			defer file.Close()
			pump(send, kind, file)
			pumps.Done()
			// A server left in the background must not die of SIGPIPE.
			_ = file.SetReadDeadline(time.Time{})
			_, _ = io.Copy(io.Discard, file)
		}()
	}
	return func() {
		for _, file := range s.outputs {
			_ = file.SetReadDeadline(time.Now().Add(lingering)) // it may be closed
		}
		pumps.Wait()
	}
}

func pump(send func(agentproto.Kind, []byte) error, kind agentproto.Kind, file *os.File) {
	buffer := make([]byte, agentproto.MaxData)
	for {
		n, err := file.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil || send(kind, buffer[:n]) != nil {
			return
		}
	}
	// With a slow host, the deadline passes while the command's own output still waits.
	for sent := 0; sent < maxBuffered; {
		n := 0
		withDescriptor(file, func(fd int) { n, _ = unix.Read(fd, buffer) })
		if n <= 0 || send(kind, buffer[:n]) != nil {
			return
		}
		sent += n
	}
}
