// Package imagecmd has `postern image`.
package imagecmd

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/cli/output"
	"postern/internal/machine/image"
	"postern/internal/machine/image/oci"
	"postern/internal/text"
)

// Command returns `postern image`.
func Command() *cobra.Command {
	cmd := output.Group("image", "Make guest images from container images and Dockerfiles")
	var name string
	pull := &cobra.Command{
		Use: "pull REF", Short: "Fetch an image from an OCI registry", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return add(cmd, cmp.Or(name, args[0]), func(ctx context.Context, as string) (image.Image, error) {
				return oci.Pull(ctx, args[0], as, http.DefaultTransport)
			})
		},
	}
	pull.Flags().StringVar(&name, "name", "", "store it as `NAME` (default: REF)")
	cmd.AddCommand(pull, &cobra.Command{
		Use: "import PATH NAME", Short: "Take an image from an OCI layout or a `docker save` archive", Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return add(cmd, args[1], func(ctx context.Context, as string) (image.Image, error) { return oci.Import(ctx, args[0], as) })
		},
	}, list(), &cobra.Command{
		Use: "rm NAME", Short: "Delete an image", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return image.Remove(cmd.Context(), args[0]) },
	})
	return cmd
}

func add(cmd *cobra.Command, name string, store func(context.Context, string) (image.Image, error)) error {
	if err := image.CheckName(name); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Fprintln(cmd.ErrOrStderr(), "postern: writing the disk of", name)
	stored, err := store(ctx, name)
	if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "postern: %.19s is ready: try `postern run --image %s -- COMMAND`\n", stored.ID, name)
	}
	return err
}

func list() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the images", Args: cobra.NoArgs}
	format := output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		all, err := image.List()
		if err != nil {
			return err
		} else if format.IsJSON() {
			output.JSON(cmd, all)
			return nil
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NAME\tID\tSIZE\tSOURCE")
		for _, e := range all {
			fmt.Fprintf(table, "%s\t%.19s\t%s\t%s\n", text.Line(e.Name), e.ID, auditlog.Size(e.Bytes), text.Line(e.Source))
		}
		return table.Flush()
	}
	return cmd
}
