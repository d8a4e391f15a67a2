package auditlog

import (
	"fmt"
	"strings"

	"postern/audit"
)

// Tokens is what some calls to models used.
type Tokens struct {
	TokensIn  int64 `json:"tokens_in"`
	TokensOut int64 `json:"tokens_out"`
	// These three split TokensIn, as far as the records do.
	TokensFresh      int64 `json:"tokens_fresh"`
	TokensCacheRead  int64 `json:"tokens_cache_read"`
	TokensCacheWrite int64 `json:"tokens_cache_write"`
	// TokensEstimated means that some of the counts are estimates.
	TokensEstimated bool `json:"tokens_estimated"`
}

// TokensOf returns the counts of a result record.
func TokensOf(r *audit.Record) Tokens {
	return Tokens{
		TokensIn:         r.TokensIn,
		TokensOut:        r.TokensOut,
		TokensFresh:      r.TokensFresh,
		TokensCacheRead:  r.TokensCacheRead,
		TokensCacheWrite: r.TokensCacheWrite,
		TokensEstimated:  r.TokensEstimated,
	}
}

// AddTokens adds more to t.
func (t *Tokens) AddTokens(more Tokens) {
	t.TokensIn += more.TokensIn
	t.TokensOut += more.TokensOut
	t.TokensFresh += more.TokensFresh
	t.TokensCacheRead += more.TokensCacheRead
	t.TokensCacheWrite += more.TokensCacheWrite
	t.TokensEstimated = t.TokensEstimated || more.TokensEstimated
}

// TokenTotal is what a budget counts.
func (t Tokens) TokenTotal() int64 { return t.TokensIn + t.TokensOut }

// TokenDetail returns what there is to say beyond the totals, in brackets after a space, or "".
func (t Tokens) TokenDetail() string {
	var notes []string
	if t.TokensCacheRead+t.TokensCacheWrite > 0 {
		notes = append(notes, fmt.Sprintf("input: %d fresh, %d cache read, %d cache write", t.TokensFresh, t.TokensCacheRead, t.TokensCacheWrite))
	}
	if t.TokensEstimated {
		notes = append(notes, "includes estimates")
	}
	if len(notes) == 0 {
		return ""
	}
	return " (" + strings.Join(notes, "; ") + ")"
}
