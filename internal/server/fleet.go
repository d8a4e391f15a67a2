//go:build linux

package server

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/fleet"
	"postern/internal/fleet/parcel"
	"postern/internal/fleet/store"
	"postern/internal/machine/image"
)

const (
	// callTimeout bounds one small call to the store, and transferTimeout the files of one guest.
	callTimeout     = 10 * time.Second
	transferTimeout = 30 * time.Minute

	// A server writes its object in store.ServerFolder every beatInterval. One that has not for silence counts as gone.
	beatInterval = 3 * time.Second
	silence      = 15 * time.Second
	// outage is how long beats may fail before the transfers and listings that are under way are given up.
	outage = 2 * silence

	tendInterval = time.Second
	// maxAnonymousLookUps bounds the reads of the store that callers with no API key cause at once.
	maxAnonymousLookUps = 64

	diskCacheFolder = "disks"
	// sharedFolder has a folder for each store, which says what this server has shared with it.
	sharedFolder = "shared"
)

var errStoreDown = elsewhere{problem{http.StatusServiceUnavailable, "the fleet's store is out of reach: try again later"}}

// A fleetState is a server's part in a fleet.
type fleetState struct {
	bucket store.Bucket
	sealed store.Sealed
	post   *parcel.Post
	// instance tells this process from earlier ones of the same server.
	instance string
	folder   stateFolder
	// hasStarted is set before any work runs in the background.
	hasStarted bool
	// storeID is set before isUp first is, and never changes.
	storeID atomic.Pointer[string]
	isUp    atomic.Bool
	// beatenAt and failedAt are nil until a beat has worked, and until one has failed.
	beatenAt, failedAt atomic.Pointer[time.Time]

	claims index[claim]
	// storedHere is at least how many sandboxes in the store count toward this server's --max-stored.
	storedHere       atomic.Int64
	anonymousLookUps slots
	// snapshotUsed has the time at which each snapshot was last started from.
	snapshotUsed sync.Map
	// failedOffers has the time to try each unsent snapshot again, and failedMoves the time at which each moved sandbox failed to resume.
	failedOffers sync.Map
	failedMoves  map[string]time.Time

	// life ends when the server begins to store its sandboxes. The work that outlasts that ends with leave.
	life    context.Context
	leave   context.CancelFunc
	work    sync.WaitGroup
	changed chan struct{}

	mu    sync.Mutex // guards ended
	ended []*box
}

// openStore refuses a store that is unfit. One that is only out of reach does not stop the start.
func (s *Server) openStore() error {
	if s.settings.Store == "" {
		return nil
	}
	bucket, err := store.Open(s.settings.Store)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	if path := store.FolderOf(bucket); path == "" && !s.fleetKey.IsSet() {
		return errors.New("--store would hold guests' memory and the keys of their CAs, so it needs a key: " + fleet.MakeKey)
	} else if path != "" {
		if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("--store: %w", err)
		}
	}
	s.fleet = &fleetState{
		bucket: bucket, sealed: store.Sealed{Bucket: bucket, Key: s.fleetKey}, instance: rand.Text(), folder: s.store, changed: make(chan struct{}, 1),
	}
	s.fleet.anonymousLookUps.limit = maxAnonymousLookUps
	err = s.beat(context.Background())
	if errors.Is(err, store.ErrUnfit) {
		return fmt.Errorf("--store: %w", err)
	} else if err != nil {
		s.warnOfStore(err)
	}
	return nil
}

// fleetFiles are the key's file and the store's folder, which open the sandboxes of every server.
func (s *Server) fleetFiles() (paths []string) {
	if info, err := os.Stat(s.settings.FleetKey); err == nil && info.Mode().IsRegular() {
		paths = append(paths, s.settings.FleetKey)
	}
	if s.fleet != nil {
		paths = append(paths, store.FolderOf(s.fleet.bucket))
	}
	return paths
}

func (s *Server) warnOfStore(err error) {
	s.notifier.Always("the store is out of reach, so what is paused stays on this disk until it is back: " + err.Error())
}

// beat tells the fleet that this server is alive, and finds out whether the store is.
func (s *Server) beat(ctx context.Context) (err error) {
	f := s.fleet
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if id := f.storeID.Load(); id != nil {
		err = f.sealed.Confirm(ctx, *id)
	} else {
		var joined string
		joined, err = f.sealed.Join(ctx)
		if err == nil {
			f.storeID.Store(&joined)
		}
	}
	// A server that fails to start must not be listed, since auditors would miss its trail.
	if err == nil && f.hasStarted {
		err = f.bucket.Put(ctx, store.ServerFolder+s.name, strings.NewReader(f.instance))
	}
	if err == nil {
		f.beatenAt.Store(new(time.Now()))
	} else {
		f.failedAt.Store(new(time.Now()))
	}
	f.isUp.Store(err == nil)
	return err
}

func hasHappenedWithin(at *time.Time, period time.Duration) bool {
	return at != nil && time.Since(*at) < period
}

// whileUp bounds long work. A store that stops answering keeps its connections open, and a sandbox is locked while it is sent.
func (f *fleetState) whileUp(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	go func() {
		defer cancel()
		for ctx.Err() == nil && (f.isUp.Load() || hasHappenedWithin(f.beatenAt.Load(), outage)) {
			sleep(ctx, tendInterval)
		}
	}()
	return ctx, cancel
}

func (s *Server) keepBeating(ctx context.Context) {
	for wait := tendInterval; ; {
		sleep(ctx, wait)
		wasUp := s.fleet.isUp.Load()
		if ctx.Err() != nil {
			return
		}
		// Not ctx, whose end would mark the store as down.
		err := s.beat(context.Background())
		wait = beatInterval
		switch {
		case err != nil && wasUp:
			s.warnOfStore(err)
		case err != nil:
			wait = tendInterval
		case !wasUp:
			s.notifier.Always("the store is back")
		}
	}
}

// joinFleet starts the work that keeps the store in step with this server.
func (s *Server) joinFleet(ctx context.Context) {
	f := s.fleet
	if f == nil {
		return
	}
	var images []string
	for _, p := range s.profiles {
		if found, err := image.Find(p.Options().Machine.Image); err == nil {
			images = append(images, found.Dir)
		}
	}
	f.post = parcel.NewPost(f.sealed, s.store.path(diskCacheFolder, ""), images)
	f.post.Guard = s.guardDownload
	f.life = ctx
	f.hasStarted = true
	if f.isUp.Load() {
		if err := s.beat(ctx); err != nil {
			s.warnOfStore(err)
		}
	}
	for _, who := range s.keys {
		who.shared.hasNews.Store(true)
	}
	lasting, leave := context.WithCancel(context.Background())
	f.leave = leave
	f.work.Go(func() { s.keepBeating(lasting) })
	f.work.Go(func() { repeat(lasting, tendInterval, f.changed, s.updateClaims) })
	s.work.Go(func() { repeat(ctx, tendInterval, nil, s.offerWaiting) })
	s.work.Go(func() { repeat(ctx, tendInterval, nil, s.resumeMoved) })
	s.work.Go(func() { s.keepSweeping(ctx) })
}

// leaveFleet runs when no sandbox does.
func (s *Server) leaveFleet() {
	f := s.fleet
	if f == nil {
		return
	}
	s.offerWaiting()
	s.closeTrail()
	f.leave()
	f.work.Wait()
	s.updateClaims()
	for _, b := range s.list() {
		s.notifier.Always(fmt.Sprintf("sandbox %s is not in the store: it stays on this disk, and needs this server to start again", b.record.Load().ID))
	}
}

// repeat runs work at once, and then after each interval or wake.
func repeat(ctx context.Context, interval time.Duration, wake <-chan struct{}, work func()) {
	for ctx.Err() == nil {
		work()
		select {
		case <-time.After(interval):
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// call bounds one small exchange with the store, and does not wait for one that is known to be down.
func (f *fleetState) call(ctx context.Context, exchange func(context.Context) error) error {
	if !f.isUp.Load() {
		return errStoreDown
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := exchange(ctx)
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrChanged) {
		return err
	}
	return elsewhere{problem{http.StatusServiceUnavailable, err.Error()}}
}

// confirm comes before anything is removed here because the store lacks it.
func (f *fleetState) confirm() error {
	return f.call(context.Background(), func(ctx context.Context) error { return f.sealed.Confirm(ctx, *f.storeID.Load()) })
}

// sharedPath needs a store that has been up.
func (f *fleetState) sharedPath(name string) string {
	return f.folder.path(sharedFolder, *f.storeID.Load()+"/"+name)
}

// holds reports whether a sandbox is on this server.
func (s *Server) holds(id string) bool { return s.find(id) != nil }

// warmFor names what starts quickly here: profiles with a guest in their pool, and templates and snapshots that are on the disk.
func (s *Server) warmFor() []string {
	var names []string
	for name, p := range s.profiles {
		if len(p.warm) > 0 {
			names = append(names, name)
		}
	}
	for _, who := range s.keys {
		names = append(names, who.templates.OnDisk()...)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, r := range s.snapshots {
		names = append(names, id)
		if name, _, isNamed := strings.Cut(r.Name, ":"); isNamed {
			names = append(names, name)
		}
	}
	return names
}
