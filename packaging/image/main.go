//go:build linux

// Command image builds Postern's container image with no Docker. `make image-oci` runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"postern/internal/machine/image"
)

// A job is what the flags ask for.
type job struct {
	tag name.Tag
	// programs is the folder of postern and postern-guest, layers the one that keeps layers between builds, and out the archive.
	programs, layers, out string
	guest                 image.Portable
}

func main() {
	var j job
	flag.StringVar(&j.programs, "programs", "bin", "take postern and postern-guest from this `folder`")
	flag.StringVar(&j.layers, "layers", "bin/layers", "keep the layers that come from Debian in this `folder`, for a day")
	flag.StringVar(&j.out, "out", "", "write the image to this `archive`")
	flag.Func("tag", "give the image this `name:tag`", func(text string) (err error) {
		j.tag, err = name.NewTag(text)
		return err
	})
	flag.Func("mirror", "have the guest's apt read the Debian archive at this `URL`", j.setMirror)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := j.run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func (j *job) setMirror(text string) error {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" || address.User != nil {
		return errors.New("write an http or https address, with no password")
	}
	j.guest.Mirror = address
	return nil
}

func (j *job) run(ctx context.Context) error {
	if j.out == "" || j.tag.TagStr() == "" {
		return errors.New("-out and -tag are required: use `make image-oci`")
	}
	if err := errors.Join(os.MkdirAll(j.layers, 0o755), os.MkdirAll(filepath.Dir(j.out), 0o755)); err != nil {
		return err
	}
	// This looks in the user's cache, so it comes before the guest's build moves that.
	programs := j.findPrograms()
	layers := make([]v1.Layer, 3)
	group, ctx := errgroup.WithContext(ctx)
	for i, spec := range []layerSpec{systemLayer(), j.guestLayer(), programLayer(programs)} {
		group.Go(func() (err error) {
			layers[i], err = spec.build(ctx, j.layers)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	base, err := mutate.ConfigFile(empty.Image, j.config())
	if err != nil {
		return err
	}
	whole, err := mutate.AppendLayers(base, layers...)
	if err != nil {
		return err
	}
	partial := j.out + ".partial"
	defer os.Remove(partial)
	if err := tarball.WriteToFile(partial, j.tag, whole); err != nil {
		return err
	}
	fmt.Printf("%s holds the image %s\n", j.out, j.tag)
	return os.Rename(partial, j.out)
}

func (j *job) config() *v1.ConfigFile {
	return &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/usr/bin/postern"},
			Env:        []string{"PATH=/usr/sbin:/usr/bin", "XDG_STATE_HOME=/var/lib", "XDG_CACHE_HOME=/var/cache"},
			Labels: map[string]string{
				"org.opencontainers.image.title":    "Postern",
				"org.opencontainers.image.version":  j.tag.TagStr(),
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	}
}

// findPrograms maps each program's place in the image to its file here.
func (j *job) findPrograms() map[string]string {
	programs := map[string]string{
		"usr/bin/postern":               filepath.Join(j.programs, "postern"),
		"usr/lib/postern/postern-guest": filepath.Join(j.programs, "postern-guest"),
	}
	firecracker, noFirecracker := image.Program("firecracker")
	jailer, noJailer := image.Program("jailer")
	if noFirecracker != nil || noJailer != nil {
		fmt.Fprintln(os.Stderr, "image: it will have QEMU alone. To add Firecracker, run `postern setup --firecracker` and build again")
		return programs
	}
	programs["usr/bin/firecracker"] = firecracker
	programs["usr/bin/jailer"] = jailer
	return programs
}
