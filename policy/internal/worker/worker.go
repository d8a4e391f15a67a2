// Package worker runs work that may take any amount of memory or time in a child
// process, under a cap. The child is this program again: see [IsChild] and [Serve].
package worker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// MaxMemory is what a child may allocate, garbage included.
	MaxMemory = 256 << 20
	// maxReplyBytes bounds what a child can make its parent hold.
	maxReplyBytes = 1 << 20

	// setupTimeout covers a child's start and its first reply, and replyTimeout each later one.
	setupTimeout = 10 * time.Second
	replyTimeout = 3 * time.Second
	// waitTimeout covers the wait behind other requests.
	waitTimeout = 15 * time.Second
)

var errBusy = fmt.Errorf("has waited %v behind other work: try again, or make it faster", waitTimeout)

// A Worker hands requests to one child at a time. It starts one whenever it has
// none, since a child ends when it passes a limit or has been idle for long. It needs no closing.
// Its errors are predicates, such as "took longer than 3s", for the caller to give a subject.
type Worker struct {
	// setup is the first request to each child.
	setup []byte
	// turn is full during a request, and guards child.
	turn  chan struct{}
	child *process
}

// Start returns a worker, and its first child's reply to setup.
func Start(ctx context.Context, setup []byte) (*Worker, []byte, error) {
	w := &Worker{setup: setup, turn: make(chan struct{}, 1)}
	reply, err := w.inTurn(ctx, starting, func() ([]byte, error) { return w.startChild(ctx) })
	return w, reply, err
}

// Ask returns the reply to a request, which is made of parts. It asks for them
// only when its turn has come, so that those who wait hold nothing.
func (w *Worker) Ask(ctx context.Context, parts func() [][]byte) ([]byte, error) {
	return w.inTurn(ctx, w.turn, func() ([]byte, error) {
		if w.child == nil {
			if _, err := w.startChild(ctx); err != nil {
				return nil, err
			}
		}
		return w.child.exchange(ctx, replyTimeout, parts()...)
	})
}

// Stop ends the child now, where it would otherwise be idle for a while.
func (w *Worker) Stop() {
	w.turn <- struct{}{}
	if idle.remove(w.child) {
		w.child.stop()
	}
	w.child = nil
	<-w.turn
}

func (w *Worker) startChild(ctx context.Context) (reply []byte, err error) {
	w.child, err = startProcess()
	if err != nil {
		return nil, fmt.Errorf("cannot get a process of its own: %w", err)
	}
	return w.child.exchange(ctx, setupTimeout, w.setup)
}

// inTurn waits for a place in queue, and then for one among the busy children.
func (w *Worker) inTurn(ctx context.Context, queue chan struct{}, work func() ([]byte, error)) ([]byte, error) {
	waiting, cancel := context.WithTimeoutCause(ctx, waitTimeout, errBusy)
	defer cancel()
	for _, slots := range []chan struct{}{queue, busy} {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-waiting.Done():
			return nil, context.Cause(waiting)
		}
	}
	if !idle.remove(w.child) || w.child.hasEnded() {
		w.child = nil
	}
	reply, err := work()
	if err == nil {
		idle.add(w.child)
	}
	return reply, err
}

var errLongReply = errors.New("gives an answer of more than 1 MB: make its messages fewer or shorter")
