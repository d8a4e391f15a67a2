//go:build linux

package agent

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"postern/internal/guest/agentproto"
)

const (
	usualPath     = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	cannotExecute = 126
	notFound      = 127
	signalled     = 128
)

// process is a command that has started.
type process struct {
	pid    int
	exited <-chan syscall.WaitStatus
	*stdio
}

// notStarted is a failure that a shell reports by a status.
type notStarted struct {
	status byte
	reason string
}

func (e notStarted) Error() string { return e.reason }

func (a *Agent) run(stream *agentproto.Stream, request agentproto.Request) {
	p, err := a.start(request)
	if err != nil {
		reportNotStarted(stream, request, err)
		for err = nil; err == nil; {
			_, _, err = stream.Receive()
		}
		return
	}
	drain := p.forwardOutput(stream.Send)
	go func() {
		status := <-p.exited
		drain()
		code := status.ExitStatus()
		if status.Signaled() {
			code = signalled + int(status.Signal())
		}
		finish(stream, []byte{byte(code)}, nil)
	}()
	a.handleFrames(stream, p)
	a.children.signal(p.pid, syscall.SIGKILL)
}

func reportNotStarted(stream *agentproto.Stream, request agentproto.Request, err error) {
	failure, ok := errors.AsType[notStarted](err)
	if !ok {
		finish(stream, nil, err)
		return
	}
	kind, end := agentproto.Stderr, "\n"
	if request.Terminal {
		kind, end = agentproto.Data, "\r\n"
	}
	finish(stream, []byte{failure.status}, stream.Send(kind, fmt.Appendf(nil, "postern: %.256q: %s%s", request.Args[0], failure.reason, end)))
}

// handleFrames handles the host's frames until it closes the stream.
func (a *Agent) handleFrames(stream *agentproto.Stream, p *process) {
	// An empty entry is the end of the input.
	input := make(chan []byte, agentproto.InputWindow+1)
	defer close(input)
	defer p.abandonInput()
	go p.forwardInput(stream, input)
	for {
		kind, data, err := stream.Receive()
		switch {
		case err != nil:
			return
		case kind == agentproto.Data, kind == agentproto.End:
			input <- bytes.Clone(data)
		case kind == agentproto.Signal && len(data) == 1:
			a.children.signal(p.pid, syscall.Signal(data[0]))
		case kind == agentproto.Resize && len(data) == 4:
			p.resize(agentproto.ParseSize([4]byte(data)))
		case kind == agentproto.CloseOutput && len(data) == 1:
			p.outputs[agentproto.Kind(data[0])].Close()
		}
	}
}

func (a *Agent) start(request agentproto.Request) (*process, error) {
	user, err := a.findAccount(request.User)
	if err != nil {
		return nil, err
	}
	dir := cmp.Or(a.system.Dir, user.home)
	if filepath.IsAbs(request.Dir) {
		dir = request.Dir
	} else if request.Dir != "" {
		dir = filepath.Join(dir, request.Dir)
	}
	if _, err := os.Stat(dir + "/."); err != nil {
		return nil, fmt.Errorf("cannot start in the folder %s: %w", dir, errors.Unwrap(err))
	}
	env, search := a.environment(user, request)
	path, err := findProgram(request.Args[0], search, dir)
	if err != nil {
		return nil, err
	}
	files, err := openStdio(request, user)
	if err != nil {
		return nil, err
	}
	defer files.closeTheirs()
	attr := &syscall.ProcAttr{Dir: dir, Env: env, Files: files.descriptors(), Sys: attributes(user, a.system.Tasks, request.Terminal)}
	p := &process{stdio: files}
	p.pid, p.exited, err = a.children.start(path, request.Args, attr)
	if err != nil {
		files.closeOurs()
		return nil, explainExec(err, path, dir)
	}
	return p, nil
}

func explainExec(err error, path, dir string) error {
	switch {
	case errors.Is(err, syscall.ENOENT):
		return notStarted{notFound, "its interpreter was not found"}
	case errors.Is(err, syscall.ENOEXEC):
		return notStarted{cannotExecute, "it is not a program for this machine; a script needs a #! line"}
	case errors.Is(err, syscall.EACCES):
		return notStarted{cannotExecute, fmt.Sprintf("permission denied to run %.256q in %.256q", path, dir)}
	}
	return notStarted{cannotExecute, err.Error()}
}

// environment returns a command's variables, and its PATH.
func (a *Agent) environment(user account, request agentproto.Request) ([]string, string) {
	defaults := []string{"PATH=" + cmp.Or(a.system.Path, usualPath), "HOME=" + user.home, "USER=" + user.name, "LOGNAME=" + user.name, "LANG=C.UTF-8"}
	if request.Terminal {
		defaults = append(defaults, "TERM=xterm-256color")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var env []string
	position := map[string]int{}
	for _, entry := range slices.Concat(defaults, a.env, request.Env) {
		name, _, _ := strings.Cut(entry, "=")
		if at, known := position[name]; known {
			env[at] = entry
		} else {
			position[name], env = len(env), append(env, entry)
		}
	}
	return env, strings.TrimPrefix(env[position["PATH"]], "PATH=")
}

// findProgram searches the command's PATH, where exec.LookPath would search the agent's.
func findProgram(name, search, dir string) (string, error) {
	folders := filepath.SplitList(search)
	if strings.Contains(name, "/") {
		folders = []string{""}
	}
	failure := notStarted{notFound, "command not found"}
	for _, folder := range folders {
		path := name
		if folder != "" {
			path = folder + "/" + name
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
		if err == nil && (!info.IsDir() || strings.Contains(name, "/")) {
			failure = notStarted{cannotExecute, "it is not executable"}
		}
	}
	return "", failure
}
