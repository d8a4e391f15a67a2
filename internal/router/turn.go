package router

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"postern/internal/fleet"
)

const (
	// keepers is how many servers remember an Idempotency-Key. With two, one of them may leave, restart or be new.
	keepers     = 2
	noteTimeout = 5 * time.Second
)

// A turn is the right to create the sandbox of one Idempotency-Key. Every router asks the same servers for it, in the same order.
// Those have nothing to do with where the sandbox goes.
type turn struct {
	key, holder string
	held        []heldTurn
	// ctx outlasts the call, until the outcome is noted.
	ctx    context.Context
	cancel context.CancelFunc

	// earlier has what the keepers knew, and noted the server that all of them now name, or "".
	earlier []fleet.Note
	noted   string
	// outcome is what they are told at the end.
	outcome fleet.Note
}

type heldTurn struct {
	link   *link
	answer io.ReadCloser
}

// takeTurn waits for other creates with this key. If there was none before, it notes that this one goes to first.
func (c *call) takeTurn(key string, first *server) (*turn, error) {
	t := &turn{key: fleet.KeyDigest(c.keyName + " " + key), holder: rand.Text(), noted: first.Name}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	defer context.AfterFunc(c.Context(), t.cancel)()
	for _, s := range c.rt.servers.byHash(t.key) {
		if len(t.held) < keepers {
			t.takeAt(s.link, fleet.Note{Server: first.Name})
		}
	}
	if len(t.held) == 0 || t.ctx.Err() != nil {
		t.cancel()
		return nil, errNoServer
	}
	// A note that names the sandbox is the better one.
	slices.SortStableFunc(t.earlier, func(a, b fleet.Note) int { return len(b.Sandbox) - len(a.Sandbox) })
	return t, nil
}

// takeAt passes over a server that does not answer.
func (t *turn) takeAt(keeper *link, first fleet.Note) {
	response, err := keeper.ask(t.ctx, http.MethodPost, t.address(first)) // It is open until the turn ends.
	if err != nil {
		return
	}
	var earlier fleet.Note
	if err := json.NewDecoder(io.LimitReader(response.Body, maxRefusal)).Decode(&earlier); err != nil {
		response.Body.Close()
		return
	}
	t.held = append(t.held, heldTurn{keeper, response.Body})
	if earlier != (fleet.Note{}) && !slices.Contains(t.earlier, earlier) {
		t.earlier, t.noted = append(t.earlier, earlier), ""
	}
}

func (t *turn) address(note fleet.Note) string {
	return fleet.TurnPath + "?" + url.Values{"key": {t.key}, "holder": {t.holder}, "server": {note.Server}, "sandbox": {note.Sandbox}}.Encode()
}

// announce notes that the create is about to go to s.
func (t *turn) announce(s *server) {
	t.outcome = fleet.Note{Server: s.Name}
	if t.noted != s.Name {
		t.noted = s.Name
		t.tell(http.MethodPut)
	}
}

// tell passes over a keeper that fails, which has lost the note anyway.
func (t *turn) tell(method string) {
	ctx, cancel := context.WithTimeout(t.ctx, noteTimeout)
	defer cancel()
	for _, held := range slices.Backward(t.held) {
		if response, err := held.link.ask(ctx, method, t.address(t.outcome)); err == nil {
			response.Body.Close()
		}
	}
}

// end does not keep the caller waiting. The next create with this key waits for it at the keepers.
func (t *turn) end() {
	go func() {
		defer t.cancel()
		t.tell(http.MethodDelete)
		defer time.AfterFunc(noteTimeout, t.cancel).Stop()
		for _, held := range t.held {
			_, _ = io.Copy(io.Discard, held.answer) // That frees the connection for another call.
			held.answer.Close()
		}
	}()
}
