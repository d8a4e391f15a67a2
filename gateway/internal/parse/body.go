package parse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"postern/gateway/internal/facts"
	"postern/gateway/internal/memory"
	"postern/gateway/internal/model"
	"postern/gateway/internal/rules"
	"postern/policy"
)

// ReadBody reads the body only if the decision depends on it, and keeps only the facts that it depends on.
func ReadBody(ctx context.Context, p *Parser, r Request) (Request, error) {
	if r.Target().Upgrade != "" {
		var err error
		r.judgesMessages, err = MustJudgeMessages(r.rules, r.readings)
		if err != nil {
			return r, err
		}
	}
	if r.http.ContentLength == 0 && !r.rules.HTTP.Findings {
		return r, nil
	}
	needed, err := r.rules.Needs(r.readings)
	if r.needsGitHubIDs() {
		needed |= policy.BodyGraphQL
	}
	if err != nil || needed == 0 {
		return r, err
	}
	r, err = p.searchHead(ctx, r, needed)
	if err != nil || r.http.ContentLength == 0 {
		return r, err
	}
	p.holdBody(ctx, &r)
	if !p.KeepsBodies {
		defer r.body.DropDecoded()
	}
	r.body.ListsNested = r.rules.HTTP.NestedGraphQL
	found, err := r.body.Facts(ctx, r.readings, r.http.Header, needed)
	if err != nil {
		return r, p.nameLimit(err)
	}
	if needed&policy.BodyFindings != 0 {
		kinds, err := r.body.Secrets(ctx, r.http.Header, p.Masks.finder)
		if err != nil {
			return r, p.nameLimit(err)
		}
		r = p.withFindings(r, kinds, inBody)
	}
	whole, _ := r.body.Whole()
	return p.withFacts(ctx, r, found, needed, len(whole))
}

// holdBody lets r's body be read and then sent all the same.
func (p *Parser) holdBody(ctx context.Context, r *Request) {
	if r.body == nil {
		r.body = facts.NewBody(r.http.Body, r.http.ContentLength, p.BodyBytes, memory.From(ctx))
	}
}

func (p *Parser) nameLimit(err error) error {
	if errors.Is(err, facts.ErrTooLarge) {
		return fmt.Errorf("%w (limits.body_size is %d)", err, p.BodyBytes)
	}
	return err
}

// withFacts returns r with what the rules read of found, and no reference to the body.
func (p *Parser) withFacts(ctx context.Context, r Request, found []*policy.Input, needed policy.BodyFacts, size int) (Request, error) {
	lease := memory.From(ctx)
	for _, in := range found {
		in.Findings = r.Target().Findings
	}
	if err := p.Masks.bodies(ctx, found); err != nil {
		return r, err
	}
	if r.readsGitHub() && needed&policy.BodyGraphQL != 0 {
		var err error
		r.github, err = p.describeGitHub(ctx, r, found)
		if err != nil {
			return r, err
		}
	}
	if p.KeepsBodies {
		r.readings = found
		return r, nil
	}
	// The facts are held as long as the flow, and written into its record once for each reading.
	repeats := int64(len(r.readings) - 1)
	if len(found[0].JSON) > 0 {
		// Each member of a batch has all of it.
		repeats = int64(len(found) - 1)
	}
	reserve := func(n int64) error {
		return lease.Take(ctx, memory.Work, n+min(n, maxRecordCost)+min(repeats*n, maxRepeatCost*int64(size)))
	}
	condensed, err := policy.Condense(ctx, found, reserve, r.rules.All...)
	if errors.Is(err, memory.ErrNoRoom) || ctx.Err() != nil {
		return r, cmp.Or(context.Cause(ctx), err)
	}
	if err != nil {
		return r, rules.Failure{Err: err}
	}
	r.readings = condensed
	r.facts = needed
	r.size += int64(size)
	return r, nil
}

const (
	maxRecordCost = 4 << 20
	// maxRepeatCost is for each byte of a body. The recorder stops at half of that, and copies what it has.
	maxRepeatCost = 32
)

// MustJudgeMessages reports whether the rules can decide otherwise about a message than about its upgrade.
func MustJudgeMessages(set *rules.Set, upgrade []*policy.Input) (bool, error) {
	if set.HTTP.Tokens && CarriesModelCalls(upgrade) {
		return true, nil
	}
	needed, err := set.Needs(upgrade)
	return needed != 0, err
}

// CarriesModelCalls reports whether any reading of an upgrade is for a model API's WebSocket.
func CarriesModelCalls(upgrade []*policy.Input) bool {
	return slices.ContainsFunc(upgrade, func(in *policy.Input) bool { return model.IsSocket(in.Path) })
}

// Message reads one message of a WebSocket as the body of its upgrade, whose
// decision has the ID socket. unread says why payload is only its start.
func (p *Parser) Message(ctx context.Context, upgrade *Request, socket string, payload []byte, unread error) (Request, error) {
	r := upgrade.withEach(func(in *policy.Input) { in.Findings = nil })
	r.facts = 0
	for _, in := range r.readings {
		in.ContentLength = int64(len(payload))
		in.HeaderLength = 0
		r.rules = p.Complete(in)
	}
	r.socket = socket
	r.size = 0
	r.judgesMessages = false
	if unread != nil {
		return r, unread
	}
	needed, err := r.rules.Needs(r.readings)
	if err == nil && needed&policy.BodyFindings != 0 {
		r, err = p.searchText(ctx, r.searched(), payload, inMessage)
	}
	if err != nil || needed == 0 || len(payload) == 0 {
		return r, err
	}
	found, err := facts.FromMessage(ctx, memory.From(ctx), r.readings, payload, needed, r.rules.HTTP.NestedGraphQL)
	if err != nil {
		return r, p.nameLimit(err)
	}
	return p.withFacts(ctx, r, found, needed, len(payload))
}
