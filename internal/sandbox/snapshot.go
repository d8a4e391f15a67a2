//go:build linux

package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"postern/audit"
	"postern/gateway"
	"postern/internal/machine"
	"postern/internal/machine/image"
)

// ErrHeld means that only the operator can let the guest go on.
var ErrHeld = errors.New("an alert or the operator has paused this sandbox, and only the operator can resume it")

// State is what the host keeps beside a stored guest. It holds no credential's secret.
type State struct {
	Gateway      *gateway.State      `json:"gateway"`
	Placeholders map[string][]string `json:"placeholders,omitempty"`
	Canaries     map[string]string   `json:"canaries,omitempty"`
	// HasOwnUser says that a template chose the default user, and --user does not.
	HasOwnUser bool `json:"has_own_user,omitempty"`
	// EnvdVersion is what its agent can do of the E2B API. The first release stored none.
	EnvdVersion string `json:"envd_version,omitempty"`
	// Protected is what each protected path held when it was named.
	Protected map[string]digestTree `json:"protected,omitempty"`
	// Stream and Seq name the record at which the guest was stored.
	Stream string `json:"stream"`
	Seq    uint64 `json:"seq"`
}

// Save stores the guest in the folder dir, and records event. Unless it fails, the guest stays paused until Wake.
func (s *Sandbox) Save(dir, event string) (*State, error) {
	return s.save(event, func(still func()) error { return s.Guest.Machine().Save(dir, still) })
}

// SaveDisk is Save without the memory. It writes the file path, for [Disk.Changes].
func (s *Sandbox) SaveDisk(path, event string) (*State, error) {
	return s.save(event, func(still func()) error {
		err := s.Guest.Machine().SaveChanges(s.Guest.life, path, false)
		if err == nil {
			still()
		}
		return err
	})
}

// save has store call still at a moment when nothing in the guest moves.
func (s *Sandbox) save(event string, store func(still func()) error) (*State, error) {
	if s.held.Load() {
		return nil, ErrHeld
	}
	state := &State{Placeholders: s.Guest.credentials.Placeholders(), Canaries: s.Guest.inherited.Canaries, HasOwnUser: s.Guest.inherited.HasOwnUser}
	state.EnvdVersion = s.Guest.EnvdVersion()
	state.Protected = s.protected.current()
	var unrecorded error
	err := store(func() {
		record := &audit.Record{Kind: audit.KindLifecycle, Event: event}
		unrecorded = s.log.Write(record)
		state.Gateway, state.Stream, state.Seq = s.Gateway.State(), record.Sandbox, record.Seq
	})
	err = errors.Join(err, unrecorded)
	if err != nil && !errors.Is(err, machine.ErrNoSnapshots) {
		s.Wake()
	}
	return state, err
}

// SaveChanges is [machine.Machine.SaveChanges], for a guest that nobody holds. Unless it fails, the guest stays paused until Wake.
func (s *Sandbox) SaveChanges(ctx context.Context, path string, kill bool) error {
	if s.held.Load() {
		return ErrHeld
	}
	err := s.Guest.Machine().SaveChanges(ctx, path, kill)
	if err != nil && !errors.Is(err, machine.ErrNoSnapshots) {
		s.Wake()
	}
	return err
}

// Wake lets the guest go on after Save. A guest that cannot is ended.
func (s *Sandbox) Wake() {
	if s.held.Load() {
		s.thawOnResume.Store(true)
	} else if err := s.Guest.Machine().Wake(); err != nil {
		s.Guest.Stop(Failure(err))
	}
}

// Suspend pauses or resumes, in place, a guest that cannot be stored.
func (s *Sandbox) Suspend(paused bool) error {
	if s.held.Load() {
		return ErrHeld
	}
	return s.setPaused(paused)
}

// saveImage is for --save-image.
func (s *Sandbox) saveImage(name string) error {
	base, err := image.Find(s.options.Machine.Image)
	if err != nil {
		return err
	}
	if err := s.SaveImage(context.Background(), name, image.Tree{Config: base.Config, Kernel: base, Source: "sandbox " + s.Guest.ID}); err != nil {
		return fmt.Errorf("--save-image: %w", err)
	}
	return nil
}

// SaveImage keeps the guest's disk, without this sandbox's CA, as the content of tree. No process runs after it.
func (s *Sandbox) SaveImage(ctx context.Context, name string, tree image.Tree) error {
	s.notifier.Always("saving the disk as the image " + name)
	defer s.Guest.Machine().Favor()()
	return withTar(ctx, s.Guest.Machine().Export, func(tar io.Reader) error {
		ca := s.Guest.inherited.Gateway.Certificate
		tree.Tar = s.profile.HostDisk().Guard("an image", tar)
		tree.Edit = func(content []byte) []byte { return bytes.ReplaceAll(content, ca, nil) }
		saved, err := image.Add(ctx, name, tree)
		if err != nil {
			return err
		}
		return s.log.Write(&audit.Record{Kind: audit.KindLifecycle, Event: "image_saved", Image: saved.ID})
	})
}
