package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"postern/audit"
	"postern/gateway/internal/facts"
	"postern/policy"
)

// maxJudged bounds the readings of a request times the members of its batch.
const maxJudged = 1024

func (x *exchange) readBody() bool {
	g, r := x.gateway, x.request
	// The frames of a WebSocket are a body that cannot be judged.
	if x.hasBody = r.ContentLength != 0 || x.readings[0].Upgrade != ""; !x.hasBody {
		return true
	}
	needed, err := x.rules.needs(context.WithoutCancel(x.ctx), x.readings)
	if err != nil {
		x.refuse(audit.ByError, "the policy failed: "+err.Error())
		return false
	}
	if needed == 0 {
		return true
	}
	select {
	case g.judgedBodies <- struct{}{}:
		x.holdsBody = true
	case <-r.Context().Done():
		x.refuse(audit.ByGuard, "the client left before its body was read")
		return false
	}
	readings, replay, err := withBodyFacts(x.readings, r.Header, r.Body, needed, g.limits.BodyBytes, g.masks)
	if errors.Is(err, facts.ErrTooLarge) {
		x.refuse(audit.ByLimit, fmt.Sprintf("%v (limits.body_size is %d)", err, g.limits.BodyBytes))
		return false
	} else if err != nil {
		x.refuse(audit.ByGuard, err.Error())
		return false
	}
	x.readings, x.facts, x.body = readings, needed, replay
	return true
}

// releaseBody lets the next body be read.
func (x *exchange) releaseBody() {
	if x.holdsBody {
		x.holdsBody = false
		x.gateway.judgedBodies.release()
	}
}

// withBodyFacts returns each reading once for each member of the body's batch,
// and a reader of the whole body.
func withBodyFacts(readings []*policy.Input, header http.Header, body io.Reader, needed policy.BodyFacts, limit int64, m masks) ([]*policy.Input, io.Reader, error) {
	if readings[0].Upgrade != "" {
		return nil, nil, errors.New("policy reads this request's body, and the messages of a WebSocket cannot be judged")
	}
	var all []*policy.Input
	for _, in := range readings {
		members, replay, err := facts.Read(in, header, body, needed, limit)
		if err != nil {
			return nil, nil, err
		}
		if all, body = append(all, members...), replay; len(all) > maxJudged {
			return nil, nil, fmt.Errorf("the request has more than %d members and readings: send smaller batches", maxJudged)
		}
	}
	for _, in := range all {
		if err := m.body(in); err != nil {
			return nil, nil, err
		}
	}
	return all, body, nil
}
