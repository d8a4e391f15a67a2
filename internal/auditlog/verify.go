package auditlog

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"postern/audit"
	"postern/internal/auditlog/trail"
	"postern/internal/dirs"
	"postern/internal/fleet"
	"postern/policy"
)

// The results of a verification, the worst first.
const (
	Altered    = "altered"
	UnknownKey = "unknown_key"
	Unsealed   = "unsealed"
	Intact     = "intact"
)

// A Verification is a folder's proof, with every verdict derived again.
type Verification struct {
	Result string `json:"result"`
	// Verdicts counts those that were derived again.
	Verdicts int64 `json:"verdicts"`
	*audit.Report
}

// Verify trusts options.Keys. With none, it trusts this host's own keys, and
// lists any other as unknown.
func Verify(ctx context.Context, address string, options audit.VerifyOptions) (*Verification, error) {
	if len(options.Keys) == 0 {
		var err error
		options.Keys, err = OwnKeys()
		if err != nil {
			return nil, err
		}
		options.AllowUnknownKeys = true
	}
	evidence, err := OpenEvidence(ctx, address)
	if err != nil {
		return nil, err
	}
	defer evidence.Close()
	v := &Verification{}
	policies := NewPolicies(evidence.Dir)
	var wrong []audit.Finding
	var failure error
	faulty := map[string]bool{}
	options.Visit = func(file string, r *audit.Record) {
		if !r.Kind.IsDecision() || faulty[r.Sandbox] {
			return
		}
		fault, isDerived, err := checkDecision(ctx, policies, r)
		if isDerived {
			v.Verdicts++
		}
		if fault != "" {
			wrong = append(wrong, audit.Finding{File: file, Record: r.Seq, Message: fault})
		}
		faulty[r.Sandbox] = fault != "" || err != nil
		failure = cmp.Or(failure, err)
	}
	v.Report, err = evidence.Verify(ctx, options)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: name the folder that --audit named", err)
	} else if err != nil {
		return nil, err
	}
	v.Alterations = slices.Concat(v.Alterations, wrong, []audit.Finding{})
	for i, stream := range v.Streams {
		if faulty[stream.Sandbox] {
			v.Streams[i].State = audit.Altered
		}
	}
	switch {
	case len(v.Alterations) > 0:
		v.Result = Altered
	case failure != nil:
		return nil, fmt.Errorf("a verdict cannot be derived again: %w", failure)
	case len(v.UnknownKeys) > 0:
		v.Result = UnknownKey
	case len(v.Unfinished) > 0:
		v.Result = Unsealed
	default:
		v.Result = Intact
	}
	if v.Alterations == nil {
		v.Alterations = []audit.Finding{}
	}
	return v, nil
}

// OwnKeys returns this host's public key if it has one, and those of [FleetKeys].
func OwnKeys() ([]ed25519.PublicKey, error) {
	keys, err := FleetKeys()
	if err != nil {
		return nil, err
	}
	file, err := dirs.AuditKey()
	if _, absent := os.Stat(file); err != nil || absent != nil {
		return keys, nil //nolint:nilerr // An auditor's machine has no key of its own.
	}
	key, err := audit.HostKey(file)
	return append(keys, key), err
}

// FleetKeys returns the fleet's public key, if its secret is in the environment.
func FleetKeys() ([]ed25519.PublicKey, error) {
	key, err := fleet.ReadKey("")
	if err != nil || !key.IsSet() {
		return nil, err
	}
	return []ed25519.PublicKey{trail.FleetPublicKey(key)}, nil
}

// checkDecision says what is wrong with a decision, or "".
func checkDecision(ctx context.Context, policies Policies, r *audit.Record) (fault string, isDerived bool, err error) {
	if r.Verdict == "" {
		if r.Decision == audit.Allow && !StaysInside(r) {
			return "it allows traffic that no policy was asked about", false, nil
		}
		return "", false, nil
	}
	lifted := r.By == audit.ByGrant && r.Grant != "" || r.By == audit.ByObserve
	if r.Decision == audit.Allow && r.Verdict != audit.Allow && !lifted {
		return "it allows what its policy refused", false, nil
	}
	fault, err = deriveAgain(ctx, policies, r)
	if r.Masked && (fault != "" || errors.Is(err, errUndecided)) {
		// The verdict rested on the text of a secret, which the log does not keep.
		return "", false, nil
	}
	return fault, true, err
}

var errUndecided = errors.New("its policy fails on its input")

func deriveAgain(ctx context.Context, policies Policies, r *audit.Record) (fault string, err error) {
	digests := []string{r.Policy}
	if r.Decision == audit.Allow {
		digests = append(digests, r.Guardrails...)
	}
	for i, digest := range digests {
		p, err := policies.Get(ctx, digest)
		if err != nil {
			return "", err
		}
		verdict, asks, err := deriveWithAsks(ctx, p, r)
		switch {
		case err != nil:
			return "", fmt.Errorf("record %d of %s: %w: %w", r.Seq, r.Sandbox, errUndecided, err)
		case i == 0 && verdict != r.Verdict:
			return fmt.Sprintf("its verdict is %s, but its policy answers %s for its input", r.Verdict, verdict), nil
		case i > 0 && verdict != audit.Allow:
			return "it allows what its guardrail refuses", nil
		case asks && r.Decision == audit.Allow && r.Approval == "" && (i > 0 || r.By != audit.ByObserve):
			return "it allows with no approval what a rule asks about", nil
		}
	}
	return "", nil
}

func deriveWithAsks(ctx context.Context, p *policy.Policy, r *audit.Record) (verdict audit.Answer, asks bool, err error) {
	verdict = audit.Allow
	for _, input := range Inputs(r) {
		decision, err := p.DecideRecorded(ctx, policy.Kind(r.Kind), input)
		if err != nil {
			return audit.Deny, false, err
		}
		asks = asks || len(decision.Asks) > 0
		if !decision.Allow {
			verdict = audit.Deny
		}
	}
	return verdict, asks, nil
}
