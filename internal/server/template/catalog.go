//go:build linux

// Package template keeps one key's templates, and builds them.
package template

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"postern/internal/build"
	"postern/internal/sandbox"
	"postern/internal/stored"
)

const (
	// maxUnfinished bounds one key's builds that wait or run.
	maxUnfinished = 100
	// keptUntagged is how many finished builds a template keeps, besides those with a tag.
	keptUntagged = 10
	// forgotten is when a build whose steps never came is given up.
	forgotten = time.Hour
	// maxSettingsBytes bounds the variables and commands of one key's builds, which stay in memory.
	maxSettingsBytes = 64 << 20
)

// Limits are one key's.
type Limits struct {
	Templates int
	DiskBytes int64
	// Builds is how many may run, or wait in the server's queue, at a time.
	Builds int
}

// A Catalog shares no name, file or cached step with any other.
type Catalog struct {
	dir     string
	limits  Limits
	cache   build.Cache
	uploads chan struct{}
	// turns keeps the rest of this key's builds out of the server's queue, so that other keys get ahead of them.
	turns chan struct{}

	mu        sync.Mutex // guards what follows
	templates map[string]Template
	running   map[string]*job
	// booted has the builds that a sandbox has started from.
	booted map[string]bool
}

// Open reads the folder dir, which need not exist, and clears away what a crash left. It tells notice of what it cannot read.
func Open(dir string, limits Limits, notice func(string)) *Catalog {
	c := &Catalog{dir: dir, limits: limits, uploads: make(chan struct{}, maxUploads), templates: map[string]Template{}, running: map[string]*job{}, booted: map[string]bool{}}
	c.turns = make(chan struct{}, limits.Builds)
	c.cache = build.Cache{Dir: filepath.Join(dir, "cache"), Kept: filepath.Join(dir, "builds"), Limit: limits.DiskBytes}
	entries, err := os.ReadDir(filepath.Join(dir, "names"))
	knowsAll := err == nil
	for _, entry := range entries {
		path := filepath.Join(dir, "names", entry.Name())
		if filepath.Ext(path) != ".json" {
			continue
		}
		t, err := readTemplate(path)
		if err != nil {
			notice(fmt.Sprintf("%s is left as it is: %v", path, err))
			knowsAll = false
			continue
		}
		for i, b := range t.Builds {
			if !b.isFinished() {
				t.Builds[i].Status, t.Builds[i].Failure = Failed, "the server stopped: build it again"
				remove(c.folder(b.ID))
			}
		}
		c.templates[t.ID] = t
	}
	c.cache.DropUnfinished()
	if knowsAll {
		c.dropOrphans()
	}
	return c
}

// dropOrphans removes the disks of builds that were deleted just before a crash. No call could free their room.
func (c *Catalog) dropOrphans() {
	known := map[string]bool{}
	for _, t := range c.templates {
		for _, b := range t.Builds {
			known[b.ID] = true
		}
	}
	entries, _ := os.ReadDir(c.cache.Kept) // There may be none yet.
	for _, entry := range entries {
		if !known[entry.Name()] {
			remove(c.folder(entry.Name()))
		}
	}
}

func (c *Catalog) folder(id string) build.Folder {
	return build.Folder(filepath.Join(c.cache.Kept, id))
}

// workFolder holds a build while it runs.
func (c *Catalog) workFolder(id string) build.Folder { return c.folder(".partial-" + id) }

func remove(folder build.Folder) {
	_ = stored.Remove(string(folder)) // The next start clears what is left.
}

func (c *Catalog) path(id string) string { return filepath.Join(c.dir, "names", id+".json") }

// find needs mu.
func (c *Catalog) find(nameOrID string) (Template, error) {
	if t, found := c.templates[nameOrID]; found {
		return t, nil
	}
	for _, t := range c.templates {
		if strings.EqualFold(t.Name, nameOrID) {
			return t, nil
		}
	}
	return Template{}, notFound("template", nameOrID)
}

// save needs mu. It drops the builds that are kept no longer.
func (c *Catalog) save(t Template) error {
	var dropped []string
	untagged := 0
	for _, b := range slices.Backward(t.Builds[:len(t.Builds)-1]) {
		if len(t.TagsOf(b.ID)) > 0 || isPending(b) {
			continue
		}
		untagged++
		if untagged > keptUntagged {
			dropped = append(dropped, b.ID)
		}
	}
	t.Builds = slices.DeleteFunc(t.Builds, func(b Build) bool { return slices.Contains(dropped, b.ID) })
	if err := os.MkdirAll(filepath.Dir(c.path(t.ID)), 0o700); err != nil {
		return err
	}
	if err := writeTemplate(c.path(t.ID), t); err != nil {
		return err
	}
	c.templates[t.ID] = t
	for _, id := range dropped {
		c.drop(id)
	}
	return nil
}

func isPending(b Build) bool {
	return b.Status == Building || b.Status == Waiting && time.Since(b.CreatedAt) < forgotten
}

// drop needs mu.
func (c *Catalog) drop(build string) {
	if j := c.running[build]; j != nil {
		j.cancel(Error{NotFound, "its template was deleted"})
		return
	}
	delete(c.booted, build)
	remove(c.folder(build))
}

// Find takes a name or an id.
func (c *Catalog) Find(nameOrID string) (Template, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.find(nameOrID)
}

// List returns the newest first.
func (c *Catalog) List() []Template {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.templates), func(a, b Template) int { return b.CreatedAt.Compare(a.CreatedAt) })
}

// Register adds a build that waits for its steps, and its template if that is new.
func (c *Catalog) Register(ref Ref, tags []string, size sandbox.Size) (Template, Build, error) {
	if ref.Tag != "" || len(tags) == 0 {
		tags = append(tags, cmp.Or(ref.Tag, DefaultTag))
	}
	tags, err := cleanTags(tags)
	if err != nil {
		return Template{}, Build{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.find(ref.Name)
	if err != nil && len(c.templates) >= c.limits.Templates {
		return t, Build{}, Error{NoRoom, fmt.Sprintf("this key has its %d templates already (--max-templates): delete one", c.limits.Templates)}
	} else if err != nil {
		t = Template{Version: formatVersion, ID: "t" + sandbox.NewID() + sandbox.NewID(), Name: ref.Name, CreatedAt: time.Now().UTC(), Tags: map[string]Tag{}}
	}
	if c.countPending() >= maxUnfinished {
		// Harbor waits if it reads these words.
		return t, Build{}, Error{TooMany, fmt.Sprintf("this key has its maximum number of concurrent builds, %d: wait for one", maxUnfinished)}
	}
	if err := checkRoomForTags(t, tags); err != nil {
		return t, Build{}, err
	}
	b := Build{ID: uuid.NewString(), Status: Waiting, CreatedAt: time.Now().UTC(), Tags: tags, Result: Result{Size: size}}
	t = t.clone()
	t.Builds = append(t.Builds, b)
	return t, b, c.save(t)
}

func (c *Catalog) countPending() (n int) {
	for _, t := range c.templates {
		for _, b := range t.Builds {
			if isPending(b) {
				n++
			}
		}
	}
	return n
}

// checkRoomForSettings is apart from the limit on disk, since a cached build takes none of that.
func (c *Catalog) checkRoomForSettings(added Result) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := added.settingsBytes()
	for _, t := range c.templates {
		for _, b := range t.Builds {
			size += b.settingsBytes()
		}
	}
	if size > maxSettingsBytes {
		return Error{NoRoom, fmt.Sprintf("the variables and commands of this key's builds are larger than %d MiB: delete a template", maxSettingsBytes>>20)}
	}
	return nil
}

// checkRoomForTags also counts those that unfinished builds will add.
func checkRoomForTags(t Template, tags []string) error {
	all := slices.AppendSeq(slices.Clone(tags), maps.Keys(t.Tags))
	for _, b := range t.Builds {
		if isPending(b) {
			all = append(all, b.Tags...)
		}
	}
	slices.Sort(all)
	if len(slices.Compact(all)) > maxTags {
		return Error{Invalid, fmt.Sprintf("a template has up to %d tags: remove one", maxTags)}
	}
	return nil
}

// resolve needs mu.
func (c *Catalog) resolve(ref Ref) (Template, Build, error) {
	t, err := c.find(ref.Name)
	if err != nil {
		return t, Build{}, err
	}
	tag := cmp.Or(ref.Tag, DefaultTag)
	b := t.Build(cmp.Or(t.Tags[tag].Build, tag))
	if b == nil || b.Status != Ready {
		return t, Build{}, notFound("finished build", t.Name+":"+tag)
	}
	return t, *b, nil
}

// A Launch is what one sandbox starts from.
type Launch struct {
	// Template, Name and Build say what was asked for.
	Template, Name, Build string
	Profile               string
	Disk                  sandbox.Disk
	Startup               build.Startup
}

// checkFolder compares a ready build's folder with what was stored.
func checkFolder(folder build.Folder, b Build) error {
	if b.HasDigests {
		return stored.CheckSealed(string(folder))
	}
	return stored.Check(string(folder))
}

// CheckBuild says whether the files of a ready build are as they were stored.
func (c *Catalog) CheckBuild(id string) error {
	for _, t := range c.List() {
		if b := t.Build(id); b != nil {
			return checkFolder(c.folder(id), *b)
		}
	}
	return notFound("build", id)
}

// Launch finds a build that is ready, and checks its files.
func (c *Catalog) Launch(ref Ref) (*Launch, error) {
	c.mu.Lock()
	t, b, err := c.resolve(ref)
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	folder := c.folder(b.ID)
	if folder.Changes() == "" {
		return nil, fmt.Errorf("the disk of the template %s is missing from %s: build it again", t.Name, folder)
	}
	if err := checkFolder(folder, b); err != nil {
		return nil, fmt.Errorf("the template %s cannot be used (%w): build it again", t.Name, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Many templates run only once, and then a snapshot of the booted guest would be wasted.
	disk := sandbox.Disk{Image: folder.Image(), Changes: folder.Changes(), Defaults: b.Defaults, Size: b.Size, Cold: !c.booted[b.ID]}
	c.booted[b.ID] = true
	return &Launch{t.ID, t.Name, b.ID, b.Profile, disk, b.Startup}, nil
}

// AddTags moves tags to the build that ref names.
func (c *Catalog) AddTags(ref Ref, tags []string) (build string, cleaned []string, err error) {
	cleaned, err = cleanTags(tags)
	if err != nil {
		return "", nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t, b, err := c.resolve(ref)
	if err == nil {
		err = checkRoomForTags(t, cleaned)
	}
	if err != nil {
		return "", nil, err
	}
	t = t.clone()
	t.tag(b.ID, cleaned)
	return b.ID, cleaned, c.save(t)
}

func (t Template) tag(build string, tags []string) {
	for _, tag := range tags {
		t.Tags[tag] = Tag{build, time.Now().UTC()}
	}
}

// RemoveTags passes over those that the template does not have.
func (c *Catalog) RemoveTags(name string, tags []string) error {
	tags, err := cleanTags(tags)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.find(name)
	if err != nil {
		return err
	}
	t = t.clone()
	maps.DeleteFunc(t.Tags, func(tag string, _ Tag) bool { return slices.Contains(tags, tag) })
	return c.save(t)
}

// Delete stops the template's builds too. Sandboxes that run keep their own hold on its disk.
func (c *Catalog) Delete(nameOrID string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.find(nameOrID)
	if err != nil {
		return err
	}
	if err := os.Remove(c.path(t.ID)); err != nil {
		return err
	}
	delete(c.templates, t.ID)
	for _, b := range t.Builds {
		c.drop(b.ID)
	}
	return nil
}
