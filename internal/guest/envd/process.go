//go:build linux

package envd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"postern/internal/guest/agentproto"
	"postern/internal/server/e2b"
)

const (
	keepalive = 30 * time.Second
	maxTag    = 4 << 10
)

// A task is a process that has not ended.
type task struct {
	*Process
	*run
	request e2b.Start
}

// A run is what a caller attaches to. It outlives its task, and holds nothing large of the request.
type run struct {
	pid  int
	tag  string
	feed feed
	// ended is closed once end is set.
	ended chan struct{}
	end   e2b.Ended
}

func (r *run) matches(call e2b.Call) bool {
	return r.pid == call.Process.PID || call.Process.Tag != "" && r.tag == call.Process.Tag
}

func (t *task) publish(kind agentproto.Kind, data []byte) error {
	output := &e2b.Output{}
	data = bytes.Clone(data)
	switch {
	case t.request.PTY != nil:
		output.PTY = data
	case kind == agentproto.Stderr:
		output.Stderr = data
	default:
		output.Stdout = data
	}
	t.feed.send(output)
	return nil
}

func (s *Server) start(w http.ResponseWriter, r *http.Request, start e2b.Start) error {
	user, err := s.user(r)
	if err != nil {
		return err
	}
	if len(start.Tag) > maxTag {
		return &e2b.Error{Code: e2b.InvalidArgument, Message: "the tag is longer than 4 KiB"}
	}
	config := start.Process
	if strings.HasPrefix(config.Cwd+"/", "~/") {
		config.Cwd = user.Resolve("", config.Cwd)
	}
	request := agentproto.Request{Args: append([]string{config.Cmd}, config.Args...), Env: start.Env, Dir: config.Cwd, User: userName(r), Terminal: start.PTY != nil}
	for name, value := range config.Envs {
		request.Env = append(request.Env, name+"="+value)
	}
	if start.PTY != nil {
		request.Size = agentproto.Size{Rows: start.PTY.Size.Rows, Cols: start.PTY.Size.Cols}
	}
	t := &task{request: start, run: &run{tag: start.Tag, ended: make(chan struct{})}}
	first := t.feed.watch()
	t.Process, err = s.guest.Start(request, t.publish)
	if err != nil {
		return &e2b.Error{Code: e2b.InvalidArgument, Message: fmt.Sprintf("cannot start %q: %v", config.Cmd, err)}
	}
	t.pid = t.PID
	if start.PTY == nil && start.Stdin != nil && !*start.Stdin {
		t.Input.Close()
	}
	s.mu.Lock()
	s.tasks[t.PID] = t
	s.mu.Unlock()
	go s.await(t, r.Header.Get("Connect-Timeout-Ms"))
	return t.report(r.Context(), w, first)
}

// await ends the process at the deadline of the call that started it, as E2B does.
func (s *Server) await(t *task, timeout string) {
	var timer *time.Timer
	if ms, _ := strconv.ParseInt(timeout, 10, 40); ms > 0 {
		timer = time.AfterFunc(time.Duration(ms)*time.Millisecond, func() { t.Signal(syscall.SIGKILL) })
	}
	status := t.Wait()
	t.end = e2b.Ended{ExitCode: status.ExitStatus(), Exited: status.Exited(), Status: fmt.Sprint("exit status ", status.ExitStatus())}
	if status.Signaled() {
		t.end.Status = "signal: " + status.Signal().String()
	}
	if t.end.ExitCode != 0 {
		t.end.Error = t.end.Status
	}
	if timer != nil && !timer.Stop() && status.Signaled() {
		t.end.Status = e2b.DeadlineExceeded
	}
	s.mu.Lock()
	delete(s.tasks, t.PID)
	s.ended = s.ended.with(t.run)
	s.mu.Unlock()
	close(t.ended)
}

// report sends the start, the output and the end, for as long as the caller stays.
func (r *run) report(ctx context.Context, w http.ResponseWriter, own *watcher) error {
	defer r.feed.leave(own)
	ticker := time.NewTicker(keepalive)
	defer ticker.Stop()
	for event := (e2b.Event{Start: &e2b.Started{PID: r.pid}}); ; {
		if err := e2b.Send(w, e2b.Update{Event: event}); err != nil || event.End != nil {
			return err
		}
		if len(own.missed) > 0 {
			event = e2b.Event{Data: own.missed[0]}
			own.missed = own.missed[1:]
			continue
		}
		select {
		case output := <-own.output:
			event = e2b.Event{Data: output}
		case <-ticker.C:
			event = e2b.Event{Keepalive: &struct{}{}}
		case <-r.ended:
			event = e2b.Event{End: &r.end}
			if r.end.Status == e2b.DeadlineExceeded {
				return &e2b.Error{Code: e2b.DeadlineExceeded, Message: "the command passed its timeout, and was killed"}
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Server) find(call e2b.Call) (*task, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tasks {
		if t.matches(call) {
			return t, nil
		}
	}
	return nil, &e2b.Error{Code: e2b.NotFound, Message: fmt.Sprintf("there is no process %s", cmp.Or(call.Process.Tag, strconv.Itoa(call.Process.PID)))}
}

func (s *Server) connect(w http.ResponseWriter, r *http.Request, call e2b.Call) error {
	t, err := s.find(call)
	if err == nil {
		return t.report(r.Context(), w, t.feed.watch())
	}
	s.mu.Lock()
	ended := s.ended.find(call)
	s.mu.Unlock()
	if ended == nil {
		return err
	}
	return ended.report(r.Context(), w, ended.feed.watch())
}

type listed struct {
	Config e2b.Config `json:"config"`
	PID    int        `json:"pid"`
	Tag    string     `json:"tag,omitempty"`
}

func (s *Server) list(*http.Request, struct{}) (map[string][]listed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := []listed{}
	for _, pid := range slices.Sorted(maps.Keys(s.tasks)) {
		all = append(all, listed{s.tasks[pid].request.Process, pid, s.tasks[pid].request.Tag})
	}
	return map[string][]listed{"processes": all}, nil
}

func (s *Server) about(act func(*task, e2b.Call) error) http.HandlerFunc {
	return unary(func(_ *http.Request, call e2b.Call) (struct{}, error) {
		t, err := s.find(call)
		if err == nil {
			err = act(t, call)
		}
		return struct{}{}, err
	})
}

func (t *task) write(call e2b.Call) error {
	if _, err := t.Input.Write(append(call.Input.Stdin, call.Input.PTY...)); err != nil {
		return &e2b.Error{Code: e2b.InvalidArgument, Message: "the process's input is closed: start it with stdin on"}
	}
	return nil
}

func (t *task) closeInput(e2b.Call) error {
	if t.request.PTY != nil {
		return &e2b.Error{Code: e2b.InvalidArgument, Message: "a terminal cannot be closed: send Ctrl-D"}
	}
	t.Input.Close()
	return nil
}

func (t *task) signal(call e2b.Call) error {
	number, known := map[string]syscall.Signal{"SIGNAL_SIGTERM": syscall.SIGTERM, "SIGNAL_SIGKILL": syscall.SIGKILL}[call.Signal]
	if !known {
		return &e2b.Error{Code: e2b.Unimplemented, Message: "signals other than SIGTERM and SIGKILL are not supported"}
	}
	t.Signal(number)
	return nil
}

func (t *task) resize(call e2b.Call) error {
	if call.PTY == nil || t.request.PTY == nil {
		return &e2b.Error{Code: e2b.InvalidArgument, Message: "only the size of a terminal can be updated"}
	}
	t.Resize(agentproto.Size{Rows: call.PTY.Size.Rows, Cols: call.PTY.Size.Cols})
	return nil
}

func (s *Server) streamInput(w http.ResponseWriter, r *http.Request) {
	var t *task
	var err error
	for err == nil {
		var message struct{ Start, Data *e2b.Call }
		message, err = e2b.Receive[struct{ Start, Data *e2b.Call }](r.Body)
		if message.Start != nil {
			t, err = s.find(*message.Start)
		} else if message.Data != nil && t != nil {
			err = t.write(*message.Data)
		}
	}
	w.Header().Set("Content-Type", e2b.StreamType)
	if errors.Is(err, io.EOF) {
		err = e2b.Send(w, struct{}{})
	}
	e2b.End(w, err)
}
