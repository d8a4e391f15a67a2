package registry

import (
	"encoding/binary"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"postern/gateway/registry/internal/protocol"
	"postern/policy"
)

// These keep the 200,000 latest files, or fewer of very small packages, in under 7 MiB.
const (
	maxGenerations   = 5
	generationWeight = 55_000
	// packageWeight is the memory that a package takes, counted in files.
	packageWeight = 16
)

// A listedPackage is one whose metadata listed files.
type listedPackage struct {
	registry *registry
	name     string
}

// readFile returns the download that address is, or nil. Whoever publishes a
// package writes much of its metadata, so only what looks like one of its files counts.
func (p listedPackage) readFile(address *url.URL) *policy.Registry {
	file := path.Base(address.Path)
	if p.registry.protocol.Name == "npm" {
		if p.isAnotherPackagesPath(address.Path) {
			return nil
		}
		if !strings.HasSuffix(file, ".tgz") {
			// Some registries end the path in VERSION/DIGEST.
			file = path.Base(p.name) + "-" + path.Base(path.Dir(address.Path)) + ".tgz"
		}
		file = p.name + "/-/" + file
	}
	fact := p.registry.protocol.Read(file)
	if fact == nil || fact.Name != p.name || fact.Operation != protocol.Download || strings.Contains(address.Path, ":/") {
		return nil
	}
	return fact
}

// isAnotherPackagesPath looks at the folders, since an npm file's own name leaves out the scope.
func (p listedPackage) isAnotherPackagesPath(file string) bool {
	file = strings.ToLower(path.Clean(strings.TrimPrefix(file, p.registry.base.Path+"/")))
	name := strings.ToLower(p.name)
	for segment := range strings.SplitSeq(file, "/") {
		if strings.HasPrefix(segment, "@") && segment != path.Dir(name) {
			return true
		}
	}
	hasNamedFolder := !strings.HasSuffix(file, ".tgz") || strings.Contains("/"+file, "/"+path.Base(name)+"/-/")
	return hasNamedFolder && !strings.Contains("/"+file, "/"+name+"/")
}

// listedFiles remembers which package's metadata listed a URL. A file costs
// about 24 bytes, a tenth of what it would in an LRU list, and the oldest
// generation is dropped whole. It is safe for concurrent use.
type listedFiles struct {
	mu          sync.Mutex
	generations []*generation // the newest first
}

type generation struct {
	// files is keyed by the start of a digest. That is enough, since digests are salted.
	files    map[uint64]*listedPackage
	packages map[listedPackage]*listedPackage
}

func (g *generation) isFull() bool {
	return len(g.files)+packageWeight*len(g.packages) >= generationWeight
}

func (d digest) short() uint64 { return binary.LittleEndian.Uint64(d[:]) }

func (l *listedFiles) add(file digest, p listedPackage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.generations) == 0 || l.generations[0].isFull() {
		fresh := &generation{files: map[uint64]*listedPackage{}, packages: map[listedPackage]*listedPackage{}}
		l.generations = slices.Insert(l.generations[:min(len(l.generations), maxGenerations-1)], 0, fresh)
	}
	newest := l.generations[0]
	shared := newest.packages[p]
	if shared == nil {
		// The name may be a part of a long request line.
		shared = &listedPackage{p.registry, strings.Clone(p.name)}
		newest.packages[*shared] = shared
	}
	newest.files[file.short()] = shared
}

// get also keeps a file that it finds for longer.
func (l *listedFiles) get(file digest) (listedPackage, bool) {
	p := l.find(file)
	if p == nil {
		return listedPackage{}, false
	}
	l.add(file, *p)
	return *p, true
}

func (l *listedFiles) find(file digest) *listedPackage {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.generations {
		if p := g.files[file.short()]; p != nil {
			return p
		}
	}
	return nil
}
