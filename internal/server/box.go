//go:build linux

package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"postern/audit"
	"postern/internal/build"
	"postern/internal/machine"
	"postern/internal/machine/space"
	"postern/internal/sandbox"
	"postern/internal/server/template"
)

const (
	defaultLife = 5 * time.Minute
	longestLife = 24 * time.Hour

	// Harbor waits and tries again only if it finds "maximum number of concurrent".
	tooManyRunning = "this server runs its maximum number of concurrent sandboxes, %d: kill one, or try again later"
	tooManyStored  = "this server stores its %d paused sandboxes and snapshots already: delete one"
)

// A box is a sandbox as callers know it, running or paused.
type box struct {
	// mu is held through each change of state. Readers need only the atomics.
	mu     sync.Mutex
	record atomic.Pointer[record]
	// live is nil while it is paused to disk, and once it is gone.
	live atomic.Pointer[live]
	// suspended means paused in place, with no VMM to store it.
	suspended, gone atomic.Bool
	// pausing is set while it is being stored.
	pausing atomic.Bool
	// away means that it is in the fleet's store, and not listed here. Such a box has only a summary of its record.
	away atomic.Bool
	// announced means that the store has its claim, and mayHaveClaim that a write of one has been tried.
	announced, mayHaveClaim atomic.Bool
	// unsettled means that only the store can say whether the copy on this disk still counts. Changing it needs mu.
	unsettled atomic.Bool
	// offerAfter is the earliest time to send it to the store. It needs mu.
	offerAfter time.Time
	timer      *time.Timer
	usage      usageLog
}

type live struct {
	*sandbox.Sandbox
	// sealed is closed when its log is.
	sealed chan struct{}
	// guestCalls are those that go to its agent, and unsent the bytes of commands on their way there.
	guestCalls slots
	unsent     *semaphore.Weighted
	// isPauseOverdue says that an automatic pause waits for room. It needs the mu of its box.
	isPauseOverdue bool
}

func newLive(started *sandbox.Sandbox) *live {
	l := &live{Sandbox: started, sealed: make(chan struct{}), unsent: semaphore.NewWeighted(maxUnsent)}
	l.guestCalls.limit = maxGuestCalls
	return l
}

func newBox(r record) *box {
	b := &box{}
	b.record.Store(&r)
	return b
}

// change needs mu.
func (b *box) change(edit func(*record)) {
	r := *b.record.Load()
	edit(&r)
	b.record.Store(&r)
}

func (b *box) isPaused() bool { return b.live.Load() == nil || b.suspended.Load() || b.pausing.Load() }

// end returns once a running guest is gone.
func (b *box) end(ending sandbox.Ending) {
	if l := b.live.Load(); l != nil {
		l.Guest.Stop(ending)
		<-l.sealed
	}
}

func (s *Server) profileFor(who *caller, name string) (*profile, error) {
	if p := s.profiles[name]; p != nil && slices.Contains(who.Profiles, name) {
		return p, nil
	}
	return nil, elsewhere{problem{http.StatusForbidden, fmt.Sprintf("this key has no template %.64q: it may use the profiles %v and its own templates and snapshots", name, who.Profiles)}}
}

// An origin is what a guest starts from. Its zero value is the profile's image.
type origin struct {
	// snapshot is the folder of a stored guest.
	snapshot string
	template *template.Launch
}

// create starts a new sandbox.
func (s *Server) create(ctx context.Context, who *caller, r record, from origin, life time.Duration) (*box, error) {
	r.Owner, r.Token, r.StartedAt = who.name, rand.Text(), time.Now().UTC()
	// A copy takes none of these from its parent.
	r.ID, r.Source, r.Name, r.TakenAt = "", "", "", time.Time{}
	r.Runs, r.LogUse, r.Hold = 0, sandbox.LogUse{}, ""
	b := newBox(r)
	b.mu.Lock()
	defer b.mu.Unlock()
	return b, s.start(ctx, who, b, from, life)
}

// start needs b.mu.
func (s *Server) start(ctx context.Context, who *caller, b *box, from origin, life time.Duration) error {
	r, began := *b.record.Load(), time.Now()
	p, err := s.profileFor(who, r.Profile)
	if err == nil {
		err = p.checkLife(life)
	}
	if err == nil {
		err = p.checkRoom()
	}
	if err == nil {
		err = s.takePlace()
	}
	if err != nil {
		return err
	}
	started, err := s.startSandbox(ctx, p, &r, from)
	if err != nil {
		// A resume that failed may have added to the log too.
		b.change(func(stored *record) { stored.LogUse, stored.Runs = r.LogUse, r.Runs })
		s.running.release()
		return err
	}
	info := started.Guest.Machine().Info()
	r.CPUs, r.MemoryMB, r.DiskMB, r.State = info.CPUs, info.MemoryBytes>>20, info.DiskBytes>>20, nil
	r.Image, r.DiskOnly, r.Moved = info.Image, nil, 0
	l := newLive(started)
	b.record.Store(&r)
	b.live.Store(l)
	s.setLife(b, p.orDefault(life))
	s.mu.Lock()
	s.boxes[r.ID] = b
	s.mu.Unlock()
	if from.template != nil {
		_ = s.keepImage(l) // The template may be deleted while it runs. Only a pause without memory needs this, and says so.
	}
	go s.cleanUpAfter(b, l)
	s.fleet.noteChange()
	s.metrics.starts.Observe(time.Since(began).Seconds())
	return nil
}

// takePlace counts one more running sandbox. A drain waits for all that are counted.
func (s *Server) takePlace() error {
	err := s.running.take(tooManyRunning)
	switch {
	case s.draining.Load():
		if err == nil {
			s.running.release()
		}
		return errDraining
	case err != nil:
		return elsewhere{err}
	default:
		return nil
	}
}

func (s *Server) startSandbox(ctx context.Context, p *profile, r *record, from origin) (*sandbox.Sandbox, error) {
	if from.snapshot != "" {
		if err := s.store.checkWithImage(from.snapshot, r); err != nil {
			return nil, problem{http.StatusConflict, fmt.Sprintf("what is stored cannot be used (%v): delete it, or have the operator restore the file", err)}
		}
	}
	var guest *sandbox.Guest
	var err error
	isRestored := from.snapshot != "" && r.DiskOnly == nil
	switch {
	case isRestored:
		guest, err = p.NewGuest(ctx, cmp.Or(r.ID, s.newID()), r.State)
	case from.snapshot != "":
		guest, err = p.boot(ctx, cmp.Or(r.ID, s.newID()), s.storedDisk(from.snapshot, r), r.State)
	case from.template != nil:
		r.Startup = from.template.Startup
		guest, err = p.boot(ctx, s.newID(), &from.template.Disk, nil)
	default:
		guest, err = p.take(ctx, s.newID)
	}
	if err != nil {
		return nil, err
	}
	order := sandbox.Order{Caller: recorded(r.Owner), Metadata: r.Metadata, Narrowing: r.Narrowing, IsResume: r.ID != "", LogUse: r.LogUse}
	if from.template != nil {
		order.Template = from.template.Name + ":" + from.template.Build
	}
	r.ID = guest.ID
	order.Stream = s.nextStream(r)
	opened, err := guest.Open(ctx, order)
	if err != nil {
		return nil, err
	}
	if isRestored {
		err = guest.Restore(from.snapshot)
	}
	if err == nil {
		err = opened.Begin()
	}
	if err == nil && !isRestored && r.Startup != (build.Startup{}) {
		err = r.Startup.Run(ctx, opened, withVariables(guest.Defaults(), r.Env), nil)
	}
	if err == nil {
		err = opened.StartProtection(ctx)
	}
	if err != nil {
		err = opened.End(sandbox.Failure(err))
		r.LogUse = opened.LogUse()
		return nil, err
	}
	return opened, nil
}

func withVariables(command machine.Command, env map[string]string) machine.Command {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		command.Env = append(command.Env, name+"="+env[name])
	}
	return command
}

// nextStream is the id for a first run, and then ID_2 and so on. A resume that failed has used a name too.
func (s *Server) nextStream(r *record) string {
	for r.Runs++; r.Runs > 1; r.Runs++ {
		name := fmt.Sprint(r.ID, "_", r.Runs)
		if !s.hasStream(name) {
			return name
		}
	}
	return r.ID
}

// cleanUpAfter waits for a guest to end, however it does, and frees what it held.
func (s *Server) cleanUpAfter(b *box, l *live) {
	go func() {
		<-l.Guest.Machine().Done()
		l.Guest.Stop(sandbox.Failure(l.Guest.Machine().Err()))
	}()
	ending := l.Guest.Wait()
	s.compareAtEnd(b, l, ending)
	if err := l.End(ending); err != nil {
		s.notifier.Print(fmt.Sprintf("sandbox %s: %v", l.Guest.ID, err))
	}
	if ending.Outcome != audit.Paused {
		s.forget(b)
	}
	b.live.Store(nil)
	s.running.release()
	close(l.sealed)
	s.sweepImages()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.live.Load() == nil {
		b.timer.Stop()
	}
}

func (s *Server) forget(b *box) {
	b.gone.Store(true)
	s.unlist(b)
	s.noteEndOnceCopied(b)
}

func (s *Server) unlist(b *box) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.boxes, b.record.Load().ID)
}

// longest is the profile's --timeout, which bounds each run.
func (p *profile) longest() time.Duration { return cmp.Or(p.Options().Task.Timeout, longestLife) }

func (p *profile) checkLife(life time.Duration) error {
	if life < 0 || life > p.longest() {
		return problem{http.StatusBadRequest, fmt.Sprintf("the timeout must be between 0 and %.0f seconds", p.longest().Seconds())}
	}
	return nil
}

// setLife needs b.mu.
func (s *Server) setLife(b *box, life time.Duration) {
	b.change(func(r *record) { r.EndAt = time.Now().UTC().Add(life) })
	if b.timer != nil {
		b.timer.Stop()
	}
	b.timer = time.AfterFunc(life, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		r := b.record.Load()
		if b.isPaused() || time.Now().Before(r.EndAt) {
			return
		}
		reason := "its timeout passed"
		if r.AutoPause {
			err := s.pause(b, !r.AutoPauseDropsMemory || !b.live.Load().canDropMemory(), pastLimit)
			if err == nil || errors.Is(err, errGone) {
				return
			}
			if space.IsFull(err) {
				s.putOffPause(b, err)
				return
			}
			reason += ", and it could not be paused: " + err.Error()
			s.notifier.Always(fmt.Sprintf("sandbox %s is lost: %s", r.ID, reason))
		}
		b.end(sandbox.Ending{Outcome: audit.Timeout, Exit: sandbox.ExitTimeout, Reason: reason})
	})
}

func (p *profile) orDefault(life time.Duration) time.Duration {
	return cmp.Or(life, min(defaultLife, p.longest()))
}
