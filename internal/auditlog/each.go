// Package auditlog answers questions about an audit folder, or about all of a fleet's in its store.
package auditlog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"postern/audit"
	"postern/gateway"
)

const (
	followInterval   = 200 * time.Millisecond
	progressInterval = 4096 // records
)

// A Query reads the records of a log that pass its Filter.
type Query struct {
	// Dir is a folder, or the URL of a store.
	Dir string
	Filter
	// Follow waits for more records. Idle is called before each wait.
	Follow bool
	Idle   func()
	// Outage, if set, gets the error when a store that is followed goes down, and nil when it is back.
	Outage func(error)
	// Damaged gets each line that is no record, and each piece that a store lacks. If it is nil, that is an error.
	Damaged  func(error)
	Progress func(done, total int64)
}

// Each calls visit with each record and its stored line, both valid only during the call.
func (q Query) Each(ctx context.Context, visit func(r *audit.Record, line []byte) error) error {
	refresh, err := q.refresher(ctx)
	if err != nil {
		return err
	}
	reader, err := audit.NewReader(FolderOf(q.Dir), audit.ReadOptions{Select: func(sandbox string) (audit.Position, bool) {
		return audit.Position{}, q.hasSandbox(sandbox)
	}})
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no audit folder at %s: name the one that --audit named", q.Dir)
	} else if err != nil {
		return err
	}
	defer reader.Close()
	passes := q.Matcher()
	for count := 0; ctx.Err() == nil; count++ {
		record, err := reader.Next()
		switch {
		case err == nil && passes(record):
			err = visit(record, reader.Line())
		case errors.Is(err, io.EOF) && !q.Follow:
			return nil
		case errors.Is(err, io.EOF):
			err = q.wait(ctx, refresh)
		case err != nil && q.Damaged != nil && errors.As(err, new(*audit.LineError)):
			q.Damaged(err)
			err = nil
		}
		if err != nil {
			return err
		}
		if q.Progress != nil && count%progressInterval == 0 {
			q.Progress(reader.Progress())
		}
	}
	return ctx.Err()
}

func (q Query) wait(ctx context.Context, refresh func() error) error {
	if q.Idle != nil {
		q.Idle()
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(followInterval):
		return refresh()
	}
}

// Pending pairs each allowed request and tunnel with its result. It holds only those under way.
type Pending[T any] map[[2]string]T

// ExpectsResult reports whether a result should follow r.
func ExpectsResult(r *audit.Record) bool {
	return r.Decision == audit.Allow && (r.Kind == audit.KindHTTP || r.Kind == audit.KindTCP)
}

// StaysInside reports whether Postern answers the request of a decision itself, so that nothing reaches its host.
func StaysInside(r *audit.Record) bool {
	isStandIn := r.By == audit.ByStandIn && r.Kind == audit.KindHTTP && len(r.Credentials) == 0
	return isStandIn || r.Target().Host == gateway.HelpHost
}

// Put remembers value until the result of decision comes.
func (p Pending[T]) Put(decision *audit.Record, value T) {
	p[[2]string{decision.Sandbox, decision.ID}] = value
}

// Take returns what was remembered for a result.
func (p Pending[T]) Take(result *audit.Record) (value T, ok bool) {
	key := [2]string{result.Sandbox, result.ID}
	value, ok = p[key]
	delete(p, key)
	return value, ok
}
