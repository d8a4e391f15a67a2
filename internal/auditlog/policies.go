package auditlog

import (
	"context"
	"encoding/json"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	"postern/audit"
	"postern/policy"
)

const cachedPolicies = 64

// Policies opens the policies that a folder stores.
type Policies struct {
	dir  string
	open *lru.Cache[string, *policy.Policy]
}

// NewPolicies is safe for concurrent use.
func NewPolicies(address string) Policies {
	open, _ := lru.New[string, *policy.Policy](cachedPolicies) // The size is valid.
	return Policies{FolderOf(address), open}
}

// Get returns the policy with that digest.
func (s Policies) Get(ctx context.Context, digest string) (*policy.Policy, error) {
	if p, ok := s.open.Get(digest); ok {
		return p, nil
	}
	archive, err := audit.ReadPolicy(s.dir, digest)
	if err != nil {
		return nil, err
	}
	p, err := policy.Open(ctx, archive)
	if err != nil {
		return nil, fmt.Errorf("policy %.80s: %w", digest, err)
	}
	s.open.Add(digest, p)
	return p, nil
}

// Inputs returns every reading of a decision.
func Inputs(r *audit.Record) []json.RawMessage {
	return append([]json.RawMessage{r.Input}, r.Readings...)
}
