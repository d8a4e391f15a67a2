//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"

	"postern/internal/guest/agentproto"
)

// Size is a terminal's size in characters.
type Size = agentproto.Size

// Terminal asks for a pseudo-terminal. All output then goes to Stdout.
type Terminal struct {
	Rows, Cols uint16
	Resize     <-chan Size
}

// Command is a program to run in the guest.
type Command struct {
	Args []string
	// Env holds NAME=VALUE entries. They add to and override PATH, HOME, USER,
	// LANG and the variables that name the trusted certificates.
	Env []string
	// Dir defaults to the user's home folder, and for None to the host's working folder.
	Dir string
	// User is a name or a number, optionally with ":GROUP". The default is root.
	User string

	// A nil Stdin is empty, and a nil Stdout or Stderr discards.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Terminal       *Terminal
	// Signals go to the command's process group.
	Signals <-chan os.Signal
}

// Run runs a command and returns its status as a shell would: 126 or 127 if it
// could not start, 128+n after signal n. It returns when the command has exited
// and its output is written, also if a child still holds the output open. If
// ctx ends first, Run returns at once and the process group is killed.
func (m *Machine) Run(ctx context.Context, command Command) (int, error) {
	if len(command.Args) == 0 {
		return 0, errors.New("there is no command to run")
	}
	request := agentproto.Request{Op: agentproto.Run, Args: command.Args, Env: command.Env, Dir: command.Dir, User: command.User}
	if terminal := command.Terminal; terminal != nil {
		request.Terminal, request.Size = true, Size{Rows: terminal.Rows, Cols: terminal.Cols}
	}
	// Cancelling stops the goroutines that feed a command that has ended.
	ctx, fail := context.WithCancelCause(ctx)
	var feeders sync.WaitGroup
	defer feeders.Wait()
	defer fail(nil)

	r := &running{Command: command, window: make(chan struct{}, agentproto.InputWindow), opened: make(chan struct{})}
	feeders.Go(func() { r.forwardEvents(ctx) })
	err := m.exchange(ctx, request, func(stream *agentproto.Stream) error {
		r.stream = stream
		close(r.opened)
		go func() {
			if err := r.forwardInput(ctx); err != nil {
				fail(fmt.Errorf("read the command's input: %w", err))
			}
		}()
		return r.receive(ctx)
	})
	if err != nil {
		return 0, err
	}
	return r.status, nil
}

type running struct {
	Command
	opened chan struct{} // closed once stream is set
	stream *agentproto.Stream
	window chan struct{} // holds a token for each frame of input that is not yet Taken
	status int
}

func (r *running) forwardInput(ctx context.Context) error {
	source := r.Stdin
	if source == nil {
		source = strings.NewReader("")
	}
	return sendAll(r.stream, source, func() bool {
		select {
		case r.window <- struct{}{}:
			return ctx.Err() == nil
		case <-ctx.Done():
			return false
		}
	})
}

// forwardEvents returns as soon as ctx ends, so that it takes no signal that
// was meant for the caller's next command.
func (r *running) forwardEvents(ctx context.Context) {
	var resizes <-chan Size
	if r.Terminal != nil {
		resizes = r.Terminal.Resize
	}
	signals := r.Signals
	select {
	case <-r.opened:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case signal, open := <-signals:
			if number, ok := signal.(syscall.Signal); ok {
				r.sendEvent(ctx, agentproto.Signal, []byte{byte(number)})
			} else if !open {
				signals = nil
			}
		case size, open := <-resizes:
			if open {
				r.sendEvent(ctx, agentproto.Resize, size.Bytes())
			} else {
				resizes = nil
			}
		}
	}
}

// sendEvent stops waiting for a guest that does not read when ctx ends.
func (r *running) sendEvent(ctx context.Context, kind agentproto.Kind, data []byte) {
	sent := make(chan error, 1)
	go func() { sent <- r.stream.Send(kind, data) }()
	select {
	case <-sent: //nolint:errcheck // receive reports a broken stream.
	case <-ctx.Done():
	}
}

func (r *running) receive(ctx context.Context) error {
	outputs := map[agentproto.Kind]io.Writer{agentproto.Data: r.Stdout, agentproto.Stderr: r.Stderr}
	for ctx.Err() == nil {
		kind, data, err := r.stream.Receive()
		output, isOutput := outputs[kind]
		switch {
		case err != nil:
			return streamError(err)
		case kind == agentproto.Done && len(data) == 1:
			r.status = int(data[0])
			return nil
		case kind == agentproto.Taken:
			select {
			case <-r.window:
			default:
			}
		case !isOutput:
			return refusal(kind, data)
		case output != nil && ctx.Err() == nil:
			_, err := output.Write(data)
			if errors.Is(err, syscall.EPIPE) || errors.Is(err, io.ErrClosedPipe) {
				// As in a shell's pipeline, the command gets SIGPIPE.
				outputs[kind] = nil
				r.sendEvent(ctx, agentproto.CloseOutput, []byte{byte(kind)})
			} else if err != nil {
				return fmt.Errorf("write the command's output: %w", err)
			}
		}
	}
	return ctx.Err()
}
