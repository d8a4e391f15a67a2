package image

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"postern/internal/dirs"
)

// Options says which image to build.
type Options struct {
	Name     string    // default DefaultName
	Packages []string  // Debian packages beyond the default set; default: those that the image has now
	Agent    *Agent    // default: the one that the image has now, if any
	Force    bool      // build even if the image is there
	Progress io.Writer // gets one line per step; default none

	// Portable leaves this host's apt sources and settings out of the image, which is for other machines.
	Portable *Portable
}

var validPackage = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9.+:~-]+)?$`)

// Build makes the image unless it is in the cache already. If it fails or is
// cancelled, the image that had the name before still has it.
func Build(ctx context.Context, opts Options) (Image, error) {
	if err := opts.check(); err != nil {
		return Image{}, err
	}
	cache, err := dirs.Cache()
	if err != nil {
		return Image{}, err
	}
	s := store(cache)
	unlock, err := s.lock(ctx, func() { printProgress(opts.Progress, "waiting for another `postern setup` to finish") })
	if err != nil {
		return Image{}, err
	}
	defer unlock()
	if err := s.sweep(); err != nil {
		return Image{}, err
	}

	link := s.link(opts.Name)
	if old, err := readManifest(link); err == nil {
		opts.Agent = cmp.Or(opts.Agent, old.Agent)
		if len(opts.Packages) == 0 {
			opts.Packages = old.Packages
		}
	}
	if old, err := open(link); err == nil && !opts.Force && slices.Equal(old.Packages, opts.Packages) && old.Agent.Equal(opts.Agent) {
		return old, nil
	}
	dir, err := s.newBuild()
	if err == nil {
		err = buildIn(ctx, dir, opts)
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err == nil {
		err = s.publish(opts.Name, dir)
	}
	if err != nil {
		os.RemoveAll(dir)
		return Image{}, err
	}
	return open(dir)
}

func (o *Options) check() error {
	if o.Name == "" {
		o.Name = DefaultName
	}
	if err := CheckName(o.Name); err != nil {
		return err
	}
	if o.Agent != nil {
		if err := o.Agent.check(); err != nil {
			return err
		}
	}
	o.Packages = sortedSet(o.Packages)
	return checkPackages(o.Packages)
}

func checkPackages(names []string) error {
	for _, name := range names {
		if !validPackage.MatchString(name) {
			return fmt.Errorf("%q is not a Debian package: write NAME or NAME=VERSION, with the name in lower case", name)
		}
	}
	return nil
}

func buildIn(ctx context.Context, dir string, opts Options) error {
	mode, err := bootstrapMode()
	if err != nil {
		return err
	}
	job := bootstrap{mode: mode, host: readHostApt(ctx), packages: opts.Packages, progress: opts.Progress}
	var config Config
	if opts.Agent != nil {
		config = agentConfig
		job, err = job.withAgent(ctx, *opts.Agent)
		if err != nil {
			return err
		}
	}
	host := job.host
	printProgress(opts.Progress, "building image %q: Debian %s from %s", opts.Name, host.suite, host.describe())
	files := guestFiles(host)
	if opts.Portable != nil {
		files = opts.Portable.guestFiles(host)
	}
	err = job.run(ctx, func(tree io.Reader) error {
		return writeDisk(dir, func(w io.Writer) error { return editTree(w, tree, files, filepath.Join(dir, kernelPackage)) })
	})
	if err != nil {
		return err
	}
	printProgress(opts.Progress, "unpacking the kernel")
	k, err := readKernelPackage(ctx, filepath.Join(dir, kernelPackage))
	if err != nil {
		return err
	}
	modules, err := k.write(dir)
	if err != nil {
		return err
	}
	return manifest{Suite: host.suite, KernelRelease: k.release, Packages: opts.Packages, Agent: opts.Agent, Config: config}.seal(dir, modules)
}

func printProgress(w io.Writer, format string, args ...any) {
	if w != nil {
		fmt.Fprintf(w, "postern: "+format+"\n", args...)
	}
}
