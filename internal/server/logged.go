//go:build linux

package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/trail"
	"postern/internal/fleet"
)

const (
	// gatheredFolder has the streams that are being read from other servers' trails.
	gatheredFolder = "gathered"
	// Up to maxGatherings sandboxes' streams are fetched at once, each within gatherTimeout.
	maxGatherings = 4
	gatherTimeout = 5 * time.Minute
)

var errRead = errors.New("all is read")

// A history is where a sandbox's streams are. Its zero value says that all are in this server's folder.
type history struct {
	// streams has them all in order, if some may be elsewhere.
	streams auditlog.History
	// pausedIn and pausedAt name the record at which the sandbox was stored, if it is paused.
	pausedIn string
	pausedAt uint64
	// doubt says why a later run may be missing.
	doubt error
	// scratch is the folder of those that came from the store.
	scratch string
}

func (h history) discard() {
	if h.scratch != "" {
		os.RemoveAll(h.scratch)
	}
}

// withHistory finds the streams of the route's sandbox, wherever it has run.
func (s *Server) withHistory(c call, use func(history) error) error {
	id := c.PathValue("logged")
	// A shorter one would be taken as the start of many.
	if !fleet.IsID(id) || len(id)-len(fleet.HomeOf(id)) != len(s.newID())-len(s.name) {
		return errGone
	}
	if err := c.who.logReaders.take(tooManyLogReaders); err != nil {
		return err
	}
	defer c.who.logReaders.release()
	if s.fleet == nil {
		return use(history{})
	}
	var h history
	defer func() { h.discard() }()
	err := s.findHistory(c, id, &h)
	if err == nil {
		err = use(h)
	}
	if errors.Is(err, errGone) {
		return s.referHome(c.Context(), id, err)
	}
	return err
}

// referHome is for a sandbox that may be so new that only the server which made it knows of it.
func (s *Server) referHome(ctx context.Context, id string, otherwise error) error {
	home := fleet.HomeOf(id)
	if home == s.name {
		return otherwise
	}
	if isAlive, _ := s.fleet.hasBeatenWithin(ctx, home, silence); isAlive { // Otherwise this server's answer stands.
		return misdirected(home)
	}
	return otherwise
}

func (s *Server) hasStream(name string) bool {
	_, err := os.Stat(filepath.Join(s.auditDir, name+".jsonl"))
	return err == nil
}

func (s *Server) findHistory(c call, id string, h *history) error {
	hasFirst := s.hasStream(id)
	b, whereabouts := s.lookUp(c.Context(), id, c.who)
	if whereabouts == nil {
		// A copy starts with the state of its source.
		if state := b.record.Load().State; state != nil && trail.IsStreamOf(state.Stream, id) {
			h.pausedIn, h.pausedAt = state.Stream, state.Seq
		}
	}
	isHere := whereabouts == nil && !b.away.Load()
	isLost := errors.As(whereabouts, new(lost))
	var others trail.Elsewhere
	var outage error
	switch {
	case errors.As(whereabouts, new(misdirected)):
		return whereabouts
	case whereabouts != nil && !isLost && !errors.Is(whereabouts, errGone):
		outage = whereabouts
	case isHere && hasFirst && b.record.Load().Hold == "":
		return nil // It has never left.
	default:
		outage = s.fleet.call(c.Context(), func(ctx context.Context) (err error) {
			others, err = s.trail.Locate(ctx, id, !hasFirst)
			return err
		})
	}
	if outage == nil && hasFirst && len(others) == 0 && !isLost && (h.pausedIn == "" || s.hasStream(h.pausedIn)) {
		return nil
	}
	folders, err := s.gather(c.Context(), id, others, h)
	if err != nil {
		return err
	}
	h.streams, err = auditlog.ReadHistory(id, append([]string{s.auditDir}, folders...))
	if err != nil {
		return err
	}
	return s.checkHistory(c, h, isHere, whereabouts, outage)
}

// checkHistory refuses one that lacks a run. whereabouts is what the claim said, and outage why the store was not asked.
func (s *Server) checkHistory(c call, h *history, isHere bool, whereabouts, outage error) error {
	last, hasRun := h.streams.LastRun()
	gap := h.streams.CheckWhole(h.pausedIn, h.pausedAt)
	isLost := errors.As(whereabouts, new(lost))
	switch {
	case outage != nil && (!hasRun || last.Caller != recorded(c.who.name) || gap != nil || !isHere && !last.IsFinal()):
		return outage
	case !hasRun && isLost:
		return whereabouts
	case !hasRun || last.Caller != recorded(c.who.name):
		return errGone
	case gap != nil:
		return problem{http.StatusConflict, gap.Error()}
	case isLost && last.IsSealed && !last.IsFinal():
		h.doubt = problem{http.StatusConflict, "its last run may be missing from the store, so it has no result: " + whereabouts.Error()}
	case errors.Is(whereabouts, errGone) && !last.IsSealed && filepath.Dir(last.Path) != filepath.Clean(s.auditDir):
		return s.referHome(c.Context(), c.PathValue("logged"), nil)
	}
	return nil
}

func (s *Server) gather(ctx context.Context, id string, others trail.Elsewhere, h *history) (folders []string, err error) {
	if len(others) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	select {
	case s.gatherings <- struct{}{}:
		defer func() { <-s.gatherings }()
	case <-ctx.Done():
		return nil, problem{http.StatusServiceUnavailable, "this server is busy reading other logs from the store: try again"}
	}
	parent := s.store.path(gatheredFolder, "")
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	h.scratch, err = os.MkdirTemp(parent, "")
	if err != nil {
		return nil, err
	}
	folders, err = s.trail.Gather(ctx, id, others, h.scratch)
	if errors.Is(err, trail.ErrDamaged) {
		return nil, problem{http.StatusConflict, err.Error()}
	} else if err != nil {
		return nil, problem{http.StatusServiceUnavailable, fmt.Sprintf("the sandbox's log cannot be read from the store: %v", err)}
	}
	return folders, nil
}

// eachLogged reads a sandbox's streams, if their first records name the caller.
func (s *Server) eachLogged(c call, h history, follow bool, visit func(*audit.Record, []byte) error) error {
	id, owned := c.PathValue("logged"), false
	visitOwned := func(r *audit.Record, line []byte) error {
		if r.Kind == audit.KindStart {
			owned = r.Caller == recorded(c.who.name)
		}
		if !owned {
			return errGone
		}
		return visit(r, line)
	}
	// Streams of several servers are read one after another, since their clocks differ.
	var done []string
	for _, stream := range h.streams {
		if filepath.Dir(stream.Path) == filepath.Clean(s.auditDir) && !stream.IsSealed && stream.Name == h.streams.LastName() {
			continue
		}
		if err := (auditlog.Query{Dir: stream.Path}).Each(c.Context(), visitOwned); err != nil {
			return err
		}
		done = append(done, stream.Name)
	}
	b := s.find(id)
	q := auditlog.Query{Dir: s.auditDir, Filter: auditlog.Filter{Sandboxes: []string{id}}, Follow: follow && b != nil && b.record.Load().Owner == c.who.name}
	ctx, stop := context.WithCancelCause(c.Context())
	defer stop(nil)
	lastRound := false
	q.Idle = func() {
		_ = http.NewResponseController(c.w).Flush() // A failure ends the request's context.
		if lastRound || !owned {
			stop(errRead)
		}
		lastRound = s.find(id) == nil || s.draining.Load()
	}
	err := q.Each(ctx, func(r *audit.Record, line []byte) error {
		if !trail.IsStreamOf(r.Sandbox, id) || slices.Contains(done, r.Sandbox) {
			return nil
		}
		return visitOwned(r, line)
	})
	if !owned {
		return errGone
	} else if errors.Is(context.Cause(ctx), errRead) {
		return nil
	}
	return err
}

// readLogged is eachLogged for a call that needs nothing else of the history.
func (s *Server) readLogged(c call, follow bool, visit func(*audit.Record, []byte) error) error {
	return s.withHistory(c, func(h history) error { return s.eachLogged(c, h, follow, visit) })
}
