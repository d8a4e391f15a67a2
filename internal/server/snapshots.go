//go:build linux

package server

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"postern/internal/server/template"
)

type snapshotView struct {
	// ID is its name if it has one, as on E2B.
	ID      string   `json:"snapshotID"`
	Names   []string `json:"names"`
	Sandbox string   `json:"sandboxID"`
	// A router merges lists by this.
	TakenAt time.Time `json:"createdAt"`
}

func viewSnapshot(r *record) snapshotView {
	v := snapshotView{cmp.Or(r.Name, r.ID), []string{}, r.Source, r.TakenAt}
	if r.Name != "" {
		v.Names = append(v.Names, r.Name)
	}
	return v
}

func withTag(ref template.Ref) string { return ref.Name + ":" + cmp.Or(ref.Tag, template.DefaultTag) }

// newSnapshotName returns NAME:TAG, or "" for none. A name means one thing to a key: a profile, a template or snapshots.
func (s *Server) newSnapshotName(who *caller, asked string) (string, error) {
	if asked == "" {
		return "", nil
	}
	ref, err := template.ParseRef(asked)
	if err != nil {
		return "", err
	}
	_, noTemplate := who.templates.Find(ref.Name)
	isID := slices.ContainsFunc(s.snapshotsOf(who), func(r *record) bool { return r.ID == ref.Name })
	if who.profileNamed(ref.Name) != "" || noTemplate == nil || isID {
		return "", problem{http.StatusBadRequest, ref.Name + " is a profile, a template or an id: give the snapshot another name"}
	}
	return withTag(ref), nil
}

// snapshotCall replaces an earlier snapshot of the same name, once the new one is stored.
func (s *Server) snapshotCall(c call, in struct {
	Name string
	memory
}) (snapshotView, error) {
	s.learnFromFleet(c.Context(), c.who)
	name, err := s.newSnapshotName(c.who, in.Name)
	if err == nil {
		err = s.takeStoredPlace(withinLimit)
	}
	if err != nil {
		return snapshotView{}, err
	}
	defer s.images.hold()()
	dir, r, err := s.copy(c.box, "snapshot", in.keepsMemory())
	if err == nil {
		r.Source, r.ID, r.Token = r.ID, s.newID(), ""
		r.Name, r.TakenAt = name, time.Now().UTC()
		err = s.store.keep(dir, snapshotFolder, &r)
	}
	if err != nil {
		s.stored.release()
		return snapshotView{}, err
	}
	s.mu.Lock()
	s.snapshots[r.ID] = &r
	s.mu.Unlock()
	s.offerSnapshotIfUp(&r)
	if named := s.findSnapshots(c.who, name); len(named) > 1 {
		_, err = s.removeSnapshots(c.who, named[1:])
	}
	return viewSnapshot(&r), err
}

// snapshotsOf returns the newest first.
func (s *Server) snapshotsOf(who *caller) []*record {
	s.mu.Lock()
	byID := maps.Clone(s.snapshots)
	s.mu.Unlock()
	for _, shelf := range who.shared.snapshots.last() {
		byID[shelf.Record.ID] = cmp.Or(byID[shelf.Record.ID], &shelf.Record)
	}
	all := slices.DeleteFunc(slices.Collect(maps.Values(byID)), func(r *record) bool { return r.Owner != who.name })
	slices.SortFunc(all, func(a, b *record) int { return b.TakenAt.Compare(a.TakenAt) })
	return all
}

// findSnapshots takes an id or NAME[:TAG]. There are several only while one replaces another, or after a crash then.
func (s *Server) findSnapshots(who *caller, name string) []*record {
	ref, err := template.ParseRef(name)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(s.snapshotsOf(who), func(r *record) bool { return r.ID != name && r.Name != withTag(ref) })
}

// findSnapshot returns nil unless who has one of that id or name. A profile that the operator adds later takes its name.
func (s *Server) findSnapshot(who *caller, name string) *record {
	if found := s.findSnapshots(who, name); len(found) > 0 && !slices.Contains(who.Profiles, name) {
		return found[0]
	}
	return nil
}

// answersTo takes an id, NAME:TAG, or NAME for each of its tags.
func (r *record) answersTo(name string) bool {
	name = strings.ToLower(name)
	return r.ID == name || r.Name == name || strings.HasPrefix(r.Name, name+":")
}

func (s *Server) isSnapshotName(who *caller, name string) bool {
	return slices.ContainsFunc(s.snapshotsOf(who), func(r *record) bool { return r.answersTo(name) })
}

func (s *Server) listSnapshots(c call, _ none) ([]snapshotView, error) {
	s.learnFromFleet(c.Context(), c.who)
	source, name := c.FormValue("sandboxID"), c.FormValue("name")
	all := []snapshotView{}
	for _, r := range s.snapshotsOf(c.who) {
		if (source == "" || source == r.Source) && (name == "" || r.answersTo(name)) {
			all = append(all, viewSnapshot(r))
		}
	}
	return all, nil
}

func (s *Server) pageOfSnapshots(c call, _ none) ([]snapshotView, error) {
	all, err := s.listSnapshots(c, none{})
	return newestFirst(c, all, func(v snapshotView) time.Time { return v.TakenAt }), err
}

func (s *Server) deleteSnapshot(c call, _ none) (none, error) {
	s.learnFromFleet(c.Context(), c.who)
	removed, err := s.removeSnapshots(c.who, s.findSnapshots(c.who, c.PathValue("snapshot")))
	if removed == 0 && err == nil {
		return none{}, elsewhere{problem{http.StatusNotFound, "the snapshot was not found"}}
	}
	return none{}, err
}

// removeSnapshots passes over those that another call has removed meanwhile.
func (s *Server) removeSnapshots(who *caller, all []*record) (removed int, err error) {
	for _, r := range all {
		wasThere, err := s.removeSnapshot(who, r.ID)
		if err != nil {
			return removed, err
		}
		if wasThere {
			removed++
		}
	}
	return removed, nil
}

func (s *Server) removeSnapshot(who *caller, id string) (wasThere bool, err error) {
	defer lockName(&s.moving, id)()
	wasShared, err := s.unshareSnapshot(who, id)
	if err != nil {
		return false, err
	}
	wasHere, err := s.dropSnapshot(id)
	return wasShared || wasHere, err
}

// dropSnapshot removes this server's copy.
func (s *Server) dropSnapshot(id string) (wasHere bool, err error) {
	s.mu.Lock()
	wasHere = s.snapshots[id] != nil
	delete(s.snapshots, id)
	s.mu.Unlock()
	if !wasHere {
		return false, nil
	}
	defer s.fleet.unmarkShared(id)
	return true, s.unstore(snapshotFolder, id)
}
