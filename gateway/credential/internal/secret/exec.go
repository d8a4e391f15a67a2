package secret

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"
)

const defaultTTL = 5 * time.Minute

func openCommand(ctx context.Context, command, dir string, ttl time.Duration) (Source, error) {
	cache := NewCache(func(ctx context.Context) (Value, time.Duration, error) {
		value, err := run(ctx, command, dir)
		return value, cmp.Or(ttl, defaultTTL), err
	})
	// Run under the caller's context, so that an interrupted start ends it.
	first := cache.start()
	cache.finish(ctx, first)
	return cache, first.err
}

// run returns what command prints. Neither its text nor its stderr reaches an
// error: either may hold the secret, which is not known yet and so cannot be
// redacted.
func run(ctx context.Context, command, dir string) (Value, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	out := &output{full: stop}
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	cmd.Dir = dir
	cmd.Stdout = out
	// In a session of its own it cannot read the guest's keystrokes from the
	// terminal, and its children end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// An agent that the command leaves running may keep the pipe open.
	cmd.WaitDelay = time.Second

	switch err := cmd.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay), len(out.data) > MaxSize:
	case ctx.Err() != nil:
		return Value{}, fmt.Errorf("the exec: command did not finish (it has %v and no terminal): %w", fetchTimeout, ctx.Err())
	default:
		return Value{}, fmt.Errorf("the exec: command failed (%w): run it by hand to see its messages", err)
	}
	value, err := clean(out.data)
	if err != nil {
		return Value{}, fmt.Errorf("the output of the exec: command %w", err)
	}
	return value, nil
}

// output calls full once it holds more than MaxSize.
type output struct {
	data []byte
	full func()
}

func (o *output) Write(p []byte) (int, error) {
	o.data = append(o.data, p...)
	if len(o.data) > MaxSize {
		o.full()
		return 0, errors.New("too much output")
	}
	return len(p), nil
}
