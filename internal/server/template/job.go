//go:build linux

package template

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"postern/internal/build"
	"postern/internal/machine/image"
	"postern/internal/machine/image/oci"
	"postern/internal/sandbox"
	"postern/internal/stored"
	"postern/internal/text"
)

// A Base is what a build starts from. One of its fields is set.
type Base struct {
	// Image is the image of a profile.
	Image *image.Image
	Pull  *oci.Request
	// Parent is another template of this key.
	Parent *Parent
}

// A Parent is a build that is ready.
type Parent struct {
	Build
	folder build.Folder
}

// Parent finds the build that ref names.
func (c *Catalog) Parent(ref Ref) (*Parent, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, b, err := c.resolve(ref)
	return &Parent{b, c.folder(b.ID)}, err
}

// An Order is a recipe, and what the server has made of it.
type Order struct {
	Recipe Recipe
	Base   Base
	// Profile names the one that the template's sandboxes run under, and Largest is that one's size.
	Profile string
	Largest sandbox.Size
	// The steps run under Builder, in a sandbox of that id and caller.
	Builder         *sandbox.Profile
	BuilderName     string
	Sandbox, Caller string
	Registries      []oci.Scope
	Timeout         time.Duration
	// Turns is shared by all keys. A build holds one of its places while it runs.
	Turns chan struct{}
}

type job struct {
	Order
	catalog        *Catalog
	template, name string
	build          Build
	started        time.Time
	folder         build.Folder
	log            buildLog
	cancel         context.CancelCauseFunc
	// done is closed when it has ended. It starts after earlier, if that is set.
	done, earlier chan struct{}
}

// Start gives a waiting build its steps, and returns the work. That must be run, and ends soon after ctx does.
func (c *Catalog) Start(ctx context.Context, nameOrID, id string, order Order) (work func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, err := c.find(nameOrID)
	t = t.clone()
	b := t.Build(id)
	switch {
	case err != nil || b == nil:
		return nil, notFound("build", id)
	case b.Status != Waiting || !isPending(*b):
		return nil, Error{Invalid, "this build has started already, or has waited for an hour: ask for a new one"}
	}
	b.Status = Building
	j := &job{Order: order, catalog: c, template: t.ID, name: t.Name, build: *b, folder: c.workFolder(id), done: make(chan struct{})}
	// A template's builds take turns, so that a second one finds the steps of the first.
	var latest time.Time
	for _, other := range c.running {
		if other.template == t.ID && other.started.After(latest) {
			j.earlier, latest = other.done, other.started
		}
	}
	j.started = time.Now()
	if err := c.save(t); err != nil {
		return nil, err
	}
	ctx, j.cancel = context.WithCancelCause(ctx)
	c.running[id] = j
	return func() { j.finish(j.run(ctx)) }, nil
}

// Refuse ends a waiting build whose steps were not taken, so that it does not count against its key.
func (c *Catalog) Refuse(nameOrID, id string, why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, _ := c.find(nameOrID) // Then it has no build.
	t = t.clone()
	if b := t.Build(id); b != nil && b.Status == Waiting {
		b.Status, b.FinishedAt, b.Failure = Failed, time.Now().UTC(), why.Error()
		_ = c.save(t) // Or it is given up after an hour.
	}
}

func (j *job) awaitTurn(ctx context.Context) error {
	if j.earlier != nil || len(j.Turns) == cap(j.Turns) {
		j.log.info("waiting for other builds")
	}
	if j.earlier != nil {
		select {
		case <-j.earlier:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if err := takePlace(ctx, j.catalog.turns); err != nil {
		return err
	}
	err := takePlace(ctx, j.Turns)
	if err != nil {
		<-j.catalog.turns
	}
	return err
}

func (j *job) endTurn() {
	<-j.Turns
	<-j.catalog.turns
}

func takePlace(ctx context.Context, places chan<- struct{}) error {
	select {
	case places <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (j *job) run(ctx context.Context) error {
	if err := stored.MakePartial(string(j.folder)); err != nil {
		return err
	}
	held := filepath.Join(string(j.folder), "uploads")
	if err := os.MkdirAll(held, 0o700); err != nil {
		return err
	}
	defer remove(build.Folder(held))
	upload := func(hash string) (func() (io.ReadCloser, error), error) { return j.catalog.holdUpload(hash, held) }
	for _, step := range j.Recipe.Steps {
		_, _ = upload(step.FilesHash) // Before any wait. One that is missing fails at its step.
	}
	if err := j.awaitTurn(ctx); err != nil {
		return err
	}
	defer j.endTurn()
	ctx, cancel := build.WithTimeout(ctx, j.Timeout)
	defer cancel()

	result := &j.build.Result
	plan := &build.Plan{Label: "base", Title: "the base image", Force: j.Recipe.Force, WithE2BUser: true}
	j.chooseSize()
	if err := j.takeBase(ctx, plan); err != nil {
		return build.StepError{Label: plan.Label, Title: plan.Title, Err: cmp.Or(context.Cause(ctx), err)}
	}
	if err := j.Recipe.addTo(plan, upload); err != nil {
		return err
	}
	if j.Recipe.StartCmd+j.Recipe.ReadyCmd != "" {
		result.Startup = build.Startup{Start: j.Recipe.StartCmd, Ready: j.Recipe.ReadyCmd}
	}
	if err := j.catalog.checkRoomForSettings(Result{Defaults: plan.Config, Startup: result.Startup}); err != nil {
		return err
	}
	plan.Label, plan.Title = "finalize", "trying the start and ready commands"
	plan.Check(result.Startup)

	guest, err := j.Builder.NewGuest(ctx, j.Sandbox, nil)
	if err != nil {
		return err
	}
	b := &build.Build{
		Guest: guest, Size: result.Size, Cache: j.catalog.cache, Folder: j.folder, Layer: result.Layer, Log: j.log.info,
		Order: sandbox.Order{Caller: j.Caller, Metadata: map[string]string{"template": j.name, "build": j.build.ID}},
	}
	if err := b.End(b.Run(ctx, plan)); err != nil {
		return err
	}
	result.Profile, result.Defaults, result.Layer, result.Startup.Docker = j.Profile, plan.Config, b.Layer, b.Layer.HasDocker
	// If no step ran, an image of the first release has no disk of modules yet. It cannot get one once it is kept.
	if base, err := image.Find(j.folder.Image()); err == nil {
		_, _ = base.ModuleDisk(ctx, func() {}) // Then its guests boot without.
	}
	return nil
}

func (j *job) chooseSize() {
	asked := j.build.Size
	size := asked.Within(j.Largest)
	if asked.CPUs > size.CPUs || asked.MemoryBytes > size.MemoryBytes || asked.DiskBytes > size.DiskBytes {
		j.log.add("warn", fmt.Sprintf("the template gets less than it asked for, since the profile %s has --cpus %d, --memory %s and --disk %s",
			j.Profile, j.Largest.CPUs, humanize.IBytes(uint64(j.Largest.MemoryBytes)), humanize.IBytes(uint64(j.Largest.DiskBytes))))
	}
	size.DiskBytes = j.Largest.DiskBytes
	j.build.Size = size
}

// takeBase fills the build's folder, and starts the plan.
func (j *job) takeBase(ctx context.Context, plan *build.Plan) error {
	result := &j.build.Result
	if parent := j.Base.Parent; parent != nil {
		plan.Config, result.Startup, result.Layer = parent.Defaults, parent.Startup, parent.Layer
		result.Startup.Docker = false
		return j.takeParent(parent)
	}
	base, err := j.takeImage(ctx)
	if err != nil {
		return err
	}
	result.Layer = build.Layer{ID: base.ID + " under " + j.BuilderName}
	plan.Config = image.Config{Env: base.Config.Env, User: sandbox.E2BUser}
	plan.Title = "adding the user and E2B's tools"
	plan.Run([]string{"/bin/sh", "-c", addTools}, "root", nil)
	return nil
}

func (j *job) takeParent(parent *Parent) error {
	err := checkFolder(parent.folder, parent.Build)
	if err == nil {
		_, err = linkImage(parent.folder.Image(), j.folder)
	}
	if err == nil {
		err = j.folder.TakeChanges(parent.folder)
	}
	if parent.folder.Changes() == "" {
		return errors.New("its template was deleted")
	}
	return err
}

func linkImage(dir string, to build.Folder) (image.Image, error) {
	found, err := image.Find(dir)
	if err != nil {
		return found, err
	}
	return found.LinkTo(to.Image())
}

func (j *job) takeImage(ctx context.Context) (image.Image, error) {
	if j.Base.Image != nil {
		return j.Builder.LinkImage(*j.Base.Image, j.folder.Image())
	}
	cache, pull := j.catalog.cache, j.Base.Pull
	key := "image " + pull.Ref
	if dir, found := cache.Find(key); found && !j.Recipe.Force {
		if linked, err := linkImage(dir, j.folder); err == nil {
			j.log.info("cached: the image " + pull.Ref)
			return linked, nil
		}
		remove(build.Folder(j.folder.Image()))
	}
	j.log.info("pulling " + pull.Ref)
	transport, err := j.Builder.GuardedTransport()
	if err != nil {
		return image.Image{}, err
	}
	var linked image.Image
	err = cache.Put(key, func(dir string) error {
		pulled, err := pull.PullTo(ctx, dir, j.Registries, transport, max(cache.Room(), 1))
		if err == nil {
			linked, err = pulled.LinkTo(j.folder.Image())
		}
		return err
	})
	if errors.Is(err, image.ErrTooLarge) {
		err = fmt.Errorf("%w that --template-disk leaves: delete a template", err)
	}
	return linked, err
}

// keep gives the build's folder its lasting name.
func (j *job) keep() error {
	if err := j.log.store(string(j.folder)); err != nil {
		return err
	}
	return stored.Keep(string(j.folder), string(j.catalog.folder(j.build.ID)))
}

func (j *job) keepOnlyLog() {
	kept := j.catalog.folder(j.build.ID)
	remove(j.folder)
	remove(kept)
	if err := errors.Join(os.MkdirAll(string(kept), 0o700), j.log.store(string(kept))); err != nil {
		j.Builder.Notifier.Print("the log of build " + j.build.ID + " is not stored: " + err.Error())
	}
}

// finish stores the build's end. Only a build that is whole on the disk becomes ready.
func (j *job) finish(failure error) {
	c, b := j.catalog, j.build
	if failure == nil && c.cache.Room() < 0 {
		failure = build.ErrNoRoom
	}
	if failure == nil {
		failure = j.keep()
	}
	b.Status, b.FinishedAt, b.HasDigests = Ready, time.Now().UTC(), failure == nil
	if failure != nil {
		b.Startup = build.Startup{} // Nothing will run it, and it may be large.
		b.Status, b.Failure = Failed, text.Line(text.Shorten(build.Explain(failure), 2000))
		if step, ok := errors.AsType[build.StepError](failure); ok {
			b.FailedStep = step.Label
		}
		j.log.add("error", b.Failure)
		j.keepOnlyLog()
	}
	defer j.cancel(nil)
	defer close(j.done)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.running, b.ID)
	before, exists := c.templates[j.template]
	if !exists {
		c.drop(b.ID)
		return
	}
	t := before.clone()
	*t.Build(b.ID) = b
	if b.Status == Ready {
		t.tag(b.ID, b.Tags)
	}
	if err := c.save(t); err != nil {
		t = before.clone()
		t.Build(b.ID).Status, t.Build(b.ID).Failure = Failed, "the server cannot store it: "+err.Error()
		c.templates[t.ID] = t
	}
}
