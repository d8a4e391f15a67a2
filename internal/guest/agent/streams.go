//go:build linux

package agent

import (
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"postern/internal/guest/agentproto"
	"postern/internal/guest/envd"
)

// relay joins the host's stream to a port of this guest.
func relay(host net.Conn, stream *agentproto.Stream, request agentproto.Request) {
	service, err := net.Dial("tcp", "localhost:"+strconv.Itoa(int(request.Port)))
	finish(stream, nil, err)
	if err != nil {
		return
	}
	defer service.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(service, host) // Either side may end the connection.
		_ = service.(*net.TCPConn).CloseWrite()
		if request.NoHalfClose {
			service.Close()
		}
	}()
	_, _ = io.Copy(host, service)
	host.Close()
	<-sent
}

// guest is the agent as its HTTP server sees it.
type guest struct{ *Agent }

func (g guest) User(name string) (envd.User, error) {
	found, err := g.findAccount(name)
	_, uid, gid := found.owner("")
	return envd.User{Home: found.home, UID: uid, GID: gid, Groups: found.groups, HasSudo: hasSudo(found.name)}, err
}

func (g guest) Start(request agentproto.Request, output func(agentproto.Kind, []byte) error) (*envd.Process, error) {
	p, err := g.start(request)
	if err != nil {
		return nil, err
	}
	drain := p.forwardOutput(output)
	return &envd.Process{
		PID: p.pid, Input: p.input, Resize: p.resize,
		Signal: func(number syscall.Signal) { g.children.signal(p.pid, number) },
		Wait: func() syscall.WaitStatus {
			defer p.abandonInput()
			defer drain()
			return <-p.exited
		},
	}, nil
}

// attributes puts a process where a snapshot can freeze it.
func attributes(user account, tasks *os.File, terminal bool) *syscall.SysProcAttr {
	attr := user.processAttributes()
	attr.Setctty = terminal
	if tasks != nil {
		attr.UseCgroupFD, attr.CgroupFD = true, int(tasks.Fd())
	}
	return attr
}
