package auditcmd

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/trail"
	"postern/internal/cli/exit"
	"postern/internal/cli/output"
	"postern/internal/dirs"
	"postern/internal/fleet"
	"postern/internal/text"
)

var verifyStatus = map[string]int{auditlog.Intact: 0, auditlog.Altered: 1, auditlog.Unsealed: 3, auditlog.UnknownKey: 4}

func keyFlag(cmd *cobra.Command, keys *[]ed25519.PublicKey) {
	cmd.Flags().Func("key", "trust the public key in `FILE`, and not this host's own (repeatable)", func(path string) error {
		key, err := readPublicKey(path)
		*keys = append(*keys, key)
		return err
	})
}

// trustFlags adds --key and --head.
func trustFlags(cmd *cobra.Command, options *audit.VerifyOptions) {
	keyFlag(cmd, &options.Keys)
	cmd.Flags().Func("head", "require the heads in `FILE`, as `postern audit head` printed them (repeatable)", func(path string) error {
		content, err := os.ReadFile(path)
		for head := range bytes.SplitSeq(bytes.TrimSpace(text.Clean(content)), []byte("\n")) {
			options.Heads = append(options.Heads, bytes.TrimSpace(head))
		}
		return err
	})
}

func verify() *cobra.Command {
	var options audit.VerifyOptions
	cmd := &cobra.Command{
		Use: "verify [DIR]", Short: "Check every chain and signature, and derive every verdict again", Args: cobra.MaximumNArgs(1),
		Long: `Check every chain and signature, and derive every verdict again from the stored
policy and input. The folder is only read. A store is fetched afresh, and must have
every server's trail.

Exit status: 0 intact, 1 altered, 2 error, 3 a stream is unsealed, 4 the folder is
signed by a key that only the folder itself vouches for.`,
	}
	trustFlags(cmd, &options)
	format := output.Format(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := folder(args)
		if err != nil {
			return err
		}
		var erase func()
		options.Progress, erase = output.Progress(cmd.ErrOrStderr(), "verifying")
		v, err := auditlog.Verify(cmd.Context(), dir, options)
		erase()
		if err != nil {
			return err
		}
		if format.IsJSON() {
			output.JSON(cmd, v)
		} else {
			printVerification(cmd.OutOrStdout(), v, auditlog.IsStore(dir))
		}
		return exit.Error{Code: verifyStatus[v.Result]}
	}
	return cmd
}

func printVerification(out io.Writer, v *auditlog.Verification, isStore bool) {
	for _, finding := range slices.Concat(v.Alterations, v.Unfinished) {
		fmt.Fprintln(out, text.Line(finding.String()))
	}
	var records uint64
	pruned := 0
	for _, stream := range v.Streams {
		if stream.State == audit.Pruned {
			pruned++
		} else if stream.Vouched > stream.Removed {
			records += stream.Vouched - stream.Removed
		}
		if stream.Lost > 0 {
			fmt.Fprintf(out, "%s: %s could not be written\n", text.Line(stream.Sandbox), auditlog.Count(stream.Lost, "record"))
		}
	}
	checked := fmt.Sprintf("%s, %s, %s derived again",
		auditlog.Count(len(v.Streams)-pruned, "stream"), auditlog.Count(records, "signed record"), auditlog.Count(v.Verdicts, "verdict"))
	if pruned > 0 {
		checked += fmt.Sprintf("; %d pruned", pruned)
	}
	log, keySource := "folder", "`postern audit key` prints on the host that wrote it"
	if isStore {
		log, keySource = "store", "`postern audit key --fleet` prints for whoever has the fleet's key"
	}
	fmt.Fprintln(out, map[string]string{
		auditlog.Intact:     "intact: " + checked,
		auditlog.Altered:    "ALTERED: the " + log + " is not as it was written",
		auditlog.Unsealed:   "unsealed: sound up to the last checkpoint of each stream: " + checked,
		auditlog.UnknownKey: "unknown key: the " + log + " agrees with itself, but anyone could have signed it. Pass --key with what " + keySource,
	}[v.Result])
}

func readPublicKey(path string) (ed25519.PublicKey, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	content = bytes.TrimSpace(text.Clean(content))
	if raw, err := hex.DecodeString(string(content)); err == nil && len(raw) == ed25519.PublicKeySize {
		return raw, nil
	}
	if block, _ := pem.Decode(content); block != nil {
		parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
		if key, ok := parsed.(ed25519.PublicKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s holds no Ed25519 public key: use what `postern audit key` prints", path)
}

func key() *cobra.Command {
	var ofFleet bool
	var fleetFile string
	cmd := &cobra.Command{
		Use: "key", Short: "Print this host's public key, or a fleet's, for `verify --key` elsewhere", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			find := hostPublicKey
			if ofFleet || fleetFile != "" {
				find = func() (ed25519.PublicKey, error) { return fleetPublicKey(fleetFile) }
			}
			public, err := find()
			if err != nil {
				return err
			}
			der, err := x509.MarshalPKIXPublicKey(public)
			if err != nil {
				return err
			}
			return pem.Encode(cmd.OutOrStdout(), &pem.Block{Type: "PUBLIC KEY", Bytes: der})
		},
	}
	cmd.Flags().BoolVar(&ofFleet, "fleet", false, "print the one that vouches for all servers of a fleet")
	cmd.Flags().StringVar(&fleetFile, "fleet-key", "", "read the fleet's secret from `FILE` (default: "+fleet.KeyVariable+")")
	return cmd
}

func hostPublicKey() (ed25519.PublicKey, error) {
	file, err := dirs.AuditKey()
	if err != nil {
		return nil, err
	}
	return audit.HostKey(file)
}

func fleetPublicKey(file string) (ed25519.PublicKey, error) {
	secret, err := fleet.ReadKey(file)
	if err != nil {
		return nil, err
	} else if !secret.IsSet() {
		return nil, errors.New("--fleet needs the servers' secret: pass --fleet-key FILE, or set " + fleet.KeyVariable)
	}
	return trail.FleetPublicKey(secret), nil
}

func head() *cobra.Command {
	return &cobra.Command{
		Use: "head [DIR]", Short: "Print the ledger's newest entry, or each trail's head, to keep elsewhere for `verify --head`", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := folder(args)
			if err != nil {
				return err
			}
			heads, err := auditlog.Heads(cmd.Context(), dir)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "%s\n", bytes.Join(heads, []byte("\n")))
			}
			return err
		},
	}
}
