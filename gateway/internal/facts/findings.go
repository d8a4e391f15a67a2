package facts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"postern/gateway/internal/coding"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/secrets"
)

// Secrets returns the kinds of secret in the body, whatever its type. It follows
// [Body.Facts], whose clock and decoded text it shares.
func (b *Body) Secrets(ctx context.Context, header http.Header, finder *secrets.Finder) ([]string, error) {
	if !b.acquire() {
		return nil, errReleased
	}
	defer b.finish()
	r := bodyReader{parser: &parser{ctx: ctx, work: &b.work}, body: b, header: header}
	if err := b.readAll(ctx); err != nil {
		return nil, err
	}
	if inner, isFramed := insideAWSChunks(header); isFramed && len(b.raw) > 0 {
		return r.secretsInAWSChunks(inner, finder)
	}
	isPacked := coding.Of(header) != ""
	if isPacked && b.decoded == nil {
		if err := r.decodeAll(); err != nil {
			return nil, cmp.Or(r.err, err)
		}
	}
	// A server may ignore the Content-Encoding, and some codings carry text of their own.
	return r.find(finder, b.limit, secrets.Text{Bytes: b.raw, IsPacked: isPacked}, secrets.Text{Bytes: b.decoded})
}

// SecretsIn is [Body.Secrets] for a text that is at hand. It unpacks at most limit bytes.
func SecretsIn(ctx context.Context, text []byte, limit int64, finder *secrets.Finder) ([]string, error) {
	p := &parser{ctx: ctx, work: &account{lease: memory.From(ctx), use: memory.Work, clock: new(clock)}}
	p.work.clock.start()
	return p.find(finder, limit, secrets.Text{Bytes: text})
}

func (p *parser) find(finder *secrets.Finder, limit int64, texts ...secrets.Text) ([]string, error) {
	scratch := p.scratch()
	defer scratch.close()
	kinds, err := finder.Find(searchMeter{p, &scratch}, limit, texts...)
	if errors.Is(err, secrets.ErrTooLarge) {
		return nil, fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	return kinds, err
}

// A searchMeter charges a search to a parser's clock and lease.
type searchMeter struct {
	parser  *parser
	account *account
}

func (m searchMeter) Take(n int64) error { return m.account.take(m.parser.ctx, n) }
func (m searchMeter) Give(n int64)       { m.account.give(n) }
func (m searchMeter) Check() error       { return m.parser.stopped() }
