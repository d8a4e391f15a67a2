// Package otlp delivers audit records to an OTLP/HTTP collector. It reads them
// from the folder, so the collector's speed is nothing to the gateway.
//
// A file under cursors/ says how far a stream has been delivered. It goes when
// the seal has, so any later process can finish the streams that still have one.
package otlp

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"postern/audit"
)

const (
	batchRecords = 500
	batchBytes   = 1 << 20
	interval     = 500 * time.Millisecond
	longestWait  = 15 * time.Second
	// closeTimeout is how long a collector may hold up the end of a run.
	closeTimeout = 3 * time.Second
)

// Config names a folder and a collector.
type Config struct {
	Dir, URL string
	// Sandbox is the stream that Follow follows.
	Sandbox string
	Client  *http.Client
	Notice  func(string)
}

func (c Config) cursors() string {
	return filepath.Join(c.Dir, "cursors", fmt.Sprintf("%.8x", sha256.Sum256([]byte(c.URL))))
}

// Follow delivers c.Sandbox as it is written, and what earlier runs left undelivered. Call stop after the seal.
func Follow(c Config) (stop func()) {
	err := os.MkdirAll(c.cursors(), 0o700)
	if err == nil {
		err = os.WriteFile(filepath.Join(c.cursors(), c.Sandbox), nil, 0o600)
	}
	if err != nil {
		c.Notice("nothing goes to the OTLP collector: " + err.Error())
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	sealed := make(chan struct{})
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.follow(ctx, sealed)
	}()
	return func() {
		close(sealed)
		defer cancel()
		timer := time.AfterFunc(closeTimeout, cancel)
		defer timer.Stop()
		<-done
	}
}

func (c Config) follow(ctx context.Context, sealed <-chan struct{}) {
	hasBacklog := true
	wait := interval
	for last := false; !last; {
		select {
		case <-sealed:
			last = true
		case <-time.After(wait):
		}
		_, err := c.deliver(ctx, c.Sandbox)
		if err == nil && hasBacklog {
			_, err = CatchUp(ctx, c)
			hasBacklog = err != nil
		}
		switch {
		case err == nil:
			wait = interval
			continue
		case last:
			c.Notice(fmt.Sprintf("the OTLP collector is behind (%v): the next run with this --otlp sends the rest, as does `postern audit export --otlp`", err))
		case wait == interval:
			c.Notice(fmt.Sprintf("the OTLP collector takes no records (%v): it gets them when it returns", err))
		}
		wait = min(2*wait, longestWait)
	}
}

// CatchUp delivers what the collector has not had yet, and counts those records.
func CatchUp(ctx context.Context, c Config) (sent int, err error) {
	cursors, err := os.ReadDir(c.cursors())
	if errors.Is(err, os.ErrNotExist) {
		return 0, errors.New("no run in this folder had that --otlp URL")
	}
	for _, cursor := range cursors {
		n, err := c.deliver(ctx, cursor.Name())
		sent += n
		if err != nil {
			return sent, err
		}
	}
	return sent, err
}

// deliver sends what one stream holds past its cursor, unless another process is at it.
func (c Config) deliver(ctx context.Context, sandbox string) (sent int, err error) {
	cursor, err := os.OpenFile(filepath.Join(c.cursors(), sandbox), os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer cursor.Close()
	isBusy := syscall.Flock(int(cursor.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
	if isBusy {
		return 0, nil
	}
	var from audit.Position
	_ = json.NewDecoder(cursor).Decode(&from) // An empty or torn cursor means the start.
	reader, err := audit.NewReader(c.Dir, audit.ReadOptions{Select: func(id string) (audit.Position, bool) { return from, id == sandbox }})
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	for {
		b, err := readBatch(reader)
		if err != nil || len(b.records) == 0 {
			return sent, err
		}
		if err := c.post(ctx, b.records); err != nil {
			return sent, err
		}
		sent += len(b.records)
		position, _ := json.Marshal(b.end) // It is two numbers.
		if _, err := cursor.WriteAt(fmt.Appendf(nil, "%-64s", position), 0); err != nil {
			return sent, err
		}
		if b.sealed {
			return sent, os.RemoveAll(cursor.Name())
		}
	}
}

type batch struct {
	records []logRecord
	end     audit.Position
	sealed  bool
}

func readBatch(reader *audit.Reader) (b batch, err error) {
	for size := 0; len(b.records) < batchRecords && size < batchBytes; size += len(reader.Line()) {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return b, err
		}
		b.records = append(b.records, newLogRecord(record, reader.Line()))
		b.sealed = record.Kind == audit.KindSeal
		_, b.end = reader.Position()
	}
	return b, nil
}
