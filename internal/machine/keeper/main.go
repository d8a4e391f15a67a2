//go:build linux

package keeper

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"postern/internal/guest/agent"
	"postern/tap"
)

// private is covered by a tmpfs that only the sandbox sees.
const private = "/run"

// guest is a Plan as the keeper carries it out.
type guest interface {
	// build returns the network, and the folder that Postern may reach into.
	build(privileged bool) (tap.Sockets, string, error)
	// launch starts the guest, and sends on ended when it is over.
	launch(privileged bool, ended chan<- error) error
}

// Main is the keeper. It returns when Postern or the guest is gone.
func Main() error {
	if os.Getpid() != 1 {
		return errors.New("the keeper must be started by postern")
	}
	agent.OutliveSignals()
	socket, err := unixConn(3)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() {
		serveRequests(socket, ended)
		ended <- nil
	}()
	return <-ended
}

// serveRequests returns when Postern has closed the socket, by choice or by dying.
func serveRequests(socket *net.UnixConn, ended chan<- error) {
	requests := gob.NewDecoder(socket)
	var first request
	if requests.Decode(&first) != nil {
		return
	}
	var g guest = first.Plan.VM
	if first.Plan.Host != nil {
		g = first.Plan.Host
	}
	files, err := build(g, first.Privileged)
	reply(socket, err, files)
	closeAll(files)
	for {
		var next request
		if requests.Decode(&next) != nil {
			return
		}
		if next.Signal == 0 {
			err = g.launch(first.Privileged, ended)
		} else {
			err = signalAll(next.Signal)
		}
		reply(socket, err, nil)
	}
}

// signalAll signals every other process of the PID namespace, if there is any.
func signalAll(signal unix.Signal) error {
	if err := unix.Kill(-1, signal); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

func build(g guest, privileged bool) ([]*os.File, error) {
	// First of all, so that no mount made here reaches the host.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("make the sandbox's mounts private: %w; %s", err, namespaceHint)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return nil, fmt.Errorf("mount /proc for the sandbox: %w; %s", err, namespaceHint)
	}
	sockets, path, err := g.build(privileged)
	if err != nil {
		return nil, err
	}
	folder, err := os.Open(path)
	if err != nil {
		sockets.Close()
		return nil, err
	}
	return []*os.File{sockets.TCP, sockets.DNS, sockets.Drops, folder}, nil
}

// reply ignores a failure to send: the next read shows that Postern is gone.
func reply(socket *net.UnixConn, err error, files []*os.File) {
	message := []byte{replyOK}
	if err != nil {
		message = fmt.Appendf(nil, "%c%v", replyError, err)
	}
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, _ = socket.WriteMsgUnix(message[:min(len(message), maxReply)], rights, nil)
}
