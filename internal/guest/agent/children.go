//go:build linux

package agent

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// children reaps every process, as the first one must, and hands the status of
// those that it started to whoever waits. With os/exec, the two would race.
type children struct {
	mu      sync.Mutex // guards waiting, and holds off reaping during a start or a signal
	waiting map[int]chan<- syscall.WaitStatus
}

func newChildren() *children {
	c := &children{waiting: map[int]chan<- syscall.WaitStatus{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			c.reap()
		}
	}()
	return c
}

func (c *children) start(path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pid, err := syscall.ForkExec(path, args, attr)
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	c.waiting[pid] = exited
	return pid, exited, nil
}

// signal signals the process group of pid, unless pid has exited: what a
// finished command left in the background may go on.
func (c *children) signal(pid int, number syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[pid] != nil {
		_ = syscall.Kill(-pid, number) // the group may be exiting
	}
}

func (c *children) reap() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if exited := c.waiting[pid]; exited != nil {
			exited <- status
			delete(c.waiting, pid)
		}
	}
}
