//go:build linux

package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"postern/internal/build"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/machine"
	"postern/internal/machine/image"
	"postern/internal/machine/image/oci"
	"postern/internal/notice"
	"postern/internal/sandbox"
	"postern/internal/stored"
)

const buildCacheBytes = 20 << 30

type buildFlags struct {
	name, file string
	args       []string
	noCache    bool
}

// Build returns `postern image build`.
func Build() *cobra.Command {
	var options config.Options
	var flags buildFlags
	cmd := &cobra.Command{
		Use:   "build [flags] --name NAME [DIR]",
		Short: "Make an image from a Dockerfile, with no Docker",
		Long: `Make an image from the Dockerfile in DIR. Its steps run in a sandbox, in the phase "setup":
all that no flag or policy allows is refused, and everything is recorded. FROM takes a
registry's reference, or the name of one of your images, such as "default".`,
		Example: `  postern image build --name tools --registry apt --registry pypi .`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			notifier := notice.New(cmd.ErrOrStderr())
			defer notifier.Close()
			err := options.ReadFile(cmd.Flags())
			if err == nil {
				err = flags.build(cmd, options, append(args, ".")[0], notifier)
			}
			if err != nil {
				return failed(errors.New(build.Explain(err)))
			}
			notifier.Always("the image is ready: try `postern run --image " + flags.name + " -- COMMAND`")
			return nil
		},
	}
	cmd.Flags().StringVar(&flags.name, "name", "", "store the image as `NAME`")
	cmd.Flags().StringVarP(&flags.file, "file", "f", "", "read the Dockerfile at `PATH` (default DIR/Dockerfile)")
	cmd.Flags().StringArrayVar(&flags.args, "build-arg", nil, "give an ARG a value, as `NAME=VALUE`")
	cmd.Flags().BoolVar(&flags.noCache, "no-cache", false, "run every step again")
	bind(cmd, &options, config.ForBuild)
	return cmd
}

func (f buildFlags) dockerfilePath(dir string) string {
	return cmp.Or(f.file, filepath.Join(dir, "Dockerfile"))
}

func (f buildFlags) readDockerfile(dir string) (*build.Dockerfile, error) {
	given := map[string]string{}
	for _, arg := range f.args {
		name, value, found := strings.Cut(arg, "=")
		if !found {
			return nil, errors.New("--build-arg takes NAME=VALUE")
		}
		given[name] = value
	}
	path := f.dockerfilePath(dir)
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w: name the folder of a Dockerfile, or the file with --file", err)
	}
	dockerfile, err := build.ParseDockerfile(content, given)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return dockerfile, nil
}

func (f buildFlags) build(cmd *cobra.Command, options config.Options, dir string, notifier *notice.Printer) error {
	if f.name == "" {
		return errors.New("name the image, with --name NAME")
	} else if options.Machine.VMM == machine.None {
		return errors.New("a build needs a virtual machine: --vmm none has no disk")
	} else if err := image.CheckName(f.name); err != nil {
		return err
	}
	dockerfile, err := f.readDockerfile(dir)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := build.WithTimeout(ctx, options.Serve.BuildTimeout)
	defer cancel()
	options.Machine.Image, options.Agent = "", nil // A config file may be shared with `postern run`.
	profile, guest, err := prepare(ctx, options, notifier)
	if err != nil {
		return err
	}
	// Through ENV or a here-document, either would reach the image with no command to check.
	if name := guest.SecretIn(dockerfile.Text + "\n" + strings.Join(f.args, "\n")); name != "" {
		return fmt.Errorf("the Dockerfile or a --build-arg holds the secret of credential %s, which must stay outside the guest: remove it", name)
	}
	base, err := findBase(ctx, profile, dockerfile.From)
	if err != nil {
		return err
	}
	copyOptions, err := guest.CopyOptions(dir)
	if err != nil {
		return err
	}
	files, err := build.OpenContext(copyOptions, f.dockerfilePath(dir))
	if err != nil {
		return err
	}
	plan, err := dockerfile.Plan(ctx, base.Config, files, f.noCache, notifier.Always)
	if err != nil {
		return err
	}
	b := &build.Build{
		Guest: guest, Size: profile.Size(), Layer: build.Layer{ID: base.ID}, Order: sandbox.Order{Metadata: map[string]string{"image": f.name}},
		Log: func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), line) },
	}
	return b.End(f.runPlan(ctx, b, base, plan))
}

func findBase(ctx context.Context, profile *sandbox.Profile, from string) (image.Image, error) {
	// A path would let a Dockerfile name any image folder of the host.
	if err := image.CheckName(from); err != nil || strings.Contains(from, "..") {
		return image.Image{}, fmt.Errorf("FROM %.80q names no image", from)
	}
	if found, err := image.Find(from); err == nil || from == image.DefaultName {
		return found, err
	}
	guarded, err := profile.GuardedTransport()
	if err != nil {
		return image.Image{}, err
	}
	profile.Notifier.Always("pulling " + from)
	return oci.Pull(ctx, from, from, guarded)
}

func (f buildFlags) runPlan(ctx context.Context, b *build.Build, base image.Image, plan *build.Plan) error {
	cache, err := dirs.Cache()
	if err != nil {
		return err
	}
	b.Cache = build.Cache{Dir: filepath.Join(cache, "steps"), Limit: buildCacheBytes}
	work, err := b.Cache.TempDir()
	if err != nil {
		return err
	}
	defer func() { _ = stored.Remove(work) }() // The cache drops what is left after a day.
	b.Folder = build.Folder(work)
	base, err = b.Guest.LinkImage(base, b.Folder.Image())
	if err != nil {
		return err
	}
	if err := b.Run(ctx, plan); err != nil {
		return err
	}
	source := "build " + b.Layer.ID
	if existing, err := image.Find(f.name); err == nil && existing.Source == source && existing.Config.Equal(plan.Config) {
		return nil
	}
	return b.SaveImage(ctx, f.name, image.Tree{Config: plan.Config, Kernel: base, Source: source})
}
