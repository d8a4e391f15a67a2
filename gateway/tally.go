package gateway

import (
	"sync"
	"time"

	"postern/audit"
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
func (g *Gateway) Dropped(protocol, destination string) {
	if !g.begin() {
		return
	}
	defer g.work.Done()
	if g.config.Log.Size() >= g.limits.LogBytes {
		g.overLimit("log_size", g.limits.LogBytes)
		return
	}
	g.count(event{protocol: protocol, destination: destination})
}

// overLimit records a refusal that has no record of its own.
func (g *Gateway) overLimit(key string, value int64) {
	if g.count(event{limit: key}) {
		g.notice("refusing traffic: " + limitReason(key, value))
	}
}

// count reports whether the event was the first of its kind.
func (g *Gateway) count(e event) bool {
	t := &g.tally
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
		g.write(e.record(1))
	}
	return !seen
}

func (e event) record(count int64) *audit.Record {
	if e.limit != "" {
		return &audit.Record{Kind: audit.KindLimit, Limit: e.limit, Count: count}
	}
	return &audit.Record{Kind: audit.KindPacket, Protocol: e.protocol, Destination: e.destination, Count: count}
}

func (g *Gateway) flushTallies() {
	ticker := time.NewTicker(tallyPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-g.life.Done():
			return
		case <-ticker.C:
			g.tally.mu.Lock()
			// A full log must stop growing, so its counts wait for Close.
			wait := g.tally.logFull
			g.tally.mu.Unlock()
			if !wait {
				g.flushTally()
			}
		}
	}
}

func (g *Gateway) flushTally() {
	g.tally.mu.Lock()
	repeats := g.tally.repeats
	g.tally.repeats = nil
	g.tally.mu.Unlock()
	for e, count := range repeats {
		if count > 0 {
			g.write(e.record(count))
		}
	}
}
