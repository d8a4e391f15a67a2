//go:build linux

package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"postern/audit"
	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
	"postern/internal/stored"
	"postern/internal/text"
)

const (
	// DefaultTimeout is that of --build-timeout.
	DefaultTimeout = time.Hour

	changesFile = "changes.ext4"
	layerFile   = "layer.json"
	maxTitle    = 200
)

// ErrNoRoom means that the kept folder of a cache is past its limit.
var ErrNoRoom = errors.New("the result does not fit in the server's --template-disk: delete a template")

// WithTimeout bounds a build by --build-timeout.
func WithTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	limit = cmp.Or(limit, DefaultTimeout)
	ending := sandbox.Ending{Outcome: audit.Timeout, Exit: sandbox.ExitTimeout, Reason: "--build-timeout is " + limit.String()}
	return context.WithTimeoutCause(ctx, limit, ending)
}

// A Folder holds a disk: an image, and what steps wrote over it.
type Folder string

// Image returns the image's folder.
func (f Folder) Image() string { return filepath.Join(string(f), "image") }

// Changes returns the file of what steps wrote, or "" if none has run.
func (f Folder) Changes() string {
	path := filepath.Join(string(f), changesFile)
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		return ""
	}
	return path
}

// TakeChanges gives f those of another folder, if that has any.
func (f Folder) TakeChanges(other Folder) error {
	if other.Changes() == "" {
		return nil
	}
	next := filepath.Join(string(f), "next")
	defer func() { _ = stored.Remove(next) }() // A rename between two names of one file leaves both.
	if err := stored.Share(next, other.Changes()); err != nil {
		return err
	}
	return stored.Replace(filepath.Join(string(f), changesFile), next)
}

// A Layer is the state of a disk after a step.
type Layer struct {
	// ID is new each time that a step runs, so no later step is taken from before.
	ID string `json:"id"`
	// Sandbox has the record of the step.
	Sandbox    string `json:"sandbox,omitempty"`
	HasChanges bool   `json:"has_changes,omitempty"`
	// HasDocker says that systemd would start Docker.
	HasDocker bool `json:"has_docker,omitempty"`
}

// A Build runs one plan. End must follow Run.
type Build struct {
	// Guest has not booted, and does not unless a step is missing from the cache.
	Guest *sandbox.Guest
	Order sandbox.Order
	Size  sandbox.Size
	Cache Cache
	// Folder and Layer are the disk to start from, and then the result.
	Folder Folder
	Layer  Layer
	// Log takes Postern's lines, and the steps' output as text.
	Log func(line string)

	withE2BUser bool
	sandbox     *sandbox.Sandbox
}

// A StepError says which step failed.
type StepError struct {
	Label, Title string
	Err          error
}

func (e StepError) Error() string { return e.Title + ": " + Explain(e.Err) }
func (e StepError) Unwrap() error { return e.Err }

// Explain adds the reason to a sandbox's ending.
func Explain(err error) string {
	ending, isEnding := err.(sandbox.Ending) //nolint:errorlint // An error that wraps one has explained it.
	switch {
	case !isEnding:
		return err.Error()
	case ending.Err != nil:
		return ending.Err.Error()
	}
	return ending.Error() + ": " + text.Line(ending.Reason)
}

// Run leaves the plan's disk in Folder.
func (b *Build) Run(ctx context.Context, plan *Plan) error {
	if len(plan.steps) > MaxSteps {
		return fmt.Errorf("a build has at most %d steps: join some", MaxSteps)
	}
	b.withE2BUser = plan.WithE2BUser
	defer context.AfterFunc(ctx, func() { b.Guest.Stop(sandbox.Failure(context.Cause(ctx))) })()
	ctx, cancel := b.Guest.Bind(ctx)
	defer cancel()
	for _, s := range plan.steps {
		s.title = text.Line(text.Shorten(s.title, maxTitle))
		if err := b.runStep(ctx, s); err != nil {
			return StepError{s.label, s.title, cmp.Or(context.Cause(ctx), err)}
		}
	}
	return nil
}

func (b *Build) runStep(ctx context.Context, s step) error {
	described, err := json.Marshal(s)
	if err != nil {
		return err
	}
	key := fmt.Sprintf("step %s %d %s", b.Layer.ID, b.Size.DiskBytes, described)
	if !s.force && b.takeCached(key) {
		b.Log(fmt.Sprintf("cached: %s (sandbox %s ran it)", s.title, b.Layer.Sandbox))
		return nil
	}
	if err := b.boot(ctx); err != nil {
		return err
	}
	b.Log(s.title)
	next := Layer{ID: sandbox.NewID(), Sandbox: b.Guest.ID, HasChanges: b.Layer.HasChanges}
	if s.Check != nil {
		next.HasDocker, err = b.check(ctx, *s.Check, s.Config)
	} else {
		next.HasChanges, err = true, b.change(ctx, s)
	}
	if err != nil {
		return err
	}
	b.Layer = next
	if b.Cache.Room() < 0 {
		return ErrNoRoom
	}
	return b.Cache.Put(key, b.store)
}

func (b *Build) takeCached(key string) bool {
	dir, found := b.Cache.Find(key)
	content, _ := os.ReadFile(filepath.Join(dir, layerFile))
	var layer Layer
	if !found || json.Unmarshal(content, &layer) != nil {
		return false
	}
	if layer.HasChanges && (Folder(dir).Changes() == "" || b.Folder.TakeChanges(Folder(dir)) != nil) {
		return false
	}
	b.Layer = layer
	return true
}

func (b *Build) store(dir string) error {
	content, err := json.Marshal(b.Layer)
	return errors.Join(err, Folder(dir).TakeChanges(b.Folder), os.WriteFile(filepath.Join(dir, layerFile), content, 0o600))
}

func (b *Build) boot(ctx context.Context) error {
	if b.sandbox != nil {
		return nil
	}
	changes := b.Folder.Changes()
	b.Guest.UseDisk(sandbox.Disk{Image: b.Folder.Image(), Changes: changes, Size: b.Size, Cold: changes != ""})
	b.Order.IsBuild = true
	opened, err := b.Guest.Open(ctx, b.Order)
	if err != nil {
		return err
	}
	b.sandbox = opened
	b.Log("the steps run in sandbox " + b.Guest.ID + ", whose log has their traffic")
	if err := b.Guest.Boot(b.withE2BUser); err != nil {
		return err
	}
	return opened.Begin()
}

// change runs a step, and keeps the disk. What the step left running ends, as it would if the step were cached.
func (b *Build) change(ctx context.Context, s step) error {
	m := b.Guest.Machine()
	var err error
	switch {
	case s.Run != nil:
		err = b.run(ctx, *s.Run, s.Config)
	case s.Copy != nil:
		err = s.Copy.install(ctx, m, s.Config.Dir)
	default:
		err = m.AddUser(ctx, s.AddUser, false)
	}
	if err != nil {
		return err
	}
	// The last file has other names by now, so it must not be written again.
	next := filepath.Join(string(b.Folder), "saved")
	if err := b.sandbox.SaveChanges(ctx, next, true); err != nil {
		return err
	}
	b.sandbox.Wake()
	return stored.Replace(filepath.Join(string(b.Folder), changesFile), next)
}

func (b *Build) command(config image.Config) machine.Command {
	return machine.Command{Env: slices.Concat(config.Env, b.Guest.BuildEnvironment()), User: config.User, Dir: config.Dir}
}

func (b *Build) run(ctx context.Context, r run, config image.Config) error {
	output := newLineWriter(b.Log)
	defer output.Close()
	command := b.command(config)
	command.Args, command.Env, command.User = r.Args, slices.Concat(r.Env, command.Env), cmp.Or(r.User, command.User)
	command.Stdout, command.Stderr = output, output
	if err := b.sandbox.Admit(command); err != nil {
		return err
	}
	refusedBefore := b.sandbox.Refusals()
	status, err := b.Guest.Machine().Run(ctx, command)
	if err != nil || status == 0 {
		return err
	}
	if refused := b.sandbox.Refusals() - refusedBefore; refused > 0 {
		return fmt.Errorf("exit status %d, after the gateway refused it %d times: see `postern audit show --sandbox %s`", status, refused, b.Guest.ID)
	}
	return fmt.Errorf("exit status %d", status)
}

// SaveImage keeps the result as an image of the cache.
func (b *Build) SaveImage(ctx context.Context, name string, tree image.Tree) error {
	if err := b.boot(ctx); err != nil {
		return err
	}
	return b.sandbox.SaveImage(ctx, name, tree)
}

// End seals the log of the sandbox, if there was one. failure is nil if all went well.
func (b *Build) End(failure error) error {
	if b.sandbox == nil {
		return failure
	}
	ending := sandbox.Ending{Outcome: audit.Exited}
	if failure != nil {
		ending = sandbox.Failure(failure)
	}
	err := b.sandbox.End(ending)
	return cmp.Or(failure, err)
}
