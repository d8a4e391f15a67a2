//go:build linux

package server

import (
	"context"
	"net/http"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"postern/internal/fleet"
)

// maxNotes is how many Idempotency-Keys a server remembers for routers, at about 300 bytes each.
const maxNotes = 1 << 16

// turns serves [fleet.TurnPath]. Routers have no state, so those that are sent one Idempotency-Key meet here.
type turns struct {
	mu    sync.Mutex // guards what follows
	held  map[string]*turn
	notes *simplelru.LRU[string, fleet.Note]
}

type turn struct {
	holder string
	end    context.CancelFunc
	// free is closed once the next can be taken.
	free chan struct{}
}

func newTurns() *turns {
	notes, _ := simplelru.NewLRU[string, fleet.Note](maxNotes, nil) // The size is valid.
	return &turns{held: map[string]*turn{}, notes: notes}
}

func noteIn(r *http.Request) fleet.Note {
	return fleet.Note{Server: r.FormValue("server"), Sandbox: r.FormValue("sandbox")}
}

// take holds the turn no longer than its connection lasts, so a router that dies holds none.
func (t *turns) take(w http.ResponseWriter, r *http.Request) {
	ctx, end := context.WithCancel(r.Context())
	defer end()
	key, mine := r.FormValue("key"), &turn{r.FormValue("holder"), end, make(chan struct{})}
	earlier, ahead := t.tryTake(key, mine, noteIn(r))
	for ahead != nil {
		select {
		case <-ahead.free:
			earlier, ahead = t.tryTake(key, mine, noteIn(r))
		case <-ctx.Done():
			return
		}
	}
	reply(w, http.StatusOK, earlier)
	_ = http.NewResponseController(w).Flush() // A failure ends the context.
	<-ctx.Done()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.held, key)
	close(mine.free)
}

func (t *turns) tryTake(key string, mine *turn, first fleet.Note) (earlier fleet.Note, ahead *turn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ahead := t.held[key]; ahead != nil {
		return earlier, ahead
	}
	t.held[key] = mine
	earlier, _ = t.notes.Get(key)
	if earlier == (fleet.Note{}) {
		t.notes.Add(key, first)
	}
	return earlier, nil
}

func (t *turns) update(w http.ResponseWriter, r *http.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := r.FormValue("key")
	held := t.held[key]
	if held == nil || held.holder != r.FormValue("holder") {
		w.WriteHeader(http.StatusConflict)
		return
	}
	t.notes.Add(key, noteIn(r))
	if r.Method == http.MethodDelete {
		held.end()
	}
	w.WriteHeader(http.StatusNoContent)
}
