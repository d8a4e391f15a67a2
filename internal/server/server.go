//go:build linux

// Package server runs many sandboxes behind the E2B API and Postern's own routes.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/moby/locker"

	"postern/gateway"
	"postern/internal/auditlog/trail"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/fleet"
	"postern/internal/machine/host"
	"postern/internal/sandbox"
)

const (
	defaultName         = "local"
	defaultMaxSandboxes = 100
	defaultMaxStored    = 100
	defaultDrain        = 30 * time.Second
)

// A Server shares nothing with any other but the store of its fleet, if it has one. Each id that it makes starts with its name.
type Server struct {
	name     string
	settings config.Serve
	auditDir string
	notifier sandbox.Notifier
	keys     keyring
	profiles map[string]*profile
	store    stateFolder
	images   keptImages
	builds   builds
	metrics  *metrics
	lock     *os.File

	fleetKey fleet.Key
	// fleet is nil without --store.
	fleet *fleetState
	// creating makes calls with one Idempotency-Key take turns, and moving the transfers of one sandbox, snapshot or build.
	creating, moving locker.Locker

	// memory is shared by the gateways of all profiles, and has totalMemory bytes.
	memory      *gateway.MemoryPool
	totalMemory int64

	// running and stored count against the caps.
	running, stored slots
	draining        atomic.Bool
	cancel          context.CancelFunc
	work            sync.WaitGroup

	// betweenKeys finds messages that pass from one API key's sandboxes to another's.
	betweenKeys sharedBoard
	// trail is nil without --store. gatherings has a token for each sandbox whose streams are being fetched from there.
	trail      *trail.Copier
	gatherings chan struct{}

	mu        sync.Mutex // guards what follows
	boxes     map[string]*box
	snapshots map[string]*record
}

// New loads the profiles and keys, and takes up the sandboxes that were paused to disk.
func New(options config.Options, notifier sandbox.Notifier) (*Server, error) {
	s := &Server{
		name: cmp.Or(options.Serve.Name, defaultName), settings: options.Serve, notifier: notifier,
		profiles: map[string]*profile{}, boxes: map[string]*box{}, snapshots: map[string]*record{},
	}
	s.running.limit = int64(cmp.Or(options.Serve.MaxSandboxes, defaultMaxSandboxes))
	s.stored.limit = int64(cmp.Or(options.Serve.MaxStored, defaultMaxStored))
	s.totalMemory = options.TotalMemory()
	s.memory = gateway.NewMemoryPool(s.totalMemory)
	s.metrics = newMetrics(s)
	all := map[string]*config.Options{config.BaseProfile: &options}
	maps.Copy(all, options.Serve.Profiles)
	var err error
	s.keys, err = readKeys(options, slices.Collect(maps.Keys(all)))
	if err != nil {
		return nil, err
	}
	s.fleetKey, err = fleet.ReadKey(options.Serve.FleetKey)
	if err != nil {
		return nil, err
	}
	if err := s.claimFolder(); err != nil {
		return nil, err
	}
	if err := s.openStore(); err != nil {
		return nil, err
	}
	shared := sandbox.Host{Notifier: notifier, Folder: string(s.store), Hide: s.fleetFiles(), Memory: s.memory, Observer: s.observer}
	shared.Cgroups, err = host.ClaimCgroups()
	if err != nil {
		notifier.Always("machines get no cgroup of their own: " + err.Error())
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	for _, name := range slices.Sorted(maps.Keys(all)) {
		s.profiles[name], err = newProfile(ctx, name, *all[name], shared)
		if err != nil {
			return nil, fmt.Errorf("profile %s: %w", name, err)
		}
	}
	s.auditDir = s.profiles[config.BaseProfile].Options().Audit.Dir
	if err := s.startTrail(); err != nil {
		return nil, err
	}
	if err := errors.Join(s.loadStored(), s.openTemplates(ctx)); err != nil {
		return nil, err
	}
	for _, p := range s.profiles {
		s.work.Go(func() { p.Follow(ctx) })
		s.work.Go(func() { p.keepWarm(ctx, s.newID) })
	}
	s.joinFleet(ctx)
	return s, nil
}

func (s *Server) claimFolder() error {
	state, err := dirs.State()
	if err != nil {
		return err
	}
	s.store = stateFolder(filepath.Join(state, "serve", s.name))
	if err := os.MkdirAll(string(s.store), 0o700); err != nil {
		return err
	}
	s.lock, err = os.Open(string(s.store))
	if err != nil {
		return err
	}
	if err := syscall.Flock(int(s.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("another server is named %s: give this one another --name", s.name)
	}
	return nil
}

// TotalMemory returns the most that the gateways of all sandboxes hold together.
func (s *Server) TotalMemory() int64 { return s.totalMemory }

func (s *Server) newID() string { return s.name + "-" + sandbox.NewID() }

// Reload asks each profile to read its policy again.
func (s *Server) Reload() {
	for _, p := range s.profiles {
		p.Reload()
	}
}

func (s *Server) list() []*box {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.boxes))
}

// lockName waits for all others who hold that name.
func lockName(locks *locker.Locker, name string) (unlock func()) {
	locks.Lock(name)
	return func() { _ = locks.Unlock(name) } // It fails only for a name that is not held.
}

// slots is a count with a cap.
type slots struct {
	used  atomic.Int64
	limit int64
}

func (s *slots) take(full string) error {
	used := s.used.Add(1)
	if used > s.limit {
		s.release()
		return problem{http.StatusTooManyRequests, fmt.Sprintf(full, s.limit)}
	}
	return nil
}

func (s *slots) release() { s.used.Add(-1) }
