package audit

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"postern/audit/internal/disk"
	"postern/audit/internal/line"
)

// An alteration ends the check of a stream.
type alteration struct{ Finding }

func (a alteration) Error() string { return a.String() }

// A streamCheck walks one stream's chain.
type streamCheck struct {
	*verifier
	*listing
	key  ed25519.PublicKey
	file string
	// kind is that of the last record in this file.
	kind   Kind
	record Record
}

func (c *streamCheck) alteration(record uint64, format string, args ...any) error {
	return alteration{Finding{c.file, record, fmt.Sprintf(format, args...)}}
}

func (v *verifier) checkStream(ctx context.Context, l *listing) error {
	c := streamCheck{verifier: v, listing: l}
	c.key, _ = line.Unhex(l.Key, ed25519.PublicKeySize)
	l.last, l.Vouched = l.removed, l.removed.Records
	found := len(v.report.Alterations)

	err := c.walk(ctx)
	if a, ok := errors.AsType[alteration](err); ok {
		v.report.Alterations, err = append(v.report.Alterations, a.Finding), nil
	}
	l.Records = l.last.Records
	if len(v.report.Alterations) > found {
		l.State = Altered
	}
	return err
}

// held reports whether a writer has this part or, having rotated, the next.
func (c *streamCheck) held(part int) bool {
	return c.seal == nil && (disk.Held(filepath.Join(c.dir, partName(c.Sandbox, part))) ||
		disk.Held(filepath.Join(c.dir, partName(c.Sandbox, part+1))))
}

func (c *streamCheck) walk(ctx context.Context) error {
	parts := c.files[c.Sandbox]
	running := len(parts) > 0 && c.held(parts[len(parts)-1])
	for more := true; more; more = c.kind == KindRotate {
		c.last.Part++
		c.file, c.kind = partName(c.Sandbox, c.last.Part), ""
		if err := c.walkPart(ctx); err != nil {
			return err
		}
	}
	running = running || c.held(c.last.Part)

	if c.seal != nil && c.last.Records < c.seal.Records {
		return c.alteration(c.last.Records+1, "the stream is cut off here: the ledger says it has %d records", c.seal.Records)
	}
	if c.seal != nil && (c.last != *c.seal || c.kind != KindSeal) {
		return c.alteration(c.last.Records, "it is not the seal that the ledger lists")
	}
	for _, part := range parts {
		// A writer makes the next file, empty, just before it rotates.
		name := partName(c.Sandbox, part)
		if part > c.last.Part && !running && (c.seal != nil || disk.Size(filepath.Join(c.dir, name)) > 0) {
			return c.alteration(c.last.Records, "the stream ends here, yet %s claims to continue it", name)
		}
	}
	c.setFinalState(running)
	return nil
}

func (c *streamCheck) setFinalState(running bool) {
	if c.seal != nil {
		c.State = Sealed
		return
	}
	cause := "it has no seal, as after a crash"
	c.State = Unsealed
	if running {
		c.State, cause = Running, "it is still being written"
	} else if c.kind == KindSeal {
		cause = "the ledger lacks its seal, as after a crash"
	}
	c.unfinished(c.file, 0, "%s: signatures vouch for %d of its %d records", cause, c.Vouched, c.last.Records)
}

func (c *streamCheck) walkPart(ctx context.Context) error {
	file, err := disk.Open(filepath.Join(c.dir, c.file))
	if isGone(err) {
		return c.alteration(c.last.Records+1, "the file is missing, and the ledger does not say that it was pruned")
	} else if err != nil {
		return err
	}
	defer file.Close()
	for lines := line.NewScanner(file, 0, MaxRecord); ; {
		text, err := lines.Next()
		atEnd := errors.Is(err, io.EOF)
		switch {
		case atEnd && !lines.Torn:
			return nil
		case c.kind == KindSeal || c.kind == KindRotate:
			return c.alteration(c.last.Records+1, "something was added after the file's closing record")
		case atEnd:
			return nil
		case errors.Is(err, line.ErrTooLong):
			return c.alteration(c.last.Records+1, "%v", ErrTooLarge)
		case err != nil:
			return err
		}
		if err := c.checkLine(text); err != nil {
			return err
		}
		if err := c.advanceBy(ctx, len(text)+1); err != nil {
			return err
		}
	}
}

// checkLink reads text into r, and says at which record the chain breaks if r does not follow last.
func checkLink(text []byte, r *Record, sandbox string, key ed25519.PublicKey, last mark, vouched uint64) (record uint64, fault string) {
	seq := last.Records + 1
	if err := decodeRecord(text, r); err != nil {
		return seq, fmt.Sprintf("it is not an audit record: %v", err)
	}
	switch {
	case bytes.HasSuffix(text, []byte("\r")):
		return seq, errCRLF.Error()
	case r.Seq != seq:
		return seq, fmt.Sprintf("record %d is in its place: records were removed, added or reordered", r.Seq)
	case r.V != Version || r.Sandbox != sandbox:
		return seq, "it belongs to another stream, or was changed"
	case r.Kind.IsSigned() && !line.Stream.Verify(key, text):
		return seq, fmt.Sprintf("%v: it was changed, or one after record %d was and the chain made anew", errSignature, vouched)
	case r.Prev != last.Hash && last.Records == vouched:
		return seq, "it does not follow from the signed line before it: it was changed or replaced"
	case r.Prev != last.Hash:
		return seq - 1, fmt.Sprintf("it does not have the hash that record %d gives for it: one of the two was changed", seq)
	}
	return seq, ""
}

func (c *streamCheck) checkLine(text []byte) error {
	r := &c.record
	seq, fault := checkLink(text, r, c.Sandbox, c.key, c.last, c.Vouched)
	if fault != "" {
		return c.alteration(seq, "%s", fault)
	}
	c.last.Records, c.last.Hash, c.Last, c.kind = seq, line.Hash(text), r.Time, r.Kind
	if r.Kind.IsSigned() {
		c.Vouched, c.Lost = seq, c.Lost+r.Lost
	}
	if r.Kind == KindRotate {
		c.rotations = append(c.rotations, rotation{c.last, r.Time})
	}
	if err := c.checkReferences(r); err != nil {
		return err
	}
	if c.options.Visit != nil {
		c.options.Visit(c.file, r)
	}
	return nil
}

func (c *streamCheck) checkReferences(r *Record) (err error) {
	namedBy := func() string { return fmt.Sprintf(" (record %d of %s names it)", r.Seq, c.file) }
	for _, digest := range r.policies() {
		if digest != "" && !c.checkedPolicies[digest] {
			c.checkedPolicies[digest] = true
			err = errors.Join(err, c.checkStored(policiesName, strings.TrimPrefix(digest, digestPrefix), namedBy()))
		}
	}
	for _, body := range []*Body{r.RequestBody, r.ResponseBody} {
		if body != nil {
			err = errors.Join(err, c.checkStored(filepath.Join(bodiesName, c.Sandbox), body.SHA256, namedBy()))
		}
	}
	return err
}
