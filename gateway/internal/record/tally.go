package record

import (
	"context"
	"sync"
	"time"

	"postern/audit"
	"postern/gateway/internal/parse"
)

const (
	tallyPeriod = time.Second
	// Past maxTallied destinations in one period, packets share one record.
	maxTallied = 64
)

// A tally folds events that a guest can cause at any rate into a bounded number
// of records. The first of a kind in a period is written at once.
type tally struct {
	mu      sync.Mutex
	repeats map[event]int64
	// logFull is set once the record that says so is written.
	logFull bool
}

type event struct{ protocol, destination, limit string }

// Dropped records a packet that the network refused.
func (r *Recorder) Dropped(protocol, destination string) {
	if r.isFull() {
		r.OverLimit(r.logLimit())
		return
	}
	r.count(event{protocol: protocol, destination: destination})
}

// OverLimit records a refusal that has no record of its own.
func (r *Recorder) OverLimit(limit parse.LimitError) {
	if r.count(event{limit: limit.Key}) {
		r.Notice("refusing traffic: " + limit.Error())
	}
}

// count reports whether the event was the first of its kind.
func (r *Recorder) count(e event) bool {
	t := &r.tally
	t.mu.Lock()
	_, seen := t.repeats[e]
	if !seen && e.limit == "" && len(t.repeats) >= maxTallied {
		e = event{protocol: "various"}
		_, seen = t.repeats[e]
	}
	if t.repeats == nil {
		t.repeats = map[event]int64{}
	}
	if seen {
		t.repeats[e]++
	} else {
		t.repeats[e] = 0
	}
	t.logFull = t.logFull || e.limit == "log_size"
	t.mu.Unlock()
	if !seen {
		r.Write(e.record(1))
	}
	return !seen
}

func (e event) record(count int64) *audit.Record {
	if e.limit != "" {
		return &audit.Record{Kind: audit.KindLimit, Limit: e.limit, Count: count}
	}
	return &audit.Record{Kind: audit.KindPacket, Protocol: e.protocol, Destination: e.destination, Count: count}
}

// KeepFlushing writes the tallies each period, until ctx ends.
func (r *Recorder) KeepFlushing(ctx context.Context) {
	ticker := time.NewTicker(tallyPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			r.tally.mu.Lock()
			// A full log must stop growing, so its counts wait for Close.
			wait := r.tally.logFull
			r.tally.mu.Unlock()
			if !wait {
				r.Flush()
			}
		}
	}
}

// Flush writes the counts of the events that were repeated.
func (r *Recorder) Flush() {
	r.tally.mu.Lock()
	repeats := r.tally.repeats
	r.tally.repeats = nil
	r.tally.mu.Unlock()
	for e, count := range repeats {
		if count > 0 {
			r.Write(e.record(count))
		}
	}
}
