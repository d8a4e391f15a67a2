package router

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"postern/internal/fleet"
	"postern/internal/fleet/store"
)

// claimTimeout is short, since servers can say the same.
const claimTimeout = time.Second

func toSandbox(c *call) (*http.Response, error) { return c.toHolder(c.PathValue("id")) }

// toGuest takes commands, files and ports. A signed URL may name no sandbox, and then only its server knows it.
func toGuest(c *call) (*http.Response, error) {
	id, _, _ := fleet.TargetOf(c.Request, c.rt.config.Domain)
	if id != "" || !c.URL.Query().Has("signature") {
		return c.toHolder(id)
	}
	if err := c.rt.signedSearches.take(); err != nil {
		return nil, err
	}
	defer c.rt.signedSearches.release()
	return c.inTurn(c.rt.servers.byRoom(""))
}

// toLog starts at the server that last ran the sandbox. These routes also answer for one that is gone, so they name no holder.
func toLog(c *call) (*http.Response, error) {
	id := c.PathValue("id")
	if fleet.IsID(id) {
		if response, err := c.get("/sandboxes/" + id).toHolder(id); err == nil {
			response.Body.Close()
		}
	}
	servers := c.rt.servers.byRoom(c.key)
	for _, name := range []string{fleet.HomeOf(id), c.rt.lastHolder(id), c.readClaim(id).Server} {
		servers = putFirst(servers, name)
	}
	return c.eachInTurn(servers, func(s *server) (*http.Response, error) {
		response, err := c.sendIfKnown(s)
		return c.followOwner(response, err, c.sendIfKnown)
	})
}

func (rt *Router) lastHolder(id string) string {
	name, _ := rt.holders.Get(id)
	return cmp.Or(name, fleet.HomeOf(id))
}

// toHolder sends the call to the server that holds a sandbox, or to one that can take it from the store.
func (c *call) toHolder(id string) (*http.Response, error) {
	home := fleet.HomeOf(id)
	wasHomeUp := c.rt.servers.isUp(home)
	response, err := c.search(id)
	if err != nil || home == "" || wasHomeUp || response.Header.Get(fleet.MissingHeader) == "" || c.isSpent {
		return response, err
	}
	// Another router may have made it a moment ago, on a server that this one is about to hear of.
	if err := c.beginDetour(); err != nil {
		response.Body.Close()
		return nil, err
	}
	c.rt.servers.await(c.Context(), home)
	if !c.rt.servers.isUp(home) {
		return response, nil
	}
	response.Body.Close()
	return c.search(id)
}

func (c *call) search(id string) (*http.Response, error) {
	send := func(s *server) (*http.Response, error) { return c.sendAndRemember(s, id) }
	response, err := c.askAround(id, send)
	return c.followOwner(response, err, send)
}

// followOwner takes a server's answer, and sends the call on for as long as that names another.
func (c *call) followOwner(response *http.Response, err error, send func(*server) (*http.Response, error)) (*http.Response, error) {
	for range maxHops {
		refused, _ := errors.AsType[refusal](err)
		if refused.owner == "" {
			return response, err
		}
		owner := c.rt.servers.named(refused.owner)
		if owner == nil || !owner.isUp {
			return nil, outOfReach(refused.owner)
		}
		response, err = send(owner)
	}
	if refused, _ := errors.AsType[refusal](err); refused.owner != "" {
		return nil, unavailable("the sandbox is moving between servers: try again")
	}
	return response, err
}

// askAround ends at the first server that answers, or names the holder.
func (c *call) askAround(id string, send func(*server) (*http.Response, error)) (*http.Response, error) {
	likely := c.rt.servers.named(c.rt.lastHolder(id))
	var first refusal
	switch {
	case likely != nil && likely.isUp:
		response, err := send(likely)
		refused, ok := errors.AsType[refusal](err)
		if !ok || refused.owner != "" || !likely.HasStore {
			return response, err
		}
		first = refused
	case likely != nil && !likely.HasStore:
		return nil, outOfReach(likely.Name)
	case likely == nil && fleet.IsID(id) && c.rt.servers.mayMissOne():
		return nil, outOfReach(fleet.HomeOf(id))
	}
	if err := c.beginDetour(); err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(c.rt.servers.byRoom(c.key), func(s *server) bool { return first.Status != 0 && s.Name == likely.Name })
	if claim := c.readClaim(id); claim.State == store.Running {
		others = putFirst(others, claim.Server)
	}
	response, err := c.eachInTurn(others, send)
	if refused, ok := errors.AsType[refusal](err); ok && refused.owner == "" && first.Status != 0 {
		if len(others) == 0 {
			return nil, first
		}
		return nil, first.join(refused)
	}
	return response, err
}

func (c *call) sendAndRemember(s *server, id string) (*http.Response, error) {
	response, err := c.send(s)
	switch {
	case err != nil || response.Header.Get(fleet.MissingHeader) != "" || !fleet.IsID(id):
	case s.Name == fleet.HomeOf(id):
		c.rt.holders.Remove(id)
	default:
		c.rt.holders.Add(id, s.Name)
	}
	return response, err
}

// readClaim returns the zero Claim if it cannot be had at once. It is only a hint, so it needs no proof.
func (c *call) readClaim(id string) store.Claim {
	if c.rt.config.Store == nil || !c.rt.claimReads.TryAcquire(1) {
		return store.Claim{}
	}
	defer c.rt.claimReads.Release(1)
	ctx, cancel := context.WithTimeout(c.Context(), claimTimeout)
	defer cancel()
	claim, _ := store.ReadClaim(ctx, c.rt.config.Store, id)
	return claim
}
