package router

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"postern/internal/fleet"
)

// coldStart is what it counts against a server that it lacks a template. So a warm one is preferred until it is fuller by half of its places.
const coldStart = 0.5

// A server is one as it last described itself. Only placed changes.
type server struct {
	fleet.Status
	link *link
	isUp bool
	seen time.Time
	// placed counts the sandboxes that this router has sent there since. It needs the roster's lock.
	placed int64
}

// knows is true of every server for "", which is no key.
func (s *server) knows(key string) bool { return key == "" || s.Keys[key].Name != "" }

// cost is lowest for the best place to start a sandbox. A full server may have room by now, so it is still asked, last.
func (s *server) cost(template string) float64 {
	used := float64(s.Running+s.placed) / float64(s.Limit)
	switch {
	case s.Draining:
		return 4
	case used >= 1 && s.isWarmFor(template):
		return 2
	case used >= 1:
		return 3
	case s.isWarmFor(template):
		return used
	default:
		return used + coldStart
	}
}

// A roster is what a router knows of its servers.
type roster struct {
	mu      sync.Mutex // guards what follows
	servers map[string]*server
	// listed has the addresses that each --server stands for now.
	listed map[source][]string
	// watched has each address that is being asked, and says whether it has ever answered.
	watched map[string]bool
}

// list returns the addresses that nobody watches yet, which the caller must.
func (r *roster) list(from source, addresses []string) (unwatched []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listed[from] = addresses
	maps.DeleteFunc(r.servers, func(_ string, s *server) bool {
		return !s.isUp && time.Since(s.seen) > remembered && !r.isListed(s.link.address)
	})
	for _, address := range addresses {
		if _, isWatched := r.watched[address]; !isWatched {
			r.watched[address] = false
			unwatched = append(unwatched, address)
		}
	}
	return unwatched
}

// isListed needs mu.
func (r *roster) isListed(address string) bool {
	for _, addresses := range r.listed {
		if slices.Contains(addresses, address) {
			return true
		}
	}
	return false
}

// stopWatching is false while the address is listed.
func (r *roster) stopWatching(address string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isListed(address) {
		return false
	}
	delete(r.watched, address)
	return true
}

// markUp gives a name that two addresses have to the lower one, so that all routers agree.
func (r *roster) markUp(l *link, status fleet.Status) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watched[l.address] = true
	other := r.servers[status.Name]
	if other == nil || other.link != l {
		// The address may have been another server's.
		r.markDownLocked(l)
	}
	if other == nil || !other.isUp || other.link.address >= l.address {
		r.servers[status.Name] = &server{Status: status, link: l, isUp: true, seen: time.Now()}
	} else if other.Instance != status.Instance {
		return fmt.Errorf("the server at %s is named %s too: give each its own --name", other.link.address, status.Name)
	}
	return nil
}

func (r *roster) markDown(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.markDownLocked(l)
}

func (r *roster) markDownLocked(l *link) {
	for name, s := range r.servers {
		if s.link == l && s.isUp {
			r.servers[name] = &server{Status: s.Status, link: l, seen: s.seen}
		}
	}
}

// named returns nil for a server that this router has not heard of.
func (r *roster) named(name string) *server {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.servers[name]
}

func (r *roster) isUp(name string) bool {
	s := r.named(name)
	return s != nil && s.isUp
}

// await gives a server that has just started the time to be found.
func (r *roster) await(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, watchInterval*3/2)
	defer cancel()
	for !r.isUp(name) && ctx.Err() == nil {
		sleep(ctx, shortPause)
	}
}

func (r *roster) where(matches func(*server) bool) []*server {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.whereLocked(matches)
}

func (r *roster) whereLocked(matches func(*server) bool) []*server {
	return slices.DeleteFunc(slices.Collect(maps.Values(r.servers)), func(s *server) bool { return !matches(s) })
}

// byRoom returns the servers that are up and know the key, the best place for a sandbox first.
func (r *roster) byRoom(key string) []*server {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byRoomLocked(key, "")
}

func (r *roster) byRoomLocked(key, template string) []*server {
	servers := r.whereLocked(func(s *server) bool { return s.isUp && s.knows(key) })
	// Routers that know the same would otherwise all choose the same.
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	return sortedBy(servers, func(s *server) float64 { return s.cost(template) })
}

// place is byRoom for a sandbox that is about to be created, so that a burst of them is spread.
func (r *roster) place(key, template string) []*server {
	r.mu.Lock()
	defer r.mu.Unlock()
	servers := r.byRoomLocked(key, template)
	if len(servers) > 0 {
		servers[0].placed++
	}
	return servers
}

// byHash returns the servers that are up, in an order that depends only on text and their names.
// A server that comes or goes does not change the order of the others.
func (r *roster) byHash(text string) []*server {
	return sortedBy(r.where(func(s *server) bool { return s.isUp }), func(s *server) string {
		digest := sha256.Sum256([]byte(s.Name + " " + text))
		return string(digest[:])
	})
}

// sortedBy is stable, and asks for each rank once.
func sortedBy[R cmp.Ordered](servers []*server, rank func(*server) R) []*server {
	ranks := make(map[*server]R, len(servers))
	for _, s := range servers {
		ranks[s] = rank(s)
	}
	slices.SortStableFunc(servers, func(a, b *server) int { return cmp.Compare(ranks[a], ranks[b]) })
	return servers
}

func putFirst(servers []*server, name string) []*server {
	at := slices.IndexFunc(servers, func(s *server) bool { return s.Name == name })
	if at <= 0 {
		return servers
	}
	return slices.Concat(servers[at:at+1], servers[:at], servers[at+1:])
}

// nameOfKey believes servers that are down only while none is up, so that a key which was withdrawn does not linger.
func (r *roster) nameOfKey(key string) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var lastKnown string
	isAnyUp := false
	for _, s := range r.servers {
		if s.isUp && s.knows(key) {
			return s.Keys[key].Name, nil
		}
		isAnyUp = isAnyUp || s.isUp
		lastKnown = cmp.Or(lastKnown, s.Keys[key].Name)
	}
	if len(r.servers) == 0 {
		return "", errNoServer
	} else if isAnyUp || lastKnown == "" {
		return "", problem{http.StatusUnauthorized, "send the fleet's API key in X-API-Key"}
	}
	return lastKnown, nil
}

// awayWith names a server that is down and alone has the template, or returns "".
func (r *roster) awayWith(template string) string {
	return firstName(r.where(func(s *server) bool { return !s.isUp && !s.HasStore && s.isWarmFor(template) }))
}

// awayWithBuilds names a server that is down and alone has builds of the key's, or returns "".
func (r *roster) awayWithBuilds(key string) string {
	return firstName(r.where(func(s *server) bool { return !s.isUp && !s.HasStore && s.Keys[key].Builds }))
}

func firstName(servers []*server) string {
	if len(servers) == 0 {
		return ""
	}
	return servers[0].Name
}

// mayMissOne is true if some address has never answered, and no store could speak for the server there.
func (r *roster) mayMissOne() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	hasStore := len(r.whereLocked(func(s *server) bool { return s.HasStore })) > 0
	return !hasStore && slices.Contains(slices.Collect(maps.Values(r.watched)), false)
}

// unreached names the servers that should be there and are not, by their address if they have never answered.
func (r *roster) unreached() (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, s := range r.servers {
		if !s.isUp && r.isListed(s.link.address) {
			names = append(names, name)
		}
	}
	for address, hasAnswered := range r.watched {
		if !hasAnswered {
			names = append(names, address)
		}
	}
	return names
}
