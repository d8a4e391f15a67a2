package auditcmd

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"postern/internal/auditlog"
	"postern/internal/auditlog/result"
	"postern/internal/cli/exit"
	"postern/internal/text"
)

func verifyResult() *cobra.Command {
	var keys []ed25519.PublicKey
	cmd := &cobra.Command{
		Use: "verify-result FILE [DIR]", Short: "Check a task's signed result, and with DIR the log that it came from", Args: cobra.RangeArgs(1, 2),
		Long: `Check the signature of what "postern sandbox result" printed. With DIR, also check
that this audit folder holds the very records that the result counted.

Exit status: 0 intact, 1 altered or signed by another key, 2 error.`,
	}
	keyFlag(cmd, &keys)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r, err := checkResult(cmd.Context(), args[0], args[1:], keys)
		if errors.Is(err, result.ErrAltered) {
			fmt.Fprintln(cmd.OutOrStdout(), text.Line(err.Error()))
			return exit.Error{Code: verifyStatus[auditlog.Altered]}
		} else if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), text.Line(fmt.Sprintf("intact: the result of %s at %s, with the outcome %s", r.Sandbox, r.Time.Format(time.RFC3339), r.Outcome)))
		return nil
	}
	return cmd
}

func checkResult(ctx context.Context, file string, dirs []string, keys []ed25519.PublicKey) (*result.Result, error) {
	saved, err := os.ReadFile(file)
	if err == nil && len(keys) == 0 {
		keys, err = auditlog.OwnKeys()
	}
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 {
		return nil, errors.New("pass --key with what `postern audit key` prints on the server's host")
	}
	r, err := result.Verify(saved, keys)
	if err != nil || len(dirs) == 0 {
		return r, err
	}
	return r, r.CheckLog(ctx, dirs[0], keys)
}
