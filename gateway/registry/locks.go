package registry

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"postern/gateway/registry/internal/lockfile"
	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

// locks narrows the ecosystems that have a lockfile.
type locks struct {
	// files maps each file's digest to its ecosystem.
	files map[string]string
	// pins has an entry for each ecosystem, each name in it, and each version of that.
	pins map[pinKey]*pin
}

type pinKey struct{ ecosystem, name, version string }

type pin struct {
	hashes       []string
	downloadable bool
	anyBuild     bool
}

func newPinKey(ecosystem, name, version string) pinKey {
	if ecosystem == "pypi" {
		version = protocol.PyPIVersion(version)
	}
	return pinKey{ecosystem, name, version}
}

func (g *Gate) addLock(path string) error {
	lock, err := lockfile.Read(path)
	if err != nil {
		return err
	}
	registries := g.ofKind(lock.Ecosystem)
	if len(registries) == 0 {
		return fmt.Errorf("%s narrows a registry, but there is none of its kind: add --registry %s", path, lock.Ecosystem)
	}
	g.locks.add(lock)
	g.uvIndex = cmp.Or(g.uvIndex, mainIndex(lock))
	for _, p := range lock.Packages {
		for _, text := range p.URLs {
			g.named.lock(registries, text, policy.Registry{Ecosystem: lock.Ecosystem, Operation: protocol.Download, Name: p.Name, Version: p.Version})
		}
	}
	return nil
}

// mainIndex returns the index that most of a uv.lock's packages came from, or nil.
func mainIndex(lock lockfile.Lock) *url.URL {
	counts := map[string]int{}
	main := ""
	for _, p := range lock.Packages {
		counts[p.Index]++
		if counts[p.Index] > counts[main] {
			main = p.Index
		}
	}
	index, err := parseBase("pypi", main)
	if err != nil || index.User != nil || !strings.HasPrefix(main, "http") {
		return nil
	}
	if strings.HasSuffix(main, "/") {
		index = index.JoinPath("/") // To uv, that is another index.
	}
	return index
}

func (l *locks) add(lock lockfile.Lock) {
	if l.pins == nil {
		l.pins = map[pinKey]*pin{}
		l.files = map[string]string{}
	}
	l.files[lock.Digest] = lock.Ecosystem
	l.pins[pinKey{ecosystem: lock.Ecosystem}] = &pin{}
	for _, p := range lock.Packages {
		at := newPinKey(lock.Ecosystem, p.Name, p.Version)
		pinned := cmp.Or(l.pins[at], &pin{})
		pinned.hashes = append(pinned.hashes, p.Hashes...)
		pinned.downloadable = pinned.downloadable || !p.MetadataOnly
		pinned.anyBuild = pinned.anyBuild || p.AnyBuild
		l.pins[pinKey{lock.Ecosystem, p.Name, ""}] = &pin{}
		l.pins[at] = pinned
	}
}

// checkLocks returns the hashes that a download may have. The operator's go before a caller's.
func (g *Gate) checkLocks(fact *policy.Registry) ([]string, error) {
	hashes, err := g.locks.check(fact)
	theirs, refusal := g.narrower.check(fact)
	if hashes == nil {
		hashes = theirs
	}
	return hashes, cmp.Or(err, refusal)
}

// lock names a URL that a lockfile holds. A task may have written that file, so
// the URL must still be a package's, with no query.
func (n *named) lock(registries []*registry, text string, fact policy.Registry) {
	address, err := url.Parse(text)
	if err != nil || address.RawQuery != "" || !packageFile.MatchString(address.Path) {
		return
	}
	for _, r := range registries {
		if n.canonicalize(r, address) {
			n.locked[key(address)] = entry{registry: r, fact: fact}
		}
	}
}

var packageFile = regexp.MustCompile(`^(?:/[^/:]+)+(?:\.(?:tgz|whl|tar\.gz|tar\.bz2|zip)|/[0-9a-f]{40,64})$`)

func (l locks) check(fact *policy.Registry) ([]string, error) {
	if l.pins[pinKey{ecosystem: fact.Ecosystem}] == nil {
		return nil, nil
	}
	if fact.Ecosystem == "go" && protocol.IsGoToolchain(fact.Name, fact.Version) {
		return nil, nil
	}
	pinned := l.find(fact)
	isDownload := fact.Operation == protocol.Download
	if pinned == nil || isDownload && !pinned.downloadable {
		return nil, fmt.Errorf("the lockfile does not list %s", strings.TrimSpace(fact.Name+" "+fact.Version))
	}
	if isDownload {
		return pinned.hashes, nil
	}
	return nil, nil
}

// find returns the pin that a version meets, or nil.
func (l locks) find(fact *policy.Registry) *pin {
	if exact := l.pins[newPinKey(fact.Ecosystem, fact.Name, fact.Version)]; exact != nil {
		return exact
	}
	public, _, _ := strings.Cut(fact.Version, "+")
	if pinned := l.pins[newPinKey(fact.Ecosystem, fact.Name, public)]; pinned != nil && pinned.anyBuild {
		return pinned
	}
	return nil
}
