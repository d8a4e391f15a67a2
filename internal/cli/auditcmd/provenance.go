package auditcmd

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/cli/output"
	"postern/internal/text"
)

func provenance() *cobra.Command {
	cmd := &cobra.Command{
		Use: "provenance [DIR] FILE", Short: "Say where a file's bytes came from, and where they went", Args: cobra.RangeArgs(1, 2),
		Long: `Say whether a file's bytes came in or went out as a whole body, and whether they
were in a workspace at the start. A file that was edited, or was part of an archive,
has another digest and is not found.`,
	}
	query, format := filterFlags(cmd), output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		q, err := query(args[:len(args)-1])
		if err != nil {
			return err
		}
		digest, err := digestOf(args[len(args)-1])
		if err != nil {
			return err
		}
		erase := withProgress(cmd, &q, false)
		found, uncompared, err := auditlog.Provenance(cmd.Context(), q, digest)
		erase()
		if err != nil {
			return err
		}
		if format.IsJSON() {
			output.JSON(cmd, struct {
				SHA256     string              `json:"sha256"`
				Sightings  []auditlog.Sighting `json:"sightings"`
				Uncompared int                 `json:"uncompared"`
			}{digest, found, uncompared})
			return nil
		}
		printSightings(cmd.OutOrStdout(), found)
		if uncompared > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "compressed bodies with no digest to compare, since memory was short: %d\n", uncompared)
		}
		return nil
	}
	return cmd
}

func digestOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, file)
	return hex.EncodeToString(digest.Sum(nil)), err
}

func printSightings(out io.Writer, found []auditlog.Sighting) {
	for _, way := range [][2]string{
		{"at_start", "in a workspace at the start"}, {"came_in", "came in as a body"}, {"went_out", "went out as a body"}, {"written", "written by a task"},
	} {
		answer, lines := "no", ""
		for _, s := range found {
			if s.How != way[0] {
				continue
			}
			where := s.Path
			if s.ID != "" {
				where = s.Request + " [" + s.ID + "]"
			}
			answer, lines = "yes", lines+"  "+text.Line(s.Time.Format(time.RFC3339)+" "+s.Sandbox+" "+where)+"\n"
		}
		fmt.Fprintf(out, "%s: %s\n%s", way[1], answer, lines)
	}
}
