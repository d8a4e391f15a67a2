package result

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/trail"
	"postern/internal/text"
)

const (
	// copyDelay is how long a store may take to get the records that a result counts.
	copyDelay = 3 * time.Second
	// lateRun allows for a resume while a result is being made, and for servers' clocks.
	lateRun = 10 * time.Second
)

// ErrAltered is wrapped if a result, or the log behind it, is not what a trusted key signed.
var ErrAltered = errors.New("ALTERED")

// Verify returns a result that one of the keys signed.
func Verify(saved []byte, keys []ed25519.PublicKey) (*Result, error) {
	signed := bytes.TrimSpace(text.Decode(saved))
	r := &Result{}
	err := json.Unmarshal(signed, r)
	if !slices.ContainsFunc(r.withSigner(keys), func(key ed25519.PublicKey) bool { return audit.IsResultSignedBy(key, signed) }) {
		return nil, fmt.Errorf("%w: no trusted key signed this result. It was changed or reformatted, or --key is not the server's", ErrAltered)
	}
	if r.V > version {
		return nil, fmt.Errorf("this result has format %d: verify it with a newer Postern", r.V)
	}
	return r, err
}

// withSigner adds the server's key, if one of keys vouches for it.
func (r *Result) withSigner(keys []ed25519.PublicKey) []ed25519.PublicKey {
	if r.Signer == nil || !r.Signer.IsTrusted(keys) {
		return keys
	}
	return append(slices.Clip(keys), r.Signer.PublicKey())
}

// CheckLog verifies the result's streams in a folder or a store, that they hold the records which it counted, and that it left out no run.
func (r *Result) CheckLog(ctx context.Context, address string, keys []ed25519.PublicKey) error {
	if auditlog.IsStore(address) {
		time.Sleep(min(time.Until(r.Time.Add(copyDelay)), copyDelay))
	}
	evidence, err := auditlog.OpenEvidence(ctx, address)
	if err != nil {
		return err
	}
	defer evidence.Close()
	missing := map[string]*streamHead{}
	for _, head := range r.Streams {
		missing[head.Stream] = head
	}
	options := audit.VerifyOptions{Keys: r.withSigner(keys), Select: func(stream string) bool { return missing[stream] != nil }}
	if r.LedgerHead != "" {
		options.Heads = [][]byte{[]byte(r.LedgerHead)}
	}
	report, err := evidence.Verify(ctx, options)
	if err != nil {
		return err
	}
	if len(report.Alterations) > 0 {
		return fmt.Errorf("%w: %s", ErrAltered, report.Alterations[0])
	}
	query := auditlog.Query{Dir: evidence.Dir, Filter: auditlog.Filter{Sandboxes: []string{r.Sandbox}}}
	err = query.Each(ctx, func(record *audit.Record, line []byte) error {
		if r.leavesOut(record) {
			return fmt.Errorf("%w: the result leaves out the run %s, which began before it was signed", ErrAltered, record.Sandbox)
		}
		head := missing[record.Sandbox]
		if head != nil && head.Seq == record.Seq && head.SHA256 == hashOf(line) {
			delete(missing, record.Sandbox)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, head := range r.Streams {
		if missing[head.Stream] != nil {
			return fmt.Errorf("%w: the folder lacks record %d of %s as the result counted it", ErrAltered, head.Seq, head.Stream)
		}
	}
	return nil
}

// leavesOut finds a run that the signing server did not, since nobody signs what leads it to other servers' trails.
func (r *Result) leavesOut(record *audit.Record) bool {
	return record.Kind == audit.KindStart && trail.IsStreamOf(record.Sandbox, r.Sandbox) && r.Time.Sub(record.Time) > lateRun &&
		!slices.ContainsFunc(r.Streams, func(head *streamHead) bool { return head.Stream == record.Sandbox })
}
