package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"syscall"

	"github.com/hashicorp/yamux"

	"postern/internal/guest/agentproto"
)

// A command takes over its connection, and yamux runs two streams on it. One carries frames like
// the agent's. The other carries the input, so that input which nobody reads holds up no signal.

const execProtocol = "postern-exec-1"

// A Command is a program to run in a guest. Of Request it uses what [agentproto.Run] does.
type Command struct {
	agentproto.Request
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Signals        <-chan os.Signal
	Resizes        <-chan agentproto.Size
}

// Exec runs a command in a running task, and returns its status. The command is killed if ctx ends first.
func Exec(ctx context.Context, sandbox string, command Command) (int, error) {
	response, err := send(ctx, sandbox, http.MethodPost, "/task/exec", Operator())
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	conn, isSwitched := response.Body.(io.ReadWriteCloser)
	if !isSwitched {
		return 0, errNoTask
	}
	session, err := yamux.Client(conn, agentproto.Multiplexing())
	if err != nil {
		return 0, err
	}
	defer session.Close()
	defer context.AfterFunc(ctx, func() { session.Close() })()
	frames, framesErr := session.Open()
	input, inputErr := session.Open()
	if err := errors.Join(framesErr, inputErr); err != nil {
		return 0, err
	}
	stream := agentproto.NewStream(frames)
	if err := stream.SendRequest(command.Request); err != nil {
		return 0, err
	}
	go func() {
		defer input.Close()
		_, _ = io.Copy(input, command.Stdin) // The command may end first.
	}()
	go sendEvents(stream, command, session.CloseChan())
	return receiveOutput(stream, command)
}

func sendEvents(stream *agentproto.Stream, command Command, closed <-chan struct{}) {
	for err := error(nil); err == nil; {
		select {
		case signal := <-command.Signals:
			err = stream.Send(agentproto.Signal, []byte{byte(signal.(syscall.Signal))})
		case size := <-command.Resizes:
			err = stream.Send(agentproto.Resize, size.Bytes())
		case <-closed:
			return
		}
	}
}

func receiveOutput(stream *agentproto.Stream, command Command) (int, error) {
	for {
		kind, data, err := stream.Receive()
		switch {
		case err != nil:
			return 0, errors.New("the sandbox ended before the command did")
		case kind == agentproto.Data:
			_, err = command.Stdout.Write(data)
		case kind == agentproto.Stderr:
			_, err = command.Stderr.Write(data)
		case kind == agentproto.Done && len(data) == 1:
			return int(data[0]), nil
		default:
			err = errors.New(string(data))
		}
		if err != nil {
			return 0, err
		}
	}
}

func serveExec(w http.ResponseWriter, r *http.Request, task Task) {
	var who string
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessage))
	if err := errors.Join(err, json.Unmarshal(body, &who)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", execProtocol)
	w.WriteHeader(http.StatusSwitchingProtocols)
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	session, err := yamux.Server(struct {
		io.Reader
		io.WriteCloser
	}{buffered, conn}, agentproto.Multiplexing())
	if err != nil {
		return
	}
	defer session.Close()
	frames, framesErr := session.Accept()
	input, inputErr := session.Accept()
	if framesErr == nil && inputErr == nil {
		runCommand(task, who, agentproto.NewStream(frames), input)
	}
}

// runCommand returns once the client has gone.
func runCommand(task Task, who string, stream *agentproto.Stream, input io.Reader) {
	request, err := stream.ReceiveRequest()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	signals, resizes := make(chan os.Signal, 8), make(chan agentproto.Size, 64)
	go func() {
		defer cancel()
		receiveEvents(stream, signals, resizes)
	}()
	status, err := task.Exec(ctx, who, Command{request, input, stream, errorOutput{stream}, signals, resizes})
	kind, result := agentproto.Done, []byte{byte(status)}
	if err != nil {
		kind, result = agentproto.Failed, []byte(err.Error())
	}
	_ = stream.Send(kind, result[:min(len(result), agentproto.MaxData)]) // The client may be gone.
	<-ctx.Done()
}

// receiveEvents drops what a stuck guest leaves no room for, so that it still sees the client go.
func receiveEvents(stream *agentproto.Stream, signals chan<- os.Signal, resizes chan<- agentproto.Size) {
	for {
		kind, data, err := stream.Receive()
		switch {
		case err != nil:
			return
		case kind == agentproto.Signal && len(data) == 1 && len(signals) < cap(signals):
			signals <- syscall.Signal(data[0])
		case kind == agentproto.Resize && len(data) == 4 && len(resizes) < cap(resizes):
			resizes <- agentproto.ParseSize([4]byte(data))
		}
	}
}

// errorOutput is written one frame of the guest's at a time, so each write fits in a frame.
type errorOutput struct{ stream *agentproto.Stream }

func (e errorOutput) Write(p []byte) (int, error) { return len(p), e.stream.Send(agentproto.Stderr, p) }
