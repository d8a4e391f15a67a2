//go:build linux

package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"postern/internal/fleet/parcel"
	"postern/internal/fleet/store"
	"postern/internal/server/template"
	"postern/internal/stored"
)

// A sharedByKey is what this server knows of one key's snapshots and templates in the store.
type sharedByKey struct {
	snapshots index[shelf]
	templates index[templateShelf]
	// building has the builds that are not shared yet.
	building sync.Map
	// hasNews says that a template here may differ from the store's.
	hasNews atomic.Bool

	sending    sync.Mutex // guards what follows, and is held while files are sent
	retryAfter time.Time
	// sent has the files of builds that no shelf names yet.
	sent map[string]parcel.Parcel

	mu sync.Mutex // guards agreed
	// agreed has each template as it was when this server and the store last had the same. It is nil until it is read from the disk.
	agreed map[string]templateShelf
}

// A templateShelf is a template in the store, with its builds that are ready.
type templateShelf struct {
	Version  int                      `json:"version"`
	Template template.Template        `json:"template"`
	Builds   map[string]parcel.Parcel `json:"builds"`
	// Object is the version of the object that it was read from, or written to.
	Object string `json:"object,omitempty"`
}

func templatesIn(owner string) string { return "templates/" + owner + "/" }

// loadAgreed needs who.shared.mu.
func (f *fleetState) loadAgreed(who *caller) {
	if who.shared.agreed != nil {
		return
	}
	who.shared.agreed = map[string]templateShelf{}
	paths, _ := filepath.Glob(f.sharedPath(templatesIn(who.name) + "t*")) // The pattern is valid.
	for _, path := range paths {
		var agreed templateShelf
		// Without it, both sides' builds are kept.
		if content, err := os.ReadFile(path); err == nil && json.Unmarshal(content, &agreed) == nil {
			who.shared.agreed[filepath.Base(path)] = agreed
		}
	}
}

// agree needs who.shared.mu. A shelf with no object says that neither side has the template.
func (f *fleetState) agree(who *caller, id string, agreed templateShelf) error {
	path := f.sharedPath(templatesIn(who.name) + id)
	if agreed.Object == "" {
		delete(who.shared.agreed, id)
		return os.RemoveAll(path)
	}
	content, err := json.Marshal(agreed)
	if err != nil {
		return err
	}
	who.shared.agreed[id] = agreed
	return stored.WriteFile(path, content)
}

// learnTemplates applies to this server's templates what has changed in the store.
func (s *Server) learnTemplates(ctx context.Context, who *caller) error {
	f, shared := s.fleet, &who.shared
	shared.mu.Lock()
	defer shared.mu.Unlock()
	err := shared.templates.refresh(ctx, f, templatesIn(who.name), func(ctx context.Context, id string) (templateShelf, error) {
		found, version, err := readSealed[templateShelf](ctx, f, templatesIn(who.name)+id)
		found.Object = version
		return found, err
	})
	if err != nil {
		return err
	}
	f.loadAgreed(who)
	listed := shared.templates.all()
	for _, id := range slices.Concat(slices.Collect(maps.Keys(listed)), slices.Collect(maps.Keys(shared.agreed))) {
		theirs, isListed := listed[id]
		if theirs.err != nil || theirs.value.Object == shared.agreed[id].Object || !isListed && f.confirm() != nil {
			continue
		}
		if err := who.templates.Merge(id, shared.agreed[id].Template, theirs.value.Template); err != nil {
			return err
		}
		shared.hasNews.Store(true)
		if err := f.agree(who, id, theirs.value); err != nil {
			return err
		}
	}
	return nil
}

// learnFromFleet lets a call go on with what is known, if the store is down.
func (s *Server) learnFromFleet(ctx context.Context, who *caller) {
	if s.fleet == nil || !s.fleet.isUp.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := errors.Join(s.learnSnapshots(ctx, who), s.learnTemplates(ctx, who)); err != nil && !errors.Is(err, context.Canceled) {
		s.notifier.Print(fmt.Sprintf("key %s may see old snapshots and templates: %v", who.name, err))
	}
}

// shareTemplates writes to the store what has changed here.
func (s *Server) shareTemplates(who *caller) {
	f, shared := s.fleet, &who.shared
	shared.sending.Lock()
	defer shared.sending.Unlock()
	if !f.isUp.Load() || time.Now().Before(shared.retryAfter) && !s.draining.Load() || !shared.hasNews.Swap(false) {
		return
	}
	shared.mu.Lock()
	f.loadAgreed(who)
	agreed, ours := maps.Clone(shared.agreed), who.templates.Finished()
	shared.mu.Unlock()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(ours)), maps.Keys(agreed))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if ours[id].Equal(agreed[id].Template) || who.templates.IsUnread(id) {
			continue
		}
		err := s.shareTemplate(who, id, ours[id], agreed[id])
		if errors.Is(err, store.ErrChanged) {
			s.learnFromFleet(context.Background(), who)
		} else if err != nil {
			shared.retryAfter = time.Now().Add(f.retryAfter())
			s.notifier.Print(fmt.Sprintf("template %s of key %s has changed only on this disk for now: %v", id, who.name, err))
		}
		if err != nil {
			shared.hasNews.Store(true)
		}
	}
}

// shareTemplate needs who.shared.sending. A template with no build is deleted.
func (s *Server) shareTemplate(who *caller, id string, ours template.Template, agreed templateShelf) error {
	f, name := s.fleet, templatesIn(who.name)+id
	next := templateShelf{Version: shelfVersion, Template: ours, Builds: map[string]parcel.Parcel{}}
	for _, b := range ours.Builds {
		files, err := s.sendBuild(who, b.ID, agreed.Builds[b.ID])
		if err != nil {
			return err
		}
		next.Builds[b.ID] = files
	}
	sealed, err := seal(f, name, next)
	if err != nil {
		return err
	}
	who.shared.mu.Lock()
	defer who.shared.mu.Unlock()
	err = f.call(context.Background(), func(ctx context.Context) (err error) {
		if len(ours.Builds) == 0 {
			return f.bucket.Delete(ctx, name)
		}
		next.Object, err = f.bucket.Swap(ctx, name, sealed, agreed.Object)
		return err
	})
	if err != nil {
		return err
	}
	for build, files := range agreed.Builds {
		if next.Builds[build] == nil {
			f.discard(files)
		}
	}
	maps.DeleteFunc(who.shared.sent, func(build string, _ parcel.Parcel) bool { return next.Builds[build] != nil })
	return f.agree(who, id, next)
}

func (s *Server) sendBuild(who *caller, build string, inStore parcel.Parcel) (parcel.Parcel, error) {
	if inStore != nil {
		return inStore, nil
	} else if files := who.shared.sent[build]; files != nil {
		return files, nil
	}
	ctx, cancel := s.fleet.whileUp(context.Background(), transferTimeout)
	defer cancel()
	if err := who.templates.CheckBuild(build); err != nil {
		return nil, err
	}
	folder := who.templates.FolderOf(build)
	files, err := s.fleet.post.Send(ctx, string(folder), func(path string) bool {
		return strings.HasPrefix(filepath.Join(string(folder), path), folder.Image()+"/")
	})
	if err != nil {
		return nil, err
	}
	if who.shared.sent == nil {
		who.shared.sent = map[string]parcel.Parcel{}
	}
	who.shared.sent[build] = files
	return files, nil
}

// thenShare returns the work of a build, followed by sending it to the store.
func (s *Server) thenShare(who *caller, build string, work func()) func() {
	if s.fleet == nil {
		return work
	}
	who.shared.building.Store(build, true)
	return func() {
		defer who.shared.building.Delete(build)
		work()
		who.shared.hasNews.Store(true)
		s.shareTemplates(who)
	}
}

// inStepWithFleet has each route about templates see what other servers have done, and show them what it does.
func (s *Server) inStepWithFleet(routes map[string]http.HandlerFunc) map[string]http.HandlerFunc {
	if s.fleet == nil {
		return routes
	}
	for pattern, handle := range routes {
		// A build's status is asked for several times a second, and is this server's alone.
		if strings.HasSuffix(pattern, "/status") {
			continue
		}
		routes[pattern] = func(w http.ResponseWriter, r *http.Request) {
			who := s.keys.find(r)
			if who != nil {
				s.learnFromFleet(r.Context(), who)
			}
			handle(w, r)
			if who != nil && r.Method != http.MethodGet {
				s.shareSoon(who)
			}
		}
	}
	return routes
}

// shareSoon does not wait long for a build that is being sent. The short answer before it leaves only once it has returned.
func (s *Server) shareSoon(who *caller) {
	who.shared.hasNews.Store(true)
	if who.shared.sending.TryLock() {
		who.shared.sending.Unlock()
		s.shareTemplates(who)
	}
}

// fetchOrigin makes sure that this server has the snapshot or the template of that name, if the fleet has one.
func (s *Server) fetchOrigin(ctx context.Context, who *caller, name string) error {
	if s.fleet == nil || name == "" || slices.Contains(who.Profiles, name) {
		return nil
	}
	s.learnFromFleet(ctx, who)
	if snapshot := s.findSnapshot(who, name); snapshot != nil {
		return s.fetchSnapshot(who, snapshot.ID)
	}
	id, build := who.templates.Identify(name)
	who.shared.mu.Lock()
	files := who.shared.agreed[id].Builds[build]
	who.shared.mu.Unlock()
	if files == nil {
		return nil
	}
	return s.fetchFolder(files, string(who.templates.FolderOf(build)))
}
