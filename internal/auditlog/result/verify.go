package result

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/text"
)

// ErrAltered is wrapped if a result, or the log behind it, is not what a trusted key signed.
var ErrAltered = errors.New("ALTERED")

// Verify returns a result that one of the keys signed.
func Verify(saved []byte, keys []ed25519.PublicKey) (*Result, error) {
	signed := bytes.TrimSpace(text.Decode(saved))
	if !slices.ContainsFunc(keys, func(key ed25519.PublicKey) bool { return audit.IsResultSignedBy(key, signed) }) {
		return nil, fmt.Errorf("%w: no trusted key signed this result. It was changed or reformatted, or --key is not the server's", ErrAltered)
	}
	r := &Result{}
	err := json.Unmarshal(signed, r)
	if r.V > version {
		return nil, fmt.Errorf("this result has format %d: verify it with a newer Postern", r.V)
	}
	return r, err
}

// CheckLog verifies the result's streams in dir, and that they hold the records which it counted.
func (r *Result) CheckLog(ctx context.Context, dir string, keys []ed25519.PublicKey) error {
	missing := map[string]*streamHead{}
	for _, head := range r.Streams {
		missing[head.Stream] = head
	}
	report, err := audit.Verify(ctx, dir, audit.VerifyOptions{
		Keys: keys, Heads: [][]byte{[]byte(r.LedgerHead)}, Select: func(stream string) bool { return missing[stream] != nil },
	})
	if err != nil {
		return err
	}
	if len(report.Alterations) > 0 {
		return fmt.Errorf("%w: %s", ErrAltered, report.Alterations[0])
	}
	query := auditlog.Query{Dir: dir, Filter: auditlog.Filter{Sandboxes: []string{r.Sandbox}}}
	err = query.Each(ctx, func(record *audit.Record, line []byte) error {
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
