// Package model counts the tokens of calls to model APIs, in the formats of
// Anthropic, OpenAI and Gemini, as the answers stream by. It holds no answer.
package model

import "postern/audit"

const (
	// maxTokens bounds each count that a provider reports, so that no sum overflows.
	maxTokens = 1 << 32
	// bytesPerToken is the usual ratio for English text and for code.
	bytesPerToken = 4
)

// Use is what one call, or all calls of one WebSocket, used.
type Use struct {
	Model string
	// TokensIn includes CacheRead and CacheWrite.
	TokensIn, TokensOut   int64
	CacheRead, CacheWrite int64
	// Estimated means that part of the counts comes from sizes.
	Estimated bool
	// Tools has one name for each tool call that the model made.
	Tools []string
}

// Fill sets the fields of a result record that describe model traffic.
func (u Use) Fill(r *audit.Record) {
	r.Model = u.Model
	r.Tools = u.Tools
	r.TokensIn = u.TokensIn
	r.TokensOut = u.TokensOut
	r.TokensFresh = u.TokensIn - u.CacheRead - u.CacheWrite
	r.TokensCacheRead = u.CacheRead
	r.TokensCacheWrite = u.CacheWrite
	r.TokensEstimated = u.Estimated
}

// tokens is a count in the four kinds that providers price apart.
type tokens struct{ fresh, cacheRead, cacheWrite, out int64 }

func (t tokens) in() int64    { return t.fresh + t.cacheRead + t.cacheWrite }
func (t tokens) total() int64 { return t.in() + t.out }

func (t tokens) plus(more tokens) tokens {
	return tokens{
		fresh:      t.fresh + more.fresh,
		cacheRead:  t.cacheRead + more.cacheRead,
		cacheWrite: t.cacheWrite + more.cacheWrite,
		out:        t.out + more.out,
	}
}

// atLeast returns the larger input, with its split, and the larger output.
func (t tokens) atLeast(other tokens) tokens {
	larger := t
	if other.in() > t.in() {
		larger = other
	}
	larger.out = max(t.out, other.out)
	return larger
}

func (t tokens) use() Use {
	return Use{TokensIn: t.in(), TokensOut: t.out, CacheRead: t.cacheRead, CacheWrite: t.cacheWrite}
}

// tokensOfSize estimates the tokens in a text. It rounds up.
func tokensOfSize(size int64) int64 {
	return (min(max(size, 0), maxTokens) + bytesPerToken - 1) / bytesPerToken
}

// A tally passes on the rises of a total that never falls.
type tally struct {
	counted func(tokens int64)
	total   int64
}

// riseTo returns by how much the total has risen since the last call.
func (t *tally) riseTo(total int64) int64 {
	rise := total - t.total
	t.total = total
	return rise
}

func (t *tally) report(rise int64) {
	if rise > 0 && t.counted != nil {
		t.counted(rise)
	}
}
