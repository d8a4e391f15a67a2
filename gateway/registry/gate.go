// Package registry lets a sandbox read package registries and nothing more.
//
// A [Gate] passes a request only if it is one of a protocol's own reads under a
// registry's URL, or is for a URL that the registry or a lockfile named.
package registry

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"postern/dns/hostname"
	"postern/gateway/registry/internal/client"
	"postern/gateway/registry/internal/lockfile"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

// A Gate serves one sandbox. A nil Gate covers no host, and all its methods work.
type Gate struct {
	registries []*registry
	// A request must pass both: the operator's, and a caller's.
	locks, narrower locks
	named           *named
	age             ageLimit
	// uvIndex is the index that the operator's uv.lock was made from, or nil.
	uvIndex *url.URL
}

// A registry is a Spec with its URL known.
type registry struct {
	protocol *protocol.Protocol
	// base has no user and no final slash.
	base *url.URL
	// own is the host of base, and hosts adds the second ones.
	own   hostname.Pattern
	hosts []hostname.Pattern
	login *Login
	// fromHost says that the URL is the host's own setting.
	fromHost bool
}

// A Login is a secret from a registry's URL or from the host's client settings.
type Login struct {
	Kind string
	// Host has a port.
	Host hostname.Pattern
	// Plain says that the URL is http://.
	Plain bool
	// Bearer says that Password is a token, with no Username.
	Bearer             bool
	Username, Password string
}

// A File is a client's settings for the guest. Its Path may start with "~/", and
// ${VERSION_CODENAME} in its Data stands for that of the guest's /etc/os-release.
// Data that starts with ${KEPT} is added to what the file holds.
type File struct {
	Path string
	Data []byte
}

// Open reads the lockfiles, and the host's client settings for each spec that has no URL.
func Open(specs []Spec, lockPaths []string) (*Gate, error) {
	if len(specs)+len(lockPaths) == 0 {
		return nil, nil
	}
	g := &Gate{named: newNamed()}
	for _, spec := range specs {
		if err := spec.validate(); err != nil {
			return nil, err
		}
		addresses := []string{spec.URL}
		if spec.URL == "" {
			addresses = client.HostURLs(spec.Kind)
			if len(addresses) == 0 {
				return nil, fmt.Errorf("this host's %s client is set to no registry: name one, as in --registry %[1]s=https://HOST/PATH", spec.Kind)
			}
		}
		for _, address := range addresses {
			r, err := newRegistry(spec, address)
			if err != nil {
				return nil, err
			}
			g.registries = append(g.registries, r)
		}
	}
	for _, path := range lockPaths {
		if err := g.addLock(path); err != nil {
			return nil, fmt.Errorf("--lock: %w", err)
		}
	}
	return g, nil
}

// Narrow returns a gate for another sandbox, which has learned nothing from
// this one. The lockfiles with these contents narrow it further, and name no URL.
func (g *Gate) Narrow(lockfiles []string) (*Gate, error) {
	if g == nil && len(lockfiles) == 0 {
		return nil, nil
	}
	if g == nil {
		return nil, errors.New("a lockfile narrows a registry, and this profile has none")
	}
	narrowed := &Gate{registries: g.registries, locks: g.locks, age: g.age, uvIndex: g.uvIndex, named: newNamed()}
	narrowed.named.locked = g.named.locked
	for i, content := range lockfiles {
		lock, err := lockfile.Parse([]byte(content))
		if err == nil && len(g.ofKind(lock.Ecosystem)) == 0 {
			err = fmt.Errorf("this profile has no %s registry", lock.Ecosystem)
		}
		if err != nil {
			return nil, fmt.Errorf("lockfile %d: %w", i+1, err)
		}
		narrowed.narrower.add(lock)
	}
	return narrowed, nil
}

func (g *Gate) ofKind(kind string) []*registry {
	return slices.DeleteFunc(slices.Clone(g.registries), func(r *registry) bool { return r.protocol.Name != kind })
}

func newRegistry(spec Spec, address string) (*registry, error) {
	base, err := parseBase(spec.Kind, address)
	if err != nil {
		return nil, err
	}
	if spec.Kind == "pypi" && base.Path == "" {
		base.Path = "/simple"
	} else if spec.Kind == "oci" {
		base.Path = strings.TrimSuffix(base.Path, "/v2")
		base.RawPath = ""
	}
	host, port, _ := hostname.Split(base.Host) // parseBase has checked it.
	r := &registry{protocol: protocol.Named(spec.Kind), base: base, own: hostname.Pattern{Host: host, Port: port}, fromHost: spec.URL == ""}
	r.hosts = append([]hostname.Pattern{r.own}, spec.Hosts...)
	login := Login{Kind: spec.Kind, Host: hostname.Pattern{Host: host, Port: cmp.Or(port, hostname.DefaultPort(base.Scheme))}, Plain: base.Scheme == "http"}
	if password, set := base.User.Password(); set && password != "" {
		login.Username = base.User.Username()
		login.Password = password
	} else if base.User != nil {
		login.Password = base.User.Username()
	} else if r.fromHost && spec.Kind == "npm" && !login.Plain {
		login.Bearer = true
		login.Password = client.NPMToken(base.Host + base.Path)
	}
	base.User = nil
	if login.Password != "" {
		r.login = &login
	}
	return r, nil
}

func (r *registry) covers(host string, port uint16) bool {
	return slices.ContainsFunc(r.hosts, func(p hostname.Pattern) bool { return p.Match(host, port) })
}

func (r *registry) origin() string { return r.base.Scheme + "://" + r.base.Host }

func (g *Gate) all() []*registry {
	if g == nil {
		return nil
	}
	return g.registries
}

// Covers reports whether requests to a canonical host and port must pass [Gate.Check].
func (g *Gate) Covers(host string, port uint16) bool {
	return slices.ContainsFunc(g.all(), func(r *registry) bool { return r.covers(host, port) })
}

// KindAt returns the kind of the registry whose own host is p, or "".
func (g *Gate) KindAt(p hostname.Pattern) string {
	for _, r := range g.all() {
		if !p.Subdomains && r.own.Match(p.Host, cmp.Or(p.Port, 443)) {
			return r.protocol.Name
		}
	}
	return ""
}

// Origins lists where policy should allow what the gate passes.
func (g *Gate) Origins() (origins []string) {
	for _, r := range g.all() {
		origins = append(origins, r.origin())
		for _, p := range r.hosts[1:] {
			for _, scheme := range []string{"https", r.base.Scheme} {
				origins = append(origins, hostname.Origin(scheme, p.Host, p.Port))
			}
		}
	}
	slices.Sort(origins)
	return slices.Compact(origins)
}

// Pinned describes the registries, lockfiles and age limit, for a policy's digest to cover.
func (g *Gate) Pinned() map[string]string {
	if g == nil {
		return nil
	}
	pinned := map[string]string{}
	for _, r := range g.registries {
		pinned["registry "+r.protocol.Name+"="+r.base.String()] = fmt.Sprint(r.hosts[1:])
	}
	for digest, ecosystem := range g.locks.files {
		pinned["lock "+digest] = ecosystem
	}
	g.age.pin(pinned)
	return pinned
}

// Logins returns the secrets that the gateway should add.
func (g *Gate) Logins() (logins []Login) {
	for _, r := range g.all() {
		if r.login != nil {
			logins = append(logins, *r.login)
		}
	}
	return logins
}

// GuestSettings returns the variables and files that point the guest's clients at the registries.
func (g *Gate) GuestSettings() (env []string, files []File) {
	for _, p := range protocol.All {
		var bases []*url.URL
		for _, r := range g.all() {
			// An image is built with the host's apt sources, suites and all.
			if r.protocol == p && (!r.fromHost || p.Name != "apt") {
				bases = append(bases, r.base)
			}
		}
		if bases == nil {
			continue
		}
		settings := client.Guest(p.Name, bases, g.uvIndex)
		env = append(env, settings.Env...)
		for path, content := range settings.Files {
			files = append(files, File{path, []byte(content)})
		}
	}
	return env, files
}

// Describe guesses what a request means to a registry that no gate covers. It is nil if no protocol fits.
func Describe(method string, segments []string, query map[string][]string, header http.Header) *policy.Registry {
	return protocol.Describe(method, segments, len(query) > 0, header)
}
