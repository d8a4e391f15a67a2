//go:build linux

package server

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"postern/dns/hostname"
	"postern/internal/config"
	"postern/internal/sandbox"
)

const pageSize = 100

func (s *Server) e2bRoutes() map[string]http.HandlerFunc {
	create, list := route(s, http.StatusCreated, s.createE2B), route(s, http.StatusOK, s.listSandboxes)
	connect := route(s, http.StatusOK, s.connect)
	return map[string]http.HandlerFunc{
		"POST /sandboxes": create, "POST /v2/sandboxes": create, "GET /sandboxes": list, "GET /v2/sandboxes": list,
		"POST /sandboxes/{id}/connect": connect, "POST /v2/sandboxes/{id}/connect": connect,
		"POST /sandboxes/{id}/resume":    route(s, http.StatusCreated, s.connect),
		"GET /sandboxes/{id}":            route(s, http.StatusOK, func(c call, _ none) (*view, error) { return c.view(c.box), nil }),
		"DELETE /sandboxes/{id}":         route(s, http.StatusNoContent, func(c call, _ none) (none, error) { return none{}, s.kill(c.box) }),
		"POST /sandboxes/{id}/timeout":   route(s, http.StatusNoContent, s.setTimeout),
		"POST /sandboxes/{id}/pause":     route(s, http.StatusNoContent, s.pauseE2B),
		"GET /sandboxes/{id}/metrics":    route(s, http.StatusOK, s.sandboxUsage),
		"PUT /sandboxes/{id}/network":    route(s, http.StatusNoContent, s.setNetwork),
		"POST /sandboxes/{id}/fork":      route(s, http.StatusCreated, s.forkCall),
		"POST /sandboxes/{id}/snapshots": route(s, http.StatusCreated, s.snapshotCall),
		"GET /snapshots":                 route(s, http.StatusOK, s.pageOfSnapshots),
	}
}

// A view has the fields of each of E2B's shapes for a sandbox.
type view struct {
	ID           string            `json:"sandboxID"`
	Profile      string            `json:"templateID"`
	Alias        string            `json:"alias,omitempty"`
	Client       string            `json:"clientID"`
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	CPUs         int               `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	DiskMB       int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata"`
	Envd         string            `json:"envdVersion"`
	Token        string            `json:"envdAccessToken"`
	Domain       string            `json:"domain"`
	TrafficToken string            `json:"trafficAccessToken"`
	Lifecycle    lifecycle         `json:"lifecycle"`
	// A paused sandbox is kept until it is killed.
	Retention *int       `json:"pausedRetentionSeconds"`
	ExpiresAt *time.Time `json:"expiresAt"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func (c call) view(b *box) *view {
	r := b.record.Load()
	state := "running"
	if b.isPaused() {
		state = "paused"
	}
	onTimeout := "kill"
	if r.AutoPause {
		onTimeout = "pause"
	}
	return &view{
		ID: r.ID, Profile: cmp.Or(r.Template, r.Profile), Alias: r.TemplateName, Client: r.Owner, State: state,
		StartedAt: r.StartedAt, EndAt: r.EndAt, CPUs: r.CPUs, MemoryMB: r.MemoryMB, DiskMB: r.DiskMB, Metadata: r.Metadata, Envd: b.envdVersion(), Token: r.Token,
		Domain: c.domain, TrafficToken: r.trafficToken(), Lifecycle: lifecycle{onTimeout, r.ResumeSeconds != 0},
	}
}

// seconds is a timeout. Zero means the default.
type seconds int32

func (s seconds) duration() time.Duration { return time.Duration(s) * time.Second }

// An order is a create call, from either API.
type order struct {
	Profile  string            `json:"profile"`
	Timeout  seconds           `json:"timeout"`
	Metadata map[string]string `json:"metadata"`
	Env      map[string]string `json:"env"`
	sandbox.Narrowing
	AutoPause bool `json:"auto_pause"`

	// The rest comes only from the E2B API. Its sandboxes are public by default, where the profile allows that.
	mayBePublic, needsPublic         bool
	autoResume, autoPauseDropsMemory bool
}

func (s *Server) createCall(c call, o order) (*view, error) {
	key := c.Header.Get("Idempotency-Key")
	if len(key) > maxIdempotencyKey {
		return nil, problem{http.StatusBadRequest, fmt.Sprintf("an Idempotency-Key has up to %d bytes", maxIdempotencyKey)}
	}
	if key != "" {
		defer lockName(&s.creating, c.who.name+" "+key)()
		for _, b := range s.list() {
			if earlier := b.record.Load(); earlier.Owner == c.who.name && earlier.idempotencyKey == key {
				return c.view(b), nil
			}
		}
	}
	defer s.images.hold()()
	if err := s.fetchOrigin(c.Context(), c.who, o.Profile); err != nil {
		return nil, err
	}
	var from origin
	r := record{Profile: cmp.Or(o.Profile, config.BaseProfile), Narrowing: o.Narrowing, Metadata: map[string]string{}, Env: map[string]string{}}
	if stored := s.findSnapshot(c.who, o.Profile); stored != nil {
		if stored.damage != nil {
			return nil, stored.damage
		}
		r.Profile, r.State, from.snapshot = stored.Profile, stored.State, s.store.path(snapshotFolder, stored.ID)
		r.Image, r.Startup, r.DiskOnly = stored.Image, stored.Startup, stored.DiskOnly
		r.CPUs, r.MemoryMB, r.DiskMB = stored.CPUs, stored.MemoryMB, stored.DiskMB
		maps.Copy(r.Env, stored.Env)
		if o.Hosts == nil && len(o.Rego)+len(o.Locks) == 0 {
			r.Narrowing = stored.Narrowing
		}
	} else if launch, err := launchOf(c.who, o.Profile); err != nil {
		return nil, elsewhere{err}
	} else if launch != nil {
		r.Profile, r.Template, r.TemplateName, from.template = launch.Profile, launch.Template, launch.Name, launch
	}
	maps.Copy(r.Env, o.Env)
	if envBytes(r.Env) > maxEnv {
		return nil, problem{http.StatusBadRequest, "the variables are larger than 2 MiB: write large values to files"}
	}
	maps.Copy(r.Metadata, o.Metadata)
	if len(fmt.Sprint(r.Metadata)) > maxMetadata {
		return nil, problem{http.StatusBadRequest, "the metadata is larger than 16 KiB"}
	}
	allowsPublic := s.allowsPublicPorts(r.Profile)
	r.Public = allowsPublic && o.mayBePublic
	if o.needsPublic && !allowsPublic {
		return nil, problem{http.StatusForbidden, "this profile's ports need the traffic token: leave out allowPublicTraffic, or have the operator set --public-ports"}
	}
	if o.autoResume {
		r.ResumeSeconds = max(o.Timeout, seconds(defaultLife.Seconds()))
	}
	r.AutoPauseDropsMemory = o.autoPauseDropsMemory
	r.AutoPause, r.idempotencyKey = o.AutoPause, key
	if o.AutoPause {
		if err := s.checkRoomForAutoPause(); err != nil {
			return nil, err
		}
	}
	b, err := s.create(c.Context(), c.who, r, from, o.Timeout.duration())
	return c.view(b), err
}

type network struct {
	AllowOut []string `json:"allowOut"`
	DenyOut  []string `json:"denyOut"`
	Internet *bool    `json:"allow_internet_access"`
	Public   *bool    `json:"allowPublicTraffic"`
}

// hosts returns nil if the profile is not narrowed.
func (n network) hosts() (hosts []hostname.Pattern, err error) {
	if slices.ContainsFunc(n.DenyOut, func(r string) bool { return r != "0.0.0.0/0" && r != "::/0" }) {
		return nil, unsupported("a denyOut other than all traffic")
	}
	if len(n.DenyOut) > 0 || n.Internet != nil && !*n.Internet {
		hosts = []hostname.Pattern{}
	}
	for _, entry := range n.AllowOut {
		pattern, err := hostname.ParsePattern(entry)
		if err != nil {
			return nil, unsupported(fmt.Sprintf("%.64q in allowOut, which takes hosts,", entry))
		}
		hosts = append(hosts, pattern)
	}
	return hosts, nil
}

func (s *Server) createE2B(c call, in struct {
	TemplateID        string
	Timeout           seconds
	Metadata, EnvVars map[string]string
	Network           network
	Internet          *bool `json:"allow_internet_access"`
	// Every sandbox is secure.
	AutoPause, Secure bool
	AutoPauseMemory   *bool
	AutoResume        struct{ Enabled bool }
	// The SDK itself starts the template's MCP gateway, with a command.
	MCP map[string]json.RawMessage
}) (*view, error) {
	dropsMemory := !isTrueOrUnset(in.AutoPauseMemory)
	if dropsMemory && (in.AutoResume.Enabled || !in.AutoPause) {
		return nil, problem{http.StatusBadRequest, "autoPauseMemory: false needs autoPause, and cannot go with autoResume"}
	}
	in.Network.Internet = in.Internet
	hosts, err := in.Network.hosts()
	if err != nil {
		return nil, err
	}
	return s.createCall(c, order{
		Profile: in.TemplateID, Timeout: in.Timeout, Metadata: in.Metadata, Env: in.EnvVars, Narrowing: sandbox.Narrowing{Hosts: hosts},
		AutoPause: in.AutoPause, autoResume: in.AutoResume.Enabled, autoPauseDropsMemory: dropsMemory,
		mayBePublic: isTrueOrUnset(in.Network.Public), needsPublic: in.Network.Public != nil && *in.Network.Public,
	})
}

func isTrueOrUnset(field *bool) bool { return field == nil || *field }

func (s *Server) listSandboxes(c call, _ none) ([]*view, error) {
	query := c.URL.Query()
	wanted, _ := url.ParseQuery(query.Get("metadata"))
	after, _ := time.Parse(time.RFC3339, query.Get("startedAfter"))
	all := []*view{}
	for _, b := range s.listWithStored(c) {
		v := c.view(b)
		matches := v.Client == c.who.name && !v.StartedAt.Before(after) && slices.Contains([]string{"", v.Profile, v.Alias}, query.Get("template")) &&
			strings.Contains(cmp.Or(strings.Join(query["state"], ","), v.State), v.State)
		for key, values := range wanted {
			// The SDKs encode these twice.
			key, _ = url.PathUnescape(key)
			value, _ := url.PathUnescape(values[0])
			matches = matches && v.Metadata[key] == value
		}
		if matches {
			all = append(all, v)
		}
	}
	slices.SortFunc(all, func(a, b *view) int { return b.StartedAt.Compare(a.StartedAt) })
	direction := -1
	if query.Get("order") == "asc" {
		slices.Reverse(all)
		direction = 1
	}
	if last, err := strconv.ParseInt(query.Get("nextToken"), 10, 64); err == nil {
		all = slices.DeleteFunc(all, func(v *view) bool { return cmp.Compare(v.StartedAt.UnixNano(), last) != direction })
	}
	limit, _ := strconv.Atoi(query.Get("limit"))
	limit = cmp.Or(max(limit, 0), pageSize)
	if len(all) > limit {
		all = all[:limit]
		c.w.Header().Set("X-Next-Token", fmt.Sprint(all[limit-1].StartedAt.UnixNano()))
	}
	return all, nil
}

// memory is a field with which a caller asks for the disk alone.
type memory struct{ Memory *bool }

func (m memory) keepsMemory() bool { return isTrueOrUnset(m.Memory) }

func (s *Server) connect(c call, in struct {
	Timeout seconds
	memory
}) (*view, error) {
	b, err := s.whenHere(c.box, func(b *box) error {
		// Such a disk lacks what the guest had not written out yet.
		if !in.keepsMemory() && b.isPaused() && b.record.Load().DiskOnly == nil {
			return unsupported("booting a sandbox that was paused with its memory")
		}
		return s.resume(c.Context(), c.who, b, in.Timeout.duration())
	})
	if err != nil {
		return nil, err
	}
	return c.view(b), nil
}

func (s *Server) setTimeout(c call, in struct{ Timeout seconds }) (none, error) {
	return none{}, c.box.locked(func() error {
		_, err := c.box.running()
		if err == nil {
			err = s.profiles[c.box.record.Load().Profile].checkLife(in.Timeout.duration())
		}
		if err == nil {
			s.setLife(c.box, in.Timeout.duration())
		}
		return err
	})
}

// pauseE2B always needs a healthy guest.
func (s *Server) pauseE2B(c call, in struct {
	RequireHealthyGuest bool
	memory
}) (none, error) {
	return none{}, c.box.locked(func() error { return s.pause(c.box, in.keepsMemory(), withinLimit) })
}

func (s *Server) setNetwork(c call, in network) (none, error) {
	if in.Public != nil && *in.Public != c.box.record.Load().Public {
		return none{}, unsupported("changing allowPublicTraffic")
	}
	hosts, err := in.hosts()
	if err != nil {
		return none{}, err
	}
	return none{}, narrow(c, func(n *sandbox.Narrowing) { n.Hosts = hosts })
}

func (s *Server) forkCall(c call, in struct {
	Timeout seconds
	Count   int
}) ([]forked, error) {
	return s.fork(c, cmp.Or(in.Count, 1), in.Timeout.duration())
}
