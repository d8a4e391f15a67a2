//go:build linux

// Package keeper is the process that holds a sandbox's namespaces, and
// Postern's handle on it.
//
// The keeper is the first process of new PID, network and mount namespaces. It
// exits when its socket to Postern closes, and the kernel then destroys all
// that is in them. No cleanup depends on Postern living to do it.
package keeper

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agentproto"
	"postern/tap"
)

// Subcommand is the argument that makes postern-guest call Main.
const Subcommand = "keep"

// Plan says what to build. Exactly one of VM and Host is set.
type Plan struct {
	VM   *VM
	Host *Host
}

// request is a message to the keeper. The first holds the plan, the second
// launches the guest, and each later one holds a signal.
type request struct {
	Plan       Plan
	Privileged bool
	Signal     syscall.Signal
}

// The keeper answers each request with one of these bytes. The text of an error follows replyError.
const (
	replyOK    = '+'
	replyError = '-'

	maxReply = 4 << 10
	maxFiles = 4
)

// Refusal is the keeper's own account of why it failed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Keeper is Postern's handle on a keeper.
type Keeper struct {
	process *os.Process
	done    chan struct{}
	socket  *net.UnixConn
	folder  *os.File

	mu       sync.Mutex // pairs each request with its answer
	requests *gob.Encoder
}

// Start runs program as a keeper, in cgroup unless that is nil. What it and its children print goes to console.
func Start(program, id string, cgroup *os.File, console io.Writer) (*Keeper, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "keeper")
	defer theirs.Close()
	socket, err := unixConn(pair[0])
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, Subcommand, agentproto.Version, id)
	cmd.Env = []string{"GOMAXPROCS=1"} // Postern's own environment holds secrets.
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = "/", console, console, []*os.File{theirs}
	// In a session of its own, it is out of reach of the terminal's Ctrl-C.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}
	if cgroup != nil {
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(cgroup.Fd())
	}
	if !Privileged() {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		socket.Close()
		return nil, fmt.Errorf("make the sandbox's namespaces: %w; %s", err, namespaceHint)
	}
	k := &Keeper{process: cmd.Process, done: make(chan struct{}), socket: socket, requests: gob.NewEncoder(socket)}
	go func() {
		defer close(k.done)
		_ = cmd.Wait() // the console has the reason
	}()
	return k, nil
}

const namespaceHint = "run as root, or allow user namespaces (sysctl user.max_user_namespaces, kernel.apparmor_restrict_unprivileged_userns); a container needs --privileged"

func unixConn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "keeper")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("the keeper's socket is not a Unix socket")
	}
	return socket, nil
}

// Build sets up the namespaces and returns the network's sockets.
func (k *Keeper) Build(plan Plan) (tap.Sockets, error) {
	files, err := k.send(request{Plan: plan, Privileged: Privileged()})
	if err != nil {
		return tap.Sockets{}, err
	}
	if len(files) != maxFiles {
		closeAll(files)
		return tap.Sockets{}, errors.New("the sandbox's sockets did not arrive: raise the limit on open files (ulimit -n)")
	}
	k.folder = files[3]
	return tap.Sockets{TCP: files[0], DNS: files[1], Drops: files[2]}, nil
}

// Folder is a short path by which this process reaches the VMM's folder.
func (k *Keeper) Folder() string { return descriptorPath(k.folder) }

func descriptorPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// Launch starts the VMM, or the agent if there is none.
func (k *Keeper) Launch() error {
	_, err := k.send(request{})
	return err
}

// Signal sends a signal to every process in the sandbox but the keeper.
func (k *Keeper) Signal(signal syscall.Signal) error {
	_, err := k.send(request{Signal: signal})
	return err
}

func (k *Keeper) send(r request) ([]*os.File, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	answer, control := make([]byte, maxReply), make([]byte, unix.CmsgSpace(4*maxFiles))
	var n, controlSize int
	err := k.requests.Encode(r)
	if err == nil {
		n, controlSize, _, _, err = k.socket.ReadMsgUnix(answer, control)
	}
	if err != nil || n == 0 {
		return nil, errors.New("postern-guest ended unexpectedly")
	}
	if answer[0] != replyOK {
		return nil, Refusal(answer[1:n])
	}
	var files []*os.File
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "sandbox"))
		}
	}
	return files, err
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

// Done is closed when the keeper and every process in the sandbox are gone.
func (k *Keeper) Done() <-chan struct{} { return k.done }

// Kill ends the sandbox without waiting.
func (k *Keeper) Kill() {
	_ = k.process.Kill() // it may have ended already
}

// Close ends the sandbox and waits.
func (k *Keeper) Close() {
	k.Kill()
	<-k.done
	k.socket.Close()
	k.folder.Close()
}
