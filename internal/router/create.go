package router

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"postern/internal/fleet"
)

const baseProfile = "base"

// An order is a create call.
type order struct {
	*call
	// template is in lower case, and has no tag.
	template string
	// turn is nil with no Idempotency-Key.
	turn *turn
}

func create(c *call) (*http.Response, error) {
	var asked struct{ TemplateID, Profile string }
	_ = json.Unmarshal(c.content, &asked) // The server says what is wrong with it.
	o := order{call: c}
	o.template, _, _ = strings.Cut(strings.ToLower(cmp.Or(asked.TemplateID, asked.Profile, baseProfile)), ":")
	servers := c.rt.servers.place(c.key, o.template)
	key := c.Header.Get("Idempotency-Key")
	if key == "" || len(servers) == 0 {
		return o.place(servers)
	}
	var err error
	o.turn, err = c.takeTurn(key, servers[0])
	if err != nil {
		return nil, err
	}
	defer o.turn.end()
	for _, note := range o.turn.earlier {
		response, err := o.findEarlier(note)
		if !errors.Is(err, errNoEarlier) {
			return response, err
		}
	}
	return o.place(servers)
}

// place offers the sandbox to each server in turn, until one takes it.
func (o order) place(servers []*server) (*http.Response, error) {
	var all refusal
	full := 0
	for _, s := range servers {
		response, err := o.sendNoted(s)
		refused, ok := errors.AsType[refusal](err)
		if !ok {
			return response, err
		}
		all = all.join(refused)
		if refused.Status == http.StatusTooManyRequests {
			full++
		}
		if full == maxFullServers {
			break
		}
	}
	if full > 0 {
		// The server's own words follow, since Harbor looks for them.
		return nil, problem{http.StatusTooManyRequests, "no server of the fleet has room: " + all.Message}
	}
	if name := o.rt.servers.awayWith(o.template); name != "" {
		return nil, outOfReach(name)
	}
	return nil, cmp.Or(all, errNoServer)
}

// sendNoted says where a create is going before it goes, so that the next with its key looks there even if this router dies.
func (o order) sendNoted(s *server) (*http.Response, error) {
	if o.turn == nil {
		return o.send(s)
	}
	o.turn.announce(s)
	response, err := o.send(s)
	if errors.As(err, new(refusal)) {
		o.turn.outcome = fleet.Note{}
	}
	if err != nil || response.StatusCode != http.StatusCreated {
		return response, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxSandbox))
	if err != nil {
		return nil, err
	}
	var made struct{ SandboxID string }
	_ = json.Unmarshal(content, &made) // With no id, the server is asked again.
	o.turn.outcome.Sandbox = made.SandboxID
	return withContent(response.StatusCode, response.Header, content), nil
}

var errNoEarlier = errors.New("no earlier create has left a sandbox")

// findEarlier answers with the sandbox that an earlier create with this key has made, wherever that is by now.
func (o order) findEarlier(note fleet.Note) (*http.Response, error) {
	o.turn.outcome = note
	if note.Sandbox != "" {
		response, err := o.get("/sandboxes/" + note.Sandbox).toHolder(note.Sandbox)
		if err == nil && response.StatusCode == http.StatusNotFound {
			response.Body.Close()
			return nil, errNoEarlier
		}
		if err == nil && response.StatusCode == http.StatusOK {
			response.StatusCode = http.StatusCreated
		}
		return response, err
	}
	// Nobody heard how it ended. That server knows, and makes at most one sandbox for the key.
	o.rt.servers.await(o.Context(), note.Server)
	s := o.rt.servers.named(note.Server)
	if s == nil || !s.isUp && time.Since(s.seen) > silence {
		return nil, errNoEarlier
	} else if !s.isUp {
		return nil, outOfReach(note.Server)
	}
	response, err := o.sendNoted(s)
	if errors.Is(err, outOfReach(s.Name)) {
		o.turn.outcome = note
	} else if errors.As(err, new(refusal)) {
		return nil, errNoEarlier
	}
	return response, err
}

func withContent(status int, header http.Header, content []byte) *http.Response {
	return &http.Response{StatusCode: status, Header: header, ContentLength: int64(len(content)), Body: io.NopCloser(bytes.NewReader(content))}
}

func (s *server) isWarmFor(template string) bool {
	_, found := slices.BinarySearch(s.Warm, template)
	return found
}
