//go:build linux

package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"postern/gateway"
	"postern/internal/build"
	"postern/internal/fleet/parcel"
	"postern/internal/machine/image"
	"postern/internal/sandbox"
	"postern/internal/stored"
	"postern/vmm"
)

const shelfVersion = 1

// A shelf describes a sandbox or a snapshot in the store. Its whole record is among its files.
type shelf struct {
	Version int           `json:"version"`
	Record  record        `json:"record"`
	Files   parcel.Parcel `json:"files,omitempty"`
	// Image is what it boots from, once it has been stored without memory.
	Image parcel.Parcel `json:"image,omitempty"`
}

// summary has all that a list or the check of a token needs, and nothing that can be large.
func (r record) summary() record {
	r.Env, r.Narrowing, r.Startup = nil, sandbox.Narrowing{}, build.Startup{}
	if r.State != nil {
		r.State = &sandbox.State{EnvdVersion: r.State.EnvdVersion, Stream: r.State.Stream, Seq: r.State.Seq, Gateway: &gateway.State{Cut: r.State.Gateway.Cut}}
	}
	if r.DiskOnly != nil {
		r.DiskOnly = &image.Config{}
	}
	return r
}

func seal[T any](f *fleetState, name string, value T) ([]byte, error) {
	content, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return f.sealed.Seal(name, content)
}

func unseal[T any](f *fleetState, name string, sealed []byte) (value T, err error) {
	content, err := f.sealed.Unseal(name, sealed)
	if err != nil {
		return value, err
	}
	var head struct{ Version int }
	if err := json.Unmarshal(content, &head); err != nil || head.Version != shelfVersion {
		return value, fmt.Errorf("%s in the store is damaged, or has format %d where this Postern reads %d", name, head.Version, shelfVersion)
	}
	return value, json.Unmarshal(content, &value)
}

func readSealed[T any](ctx context.Context, f *fleetState, name string) (value T, version string, err error) {
	sealed, version, err := f.bucket.Read(ctx, name)
	if err == nil {
		value, err = unseal[T](f, name, sealed)
	}
	return value, version, err
}

// isImageDisk is true of the files of a stored guest that all guests of its image have.
func isImageDisk(path string) bool { return path == vmm.RootFile || path == vmm.ModulesFile }

// shelve sends the files of a stored guest.
func (s *Server) shelve(folder string, r *record) (shelf, error) {
	ctx, cancel := s.fleet.whileUp(context.Background(), transferTimeout)
	defer cancel()
	sent := shelf{Version: shelfVersion, Record: r.summary()}
	err := s.store.check(s.store.path(folder, r.ID))
	// A guest of an earlier release has no kept image.
	if _, absent := os.Stat(s.store.imagePath(r.Image)); err == nil && r.Image != "" && absent == nil {
		sent.Image, err = s.fleet.post.Send(ctx, s.store.imagePath(r.Image), func(string) bool { return true })
	}
	if err == nil {
		sent.Files, err = s.fleet.post.Send(ctx, s.store.path(folder, r.ID), isImageDisk)
	}
	return sent, err
}

// unshelve fetches a stored guest, and has keep give it its name. The caller holds the images.
func (s *Server) unshelve(from shelf, keep func(dir string, r *record) error) error {
	if len(from.Files) == 0 {
		return fmt.Errorf("the store has no files of %s", from.Record.ID)
	}
	if len(from.Image) > 0 {
		if err := s.fetchFolder(from.Image, s.store.imagePath(from.Record.Image)); err != nil {
			return err
		}
	}
	return s.receive(from.Files, func(dir string) error {
		r, err := readRecord(dir)
		if err != nil {
			return err
		}
		return keep(dir, r)
	})
}

// fetchFolder passes over a folder that is there already.
func (s *Server) fetchFolder(files parcel.Parcel, target string) error {
	defer lockName(&s.moving, target)()
	if _, err := os.Stat(target); err == nil {
		return nil
	}
	err := s.receive(files, func(dir string) error { return stored.Keep(dir, target) })
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// receive outlives the call that asked for it, so that a caller who gives up and tries again finds it done.
func (s *Server) receive(files parcel.Parcel, keep func(dir string) error) error {
	ctx, cancel := s.fleet.whileUp(s.fleet.life, transferTimeout)
	defer cancel()
	dir := s.store.path(partialFolder, sandbox.NewID())
	if err := stored.MakePartial(dir); err != nil {
		return err
	}
	defer func() { _ = stored.Remove(dir) }() // The next start clears what is left.
	if err := s.fleet.post.Receive(ctx, files, dir); err != nil {
		return elsewhere{fmt.Errorf("fetch it from the store: %w", err)}
	}
	return keep(dir)
}

// discard removes the files that only one shelf had.
func (f *fleetState) discard(files parcel.Parcel) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	f.post.Discard(ctx, files)
}
