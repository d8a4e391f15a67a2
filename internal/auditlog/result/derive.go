package result

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"postern/audit"
	"postern/internal/auditlog"
	"postern/internal/auditlog/trail"
	"postern/internal/config"
	"postern/internal/text"
)

// A guest can choose the names of models and of files.
const (
	maxModels    = 100
	maxModelName = 256
	maxChanged   = 200
)

// ErrIncomplete is wrapped if the records are no whole chain from the sandbox's start.
var ErrIncomplete = errors.New("the sandbox's log was pruned or altered, so it has no result")

// A Builder adds up the records of one sandbox.
type Builder struct {
	result  Result
	summary auditlog.Summarizer
	heads   map[string]*streamHead
}

// NewBuilder starts the result of a sandbox.
func NewBuilder(sandbox string) *Builder {
	return &Builder{
		result: Result{V: version, Sandbox: sandbox, Protected: map[string]*protectedPath{}, Models: map[string]*modelUse{}, OverLimit: map[string]int64{}},
		heads:  map[string]*streamHead{},
	}
}

// InFleet names the server that signs.
func (b *Builder) InFleet(signer trail.Signer) { b.result.Signer = &signer }

// Add takes each record of the sandbox's streams, with its stored line.
func (b *Builder) Add(r *audit.Record, line []byte) error {
	if err := b.advanceHead(r, line); err != nil {
		return err
	}
	switch r.Kind {
	case audit.KindStart:
		b.result.Caller = r.Caller
		b.result.Template = cmp.Or(b.result.Template, r.Template)
	case audit.KindProtected:
		b.addProtected(r)
	case audit.KindResult:
		b.addTokens(r)
	case audit.KindLimit:
		b.result.OverLimit[r.Limit] += r.Count
	case audit.KindCommand:
		return nil // A result lists none, and they can be large.
	}
	merged := *r
	merged.Sandbox = b.result.Sandbox
	b.summary.Add(&merged)
	return nil
}

// advanceHead checks the chain, so that the head stands for exactly what was counted.
func (b *Builder) advanceHead(r *audit.Record, line []byte) error {
	head := b.heads[r.Sandbox]
	if head == nil && r.Kind == audit.KindStart && r.Sandbox != b.result.Sandbox && r.Parent != "" {
		if parent := b.heads[r.Parent]; parent == nil || parent.Seq < r.ParentSeq {
			return fmt.Errorf("%w: %s goes on from record %d of %s, which is missing", ErrIncomplete, r.Sandbox, r.ParentSeq, r.Parent)
		}
	}
	if head == nil {
		head = &streamHead{Stream: r.Sandbox, SHA256: r.Prev}
		b.heads[r.Sandbox] = head
		b.result.Streams = append(b.result.Streams, head)
	}
	if r.Seq != head.Seq+1 || r.Prev != head.SHA256 || b.heads[b.result.Sandbox] == nil {
		return fmt.Errorf("%w: see record %d of %s", ErrIncomplete, r.Seq, r.Sandbox)
	}
	head.Seq = r.Seq
	head.SHA256 = hashOf(line)
	head.Sealed = r.Kind == audit.KindSeal
	head.Lost += r.Lost
	return nil
}

func hashOf(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

func (b *Builder) addProtected(r *audit.Record) {
	p := b.result.Protected[r.Path]
	if p == nil {
		p = &protectedPath{Changed: map[string]audit.Change{}}
		b.result.Protected[r.Path] = p
	}
	if r.Event == "named" {
		p.Files = r.Count
		return
	}
	p.Error = r.Error
	p.AtEnd = r.Error == "" && r.Event == "compared_at_end"
	p.Compared = nil
	if r.Error == "" {
		p.Compared = new(r.Time)
	}
	p.Truncated = p.Truncated || r.Count > int64(len(r.Files))
	for _, file := range r.Files {
		if p.Changed[file.Path] == "" && len(p.Changed) == maxChanged {
			p.Truncated = true
			continue
		}
		p.Changed[file.Path] = file.Change
	}
}

func (b *Builder) addTokens(r *audit.Record) {
	tokens := auditlog.TokensOf(r)
	if tokens.TokenTotal() == 0 {
		return
	}
	models := b.result.Models
	name := text.Shorten(cmp.Or(r.Model, "(unknown)"), maxModelName)
	if models[name] == nil && len(models) >= maxModels {
		name = "(others)"
	}
	if models[name] == nil {
		models[name] = &modelUse{}
	}
	models[name].AddTokens(tokens)
}

// Sign returns the result as one line, bound to the ledger in dir.
func (b *Builder) Sign(dir, keyFile string, prices config.Prices) ([]byte, error) {
	r, s := b.result, b.summary.Sandbox(b.result.Sandbox)
	if s == nil {
		return nil, ErrIncomplete
	}
	head, err := lastEntryAbout(dir, r.Sandbox)
	if err != nil {
		return nil, err
	}
	// Only in a fleet can all of its streams be in other servers' ledgers.
	if head == "" && r.Signer == nil {
		return nil, fmt.Errorf("%w: the ledger does not list it", ErrIncomplete)
	}
	r.Time, r.LedgerHead = time.Now().UTC(), head
	r.VMM, r.Mode, r.Labels, r.Metadata = s.VMM, s.Mode, s.Labels, s.Metadata
	r.Outcome, r.Reason, r.GaveUp, r.Reported = s.Outcome, s.Reason, s.Outcome == audit.GaveUp, s.Reported
	r.Requests, r.Refusals, r.OutOfScope, r.Dropped, r.Alerts = s.Requests, s.Refusals, s.OutOfScope, s.DroppedPackets, s.Alerts
	r.Cost = setCosts(r.Models, prices)
	encoded, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	// The guest chose some of the text, and a terminal may show these very bytes.
	return audit.SignResult(keyFile, []byte(text.SafeJSON(encoded)))
}

// setCosts returns the sum, or nil if a price is missing.
func setCosts(models map[string]*modelUse, prices config.Prices) *float64 {
	sum, isWhole := 0.0, len(prices) > 0
	for _, name := range slices.Sorted(maps.Keys(models)) {
		use := models[name]
		price, isListed := prices.Of(name)
		if !isListed {
			isWhole = false
			continue
		}
		fresh := use.TokensIn - use.TokensCacheRead - use.TokensCacheWrite
		millionths := float64(fresh)*price.Input + float64(use.TokensOut)*price.Output +
			float64(use.TokensCacheRead)*price.CacheRead + float64(use.TokensCacheWrite)*price.CacheWrite
		use.Cost = fromMillionths(millionths)
		sum += millionths
	}
	if !isWhole {
		return nil
	}
	return fromMillionths(sum)
}

// fromMillionths rounds to nine places.
func fromMillionths(n float64) *float64 { return new(math.Round(n*1e3) / 1e9) }
