package sandboxcmd

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/config"
	"postern/internal/dirs"
	"postern/internal/sandbox/control"
	"postern/internal/sandbox/workspace"
	"postern/internal/server/client"
	"postern/internal/text"
)

func pull() *cobra.Command {
	return &cobra.Command{
		Use: "pull SANDBOX", Short: "Bring the work so far of a running `postern run` to its --out", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if isServersID(args[0]) {
				return errors.New("a server's sandbox has no --out to pull to: use `postern sandbox cp`")
			}
			receipt, err := control.Pull(cmd.Context(), args[0])
			if err != nil {
				return explain(args[0], err)
			}
			printNotes(cmd, receipt.Notes)
			fmt.Fprintf(cmd.OutOrStdout(), "pulled to %s: the task has changed %s so far\n", receipt.Dir, auditlog.Count(int64(receipt.Changes), "file"))
			return nil
		},
	}
}

func printNotes(cmd *cobra.Command, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(cmd.ErrOrStderr(), "postern:", text.Line(note))
	}
}

func copyFiles() *cobra.Command {
	var order control.Copy
	cmd := &cobra.Command{
		Use: "cp SOURCE TARGET", Short: "Copy a file or folder in or out; write the guest's as SANDBOX:PATH", Args: cobra.ExactArgs(2),
		Example: "  postern sandbox cp notes.md $id:\n  postern sandbox cp $id:build/reports .\n  postern sandbox cp fixtures/. $id:/tmp/data",
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := readPaths(args[0], args[1], &order)
			if err != nil {
				return err
			}
			var receipt control.Receipt
			if isServersID(id) {
				receipt, err = copyServed(cmd, id, order)
			} else {
				receipt, err = control.CopyFiles(cmd.Context(), id, order)
			}
			printNotes(cmd, receipt.Notes)
			if err == nil && receipt.IsPartial {
				err = errors.New("not everything was copied")
			}
			return explain(id, err)
		},
	}
	cmd.Flags().StringVar(&order.User, "user", "", "act as the guest's `USER`")
	cmd.Flags().Func("limit", "bring out at most `SIZE` (default 2G, or the run's --out-limit)", func(value string) (err error) {
		order.Limit, err = config.ParseSize(value)
		return err
	})
	return cmd
}

// readPaths completes order, and returns the sandbox that one of the two paths names.
func readPaths(source, target string, order *control.Copy) (id string, err error) {
	isRemote := func(path string) bool {
		id, _, found := strings.Cut(path, ":")
		return found && !strings.Contains(id, "/")
	}
	remote, local := source, target
	if !isRemote(source) {
		remote, local, order.IsInward = target, source, true
	}
	if !isRemote(remote) || local == "" {
		return "", errors.New("one of the two must be SANDBOX:PATH, and the other a path on this host")
	}
	id, order.Remote, _ = strings.Cut(remote, ":")
	order.Local = local
	if !filepath.IsAbs(local) {
		// Cleaning the path would lose the meaning of a last "/" or "/.".
		order.Local, err = os.Getwd()
		order.Local += "/" + local
	}
	return id, err
}

func copyServed(cmd *cobra.Command, id string, order control.Copy) (control.Receipt, error) {
	guest, err := guestOf(cmd, id, order.User)
	if err != nil {
		return control.Receipt{}, err
	}
	state, err := dirs.State()
	if err != nil {
		return control.Receipt{}, err
	}
	if order.IsInward {
		return control.Receipt{}, upload(cmd.Context(), guest, order, state)
	}
	out, err := workspace.PrepareTarget(order.Local, order.Remote, order.Limit)
	if err != nil {
		return control.Receipt{}, err
	}
	out.Protect(state)
	archive, err := download(cmd.Context(), guest, order)
	if err != nil {
		return control.Receipt{}, err
	}
	defer archive.Close()
	report, err := out.Apply(archive)
	return control.Receipt{Notes: report.Lines(), IsPartial: len(report.Skipped) > 0}, err
}

// upload and download move a single file by E2B's own calls, which the agent in an older snapshot knows too.
func upload(ctx context.Context, guest client.Guest, order control.Copy, hidden string) error {
	if info, err := os.Stat(order.Local); err == nil && info.IsDir() {
		source, err := workspace.ScanSource(workspace.Options{Dir: order.Local, Hide: []string{hidden}})
		if err != nil {
			return err
		}
		archive := source.Open()
		defer archive.Close()
		return guest.UploadFolder(ctx, order.Remote, source.Name, archive)
	}
	if err := workspace.RefuseLink(order.Local); err != nil {
		return err
	}
	file, err := os.Open(order.Local)
	if err != nil {
		return err
	}
	defer file.Close()
	remote := cmp.Or(order.Remote, ".")
	if isFolder, _ := guest.IsFolder(ctx, remote); isFolder || strings.HasSuffix(remote, "/") { // It need not exist.
		remote += "/" + filepath.Base(order.Local)
	}
	return guest.Upload(ctx, remote, file)
}

func download(ctx context.Context, guest client.Guest, order control.Copy) (io.ReadCloser, error) {
	remote := cmp.Or(order.Remote, ".")
	isFolder, err := guest.IsFolder(ctx, remote)
	if err != nil {
		return nil, err
	} else if isFolder {
		return guest.DownloadFolder(ctx, remote)
	}
	content, err := guest.Download(ctx, remote)
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	go func() {
		defer content.Close()
		// One byte too many is enough for the copy to be refused.
		writer.CloseWithError(packFile(writer, io.LimitReader(content, cmp.Or(order.Limit, workspace.DefaultLimit)+1)))
	}()
	return reader, nil
}

// packFile writes a tar of one file. It stores the content first, since a tar begins with the size.
func packFile(w io.Writer, content io.Reader) error {
	spool, err := os.CreateTemp("", "postern-")
	if err != nil {
		return err
	}
	defer spool.Close()
	os.Remove(spool.Name())
	size, err := io.Copy(spool, content)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	if err := archive.WriteHeader(&tar.Header{Name: ".", Typeflag: tar.TypeReg, Mode: 0o644, Size: size}); err != nil {
		return err
	}
	if _, err := io.Copy(archive, io.NewSectionReader(spool, 0, size)); err != nil {
		return err
	}
	return archive.Close()
}
