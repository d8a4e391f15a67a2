package worker

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"time"
)

// childName is a child's first argument, and what ps shows of it.
const childName = "postern-rego-worker"

// A process is a child. A request to it is a length and that many bytes. A reply
// is the same, after the number of bytes that the child holds. Numbers have 64 bits.
type process struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	replies  io.Reader
	// bytes is what it held after its last reply.
	bytes int64

	// ended is closed once it has been waited for, and crash can then be read.
	ended chan struct{}
	crash firstBytes
}

func startProcess() (*process, error) {
	cmd, err := command()
	if err != nil {
		return nil, err
	}
	cmd.Args, cmd.Dir = []string{childName}, "/"
	cmd.Env = []string{"GOMAXPROCS=2", "GOTRACEBACK=none", "MALLOC_ARENA_MAX=1"}
	// Of this process's environment, which holds secrets, Rego needs only the time zones.
	for _, name := range []string{"TZ", "ZONEINFO"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	p := &process{cmd: cmd, ended: make(chan struct{})}
	cmd.Stderr = &p.crash
	p.requests, err = cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	p.replies, err = cmd.StdoutPipe()
	if err != nil {
		p.requests.Close()
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		// A child ends only by failing or being stopped, and explain says which.
		_ = cmd.Wait()
		close(p.ended)
	}()
	return p, nil
}

func (p *process) stop() {
	// The only error is that it has ended already.
	_ = p.cmd.Process.Kill()
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// exchange ends the process if it returns an error.
func (p *process) exchange(ctx context.Context, timeout time.Duration, parts ...[]byte) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow(timeout))
	defer cancel()
	detach := context.AfterFunc(ctx, p.stop)
	reply, err := p.roundTrip(parts)
	if detach() && err == nil {
		return reply, nil
	}
	cause := context.Cause(ctx)
	p.stop()
	<-p.ended
	return nil, p.explain(err, cause)
}

type tooSlow time.Duration

func (t tooSlow) Error() string {
	return fmt.Sprintf("took longer than %v: make it simpler", time.Duration(t))
}

func (p *process) roundTrip(parts [][]byte) ([]byte, error) {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	for _, part := range append([][]byte{binary.BigEndian.AppendUint64(nil, uint64(length))}, parts...) {
		if _, err := p.requests.Write(part); err != nil {
			return nil, err
		}
	}
	var head [16]byte
	if _, err := io.ReadFull(p.replies, head[:]); err != nil {
		return nil, err
	}
	p.bytes = int64(binary.BigEndian.Uint64(head[:]))
	replyLength := binary.BigEndian.Uint64(head[8:])
	if replyLength > maxReplyBytes {
		return nil, errLongReply
	}
	reply := make([]byte, replyLength)
	_, err := io.ReadFull(p.replies, reply)
	return reply, err
}

var outOfMemory = regexp.MustCompile(`(?i)out of memory|(cannot|failed to) allocate|stack overflow|address space collisions`)

func (p *process) explain(err, cause error) error {
	switch {
	case errors.Is(err, errLongReply):
		return err
	case outOfMemory.Match(p.crash):
		return fmt.Errorf("needs more than %d MB of memory: make it build less", MaxMemory>>20)
	case cause != nil:
		return cause
	}
	line, _, _ := bytes.Cut(p.crash, []byte("\n"))
	return fmt.Errorf("lost its process (%v) %.100q: try again", p.cmd.ProcessState, line)
}

// firstBytes keeps the start of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(more []byte) (int, error) {
	*b = append(*b, more[:min(len(more), 1024-len(*b))]...)
	return len(more), nil
}
