// Package watch is a fleet's monitor. It reads the store and nothing else, so it needs no server's help.
package watch

import (
	"context"
	"crypto/ed25519"
	"encoding/hex"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/audit"
	"postern/internal/auditlog/board"
	"postern/internal/auditlog/trail"
	"postern/internal/fleet/store"
)

// The alerts that only a monitor raises.
const (
	TrailAltered = "trail_altered"
	ServerSilent = "server_silent"
)

const (
	pollInterval = 500 * time.Millisecond
	// A trail has up to alertsPerMinute about its own faults.
	alertsPerMinute = 10
	faultyTrails    = 4096
)

// Config says what to watch.
type Config struct {
	Bucket store.Bucket
	// Keys are trusted. With none, the first fleet that is seen is.
	Keys  []ed25519.PublicKey
	Since time.Time
	// Alert is called for one alert at a time.
	Alert  func(audit.Record)
	Notice func(string)
	// Ready is called once, when the store has first been read.
	Ready func()
}

// A Watcher verifies records as they arrive, and looks for sandboxes that pass each other messages.
type Watcher struct {
	config Config

	records, alerts atomic.Int64
	isUp            atomic.Bool
	// polled is when the last poll ended, and caughtUp when one last left nothing unread, in Unix milliseconds.
	polled, caughtUp atomic.Int64

	mu       sync.Mutex // guards what follows, and calls of config.Alert
	keys     []ed25519.PublicKey
	detector *board.Detector
	faults   *simplelru.LRU[string, faultCount]
}

type faultCount struct {
	since time.Time
	count int
}

// New reads nothing yet.
func New(config Config) *Watcher {
	w := &Watcher{config: config, keys: config.Keys, detector: board.NewUnordered()}
	w.faults, _ = simplelru.NewLRU[string, faultCount](faultyTrails, nil) // The size is valid.
	w.polled.Store(time.Now().UnixMilli())
	w.caughtUp.Store(time.Now().UnixMilli())
	return w
}

// Run watches until ctx ends. It waits for a store that is down, and then goes on where it was.
func (w *Watcher) Run(ctx context.Context) {
	follower := trail.Follower{Bucket: w.config.Bucket, Since: w.config.Since, Trusts: w.trusts, Record: w.add, Fault: w.fault, Silent: w.silent}
	ready := sync.OnceFunc(w.config.Ready)
	for wasDown := false; ; {
		began := time.Now()
		isBehind, err := follower.Poll(ctx)
		if ctx.Err() != nil {
			return
		}
		w.polled.Store(time.Now().UnixMilli())
		w.isUp.Store(err == nil)
		switch {
		case err != nil && !wasDown:
			w.config.Notice("the store cannot be read, so alerts wait until it is back: " + err.Error())
		case err == nil && wasDown:
			w.config.Notice("the store is back")
		}
		wasDown = err != nil
		if err == nil {
			ready()
		}
		if err == nil && isBehind {
			continue
		} else if err == nil {
			w.caughtUp.Store(began.UnixMilli())
		}
		select {
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
	}
}

func (w *Watcher) trusts(s trail.Signer) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.keys) > 0 {
		return s.IsTrusted(w.keys)
	}
	if s.Fleet == "" {
		w.config.Notice(fmt.Sprintf("no key is pinned, so the server %s is taken at its word: pass --key", s.Server))
		return true
	}
	key, _ := hex.DecodeString(s.Fleet) // Then it vouches for nothing.
	if !s.IsTrusted([]ed25519.PublicKey{key}) {
		return false
	}
	w.keys = []ed25519.PublicKey{key}
	w.config.Notice(fmt.Sprintf("no key is pinned, so the first fleet's is trusted from now on, which is %s: pass --key with what `postern audit key --fleet` prints", s.Fleet))
	return true
}

func (w *Watcher) add(r *audit.Record) {
	w.records.Add(1)
	if r.Kind != audit.KindHTTP && r.Kind != audit.KindResult && r.Kind != audit.KindAlert {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// One that a server recorded is found again here.
	if r.Kind == audit.KindAlert && r.Alert != board.Name {
		w.raise(*r)
	}
	for _, alert := range w.detector.Add(r) {
		w.raise(*alert)
	}
}

// raise needs w.mu.
func (w *Watcher) raise(alert audit.Record) {
	w.alerts.Add(1)
	w.config.Alert(alert)
}

// raiseAbout needs w.mu. The trail's name stands where a sandbox's does.
func (w *Watcher) raiseAbout(trailName, alert, reason string) {
	w.raise(audit.Record{V: audit.Version, Time: time.Now().UTC(), Sandbox: trailName, Kind: audit.KindAlert, Alert: alert, Reasons: []string{reason}})
}

func (w *Watcher) fault(trailName string, finding audit.Finding) {
	w.mu.Lock()
	defer w.mu.Unlock()
	recent, _ := w.faults.Get(trailName)
	if time.Since(recent.since) > time.Minute {
		recent = faultCount{since: time.Now()}
	}
	recent.count++
	w.faults.Add(trailName, recent)
	if recent.count <= alertsPerMinute {
		w.raiseAbout(trailName, TrailAltered, finding.String())
	}
}

func (w *Watcher) silent(trailName string, last time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.raiseAbout(trailName, ServerSilent, "its server has copied nothing since "+last.Format(time.RFC3339)+", and did not drain: it has crashed, or cannot reach the store")
}
