package router

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"postern/internal/fleet"
)

const (
	nextTokenHeader = "X-Next-Token"
	// unreachedHeader tells a caller which servers a list leaves out.
	unreachedHeader = "X-Unreached-Servers"
)

// An entry is a sandbox, a snapshot or a template, as its server wrote it.
type entry struct {
	id string
	// at is its place in the order, and the token of the page that follows it.
	at   int64
	text json.RawMessage
}

// A page merges the same page of many servers' lists.
type page struct {
	*call
	limit       int
	isAscending bool

	mu        sync.Mutex // guards what follows
	entries   map[string]entry
	hasMore   bool
	answers   int
	unreached []string
}

func (c *call) newPage() *page {
	query := c.URL.Query()
	limit, _ := strconv.Atoi(query.Get("limit"))
	limit = min(cmp.Or(max(limit, 0), pageSize), maxPage)
	query.Set("limit", strconv.Itoa(limit))
	c.URL.RawQuery = query.Encode()
	return &page{call: c, limit: limit, entries: map[string]entry{}, unreached: c.rt.servers.unreached()}
}

func listSandboxes(c *call) (*http.Response, error) {
	p := c.newPage()
	p.isAscending = c.URL.Query().Get("order") == "asc"
	servers := c.rt.servers.byHash(c.keyName)
	shared, _ := splitByStore(servers, c.key)
	// A sandbox that is on its way to the store, or from there, is in at least one of the three lists.
	// The same server reads the store each time, since it remembers what it has read.
	return p.collect(
		func() error { return p.askAll(servers) },
		func() error { return p.askOne(shared) },
		func() error { return p.askAll(shared) },
	)
}

func listStored(c *call) (*http.Response, error) { return c.newPage().ofStoredThings() }

func listAllSnapshots(c *call) (*http.Response, error) {
	p := c.newPage()
	p.limit = math.MaxInt
	return p.ofStoredThings()
}

// ofStoredThings lists snapshots or templates. Any server with the store has them all, and the key's builder also those that are not ready.
func (p *page) ofStoredThings() (*http.Response, error) {
	shared, alone := splitByStore(p.builders(), p.key)
	if len(alone) == 0 {
		p.unreached = nil
	}
	return p.collect(func() error { return p.askAll(alone) }, func() error { return p.askOne(shared) })
}

func splitByStore(servers []*server, key string) (shared, alone []*server) {
	for _, s := range servers {
		if s.HasStore && s.knows(key) {
			shared = append(shared, s)
		} else if s.knows(key) {
			alone = append(alone, s)
		}
	}
	return shared, alone
}

func (p *page) collect(steps ...func() error) (*http.Response, error) {
	if err := p.rt.lists.Acquire(p.Context(), 1); err != nil {
		return nil, err
	}
	defer p.rt.lists.Release(1)
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if p.answers == 0 {
		return nil, errNoServer
	}
	return p.answer()
}

// askAll asks each server for what it alone has.
func (p *page) askAll(servers []*server) error {
	var asking errgroup.Group
	asking.SetLimit(listCalls)
	for _, s := range servers {
		if !s.knows(p.key) {
			continue
		}
		asking.Go(func() error {
			local := p.again()
			local.Header.Set(fleet.LocalHeader, "1")
			err := p.add(local.send(s)) // add closes it.
			if !errors.As(err, new(refusal)) {
				return err
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			p.unreached = append(p.unreached, s.Name)
			return nil
		})
	}
	return asking.Wait()
}

// askOne asks the first that answers for what is in the store too.
func (p *page) askOne(servers []*server) error {
	if len(servers) == 0 {
		return nil
	}
	return p.add(p.again().inTurn(servers)) // add closes it.
}

// again returns a copy of the call. It is a GET even if the caller sent HEAD.
func (p *page) again() *call {
	c := p.get(p.URL.Path)
	c.URL.RawQuery = p.URL.RawQuery
	return c
}

// add merges one server's answer. A later word on an entry replaces an earlier one.
func (p *page) add(response *http.Response, err error) error {
	if err != nil {
		return err
	} else if response.StatusCode != http.StatusOK {
		return readRefusal(response).problem
	}
	defer response.Body.Close()
	entries, err := readEntries(io.LimitReader(response.Body, maxList))
	if err != nil {
		return fmt.Errorf("a server's list is cut short, or larger than %d MiB: ask for a smaller `limit`: %w", maxList>>20, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answers++
	p.hasMore = p.hasMore || response.Header.Get(nextTokenHeader) != ""
	for _, e := range entries {
		p.entries[e.id] = e
	}
	p.trim()
	return nil
}

func readEntries(list io.Reader) ([]entry, error) {
	var texts []json.RawMessage
	if err := json.NewDecoder(list).Decode(&texts); err != nil {
		return nil, err
	}
	entries := make([]entry, len(texts))
	for i, text := range texts {
		var fields struct {
			SnapshotID, SandboxID, TemplateID string
			StartedAt, CreatedAt              time.Time
		}
		if err := json.Unmarshal(text, &fields); err != nil {
			return nil, err
		}
		at := cmp.Or(fields.StartedAt, fields.CreatedAt).UnixNano()
		// Servers with no store can each have a snapshot of one name.
		id := fmt.Sprint(cmp.Or(fields.SnapshotID, fields.SandboxID, fields.TemplateID), " ", at)
		entries[i] = entry{id, at, text}
	}
	return entries, nil
}

func (p *page) sorted() []entry {
	all := slices.SortedFunc(maps.Values(p.entries), func(a, b entry) int { return cmp.Or(cmp.Compare(a.at, b.at), strings.Compare(a.id, b.id)) })
	if !p.isAscending {
		slices.Reverse(all)
	}
	return all
}

// trim keeps entries of one instant together, even past the limit, since a token cannot tell them apart.
func (p *page) trim() {
	if len(p.entries) <= p.limit {
		return
	}
	all := p.sorted()
	for _, e := range all[p.limit:] {
		if e.at != all[p.limit-1].at {
			delete(p.entries, e.id)
			p.hasMore = true
		}
	}
}

func (p *page) answer() (*http.Response, error) {
	all, header := p.sorted(), http.Header{"Content-Type": {"application/json"}}
	if p.hasMore && len(all) > 0 {
		header.Set(nextTokenHeader, strconv.FormatInt(all[len(all)-1].at, 10))
	}
	if len(p.unreached) > 0 {
		slices.Sort(p.unreached)
		header.Set(unreachedHeader, strings.Join(slices.Compact(p.unreached), ", "))
	}
	texts := make([]json.RawMessage, len(all))
	for i, e := range all {
		texts[i] = e.text
	}
	content, err := json.Marshal(texts)
	if err != nil {
		return nil, err
	}
	return withContent(http.StatusOK, header, append(content, '\n')), nil
}
