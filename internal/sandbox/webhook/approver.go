package webhook

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"postern/gateway"
	"postern/internal/text"
)

const (
	maxAnswer = 64 << 10
	maxReason = 1000

	answerForm = `{"id": ID, "decision": "approve" or "deny"}, with no other members than the strings "who" and "reason"`
)

// A Question is a held request, with what its sandbox's first record says.
type Question struct {
	gateway.AccessRequest
	Caller   string            `json:"caller"`
	Labels   map[string]string `json:"labels,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// A Decision is what an approver says.
type Decision string

// The decisions. Later is the status 202, and cannot be written in a body.
const (
	Later   Decision = ""
	Approve Decision = "approve"
	Deny    Decision = "deny"
)

// An Answer is an approver's to one question.
type Answer struct {
	ID       string   `json:"id"`
	Decision Decision `json:"decision"`
	// Who is the approver's own claim.
	Who    string `json:"who"`
	Reason string `json:"reason"`
}

// An Approver is a program that answers held requests.
type Approver struct{ endpoint }

// NewApprover takes a client that follows no redirect, and on whose way nobody can forge an answer.
func NewApprover(url string, key []byte, client *http.Client) *Approver {
	return &Approver{endpoint{url, key, client}}
}

// Ask waits for the answer until ctx ends. Whatever is not a well-formed answer to q is an error.
func (a *Approver) Ask(ctx context.Context, q Question) (Answer, error) {
	m, err := newMessage("postern.ask", time.Now().UTC(), q)
	if err != nil {
		return Answer{}, err
	}
	var answer Answer
	err = retry(ctx, func() (err error) {
		answer, err = a.call(ctx, m, q.ID)
		return err
	})
	return answer, err
}

func (a *Approver) call(ctx context.Context, m message, id string) (Answer, error) {
	response, err := a.post(ctx, m)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusAccepted:
		return Answer{ID: id, Decision: Later}, nil
	case status == http.StatusTooManyRequests || status/100 == 5:
		return Answer{}, fmt.Errorf("its status is %d", status)
	case status != http.StatusOK:
		return Answer{}, finalError{fmt.Errorf("its status is %d, and not 200 with an answer or 202 for a later one", status)}
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	if err != nil {
		return Answer{}, err
	}
	answer, err := parseAnswer(body, id)
	if err != nil {
		return Answer{}, finalError{err}
	}
	return answer, nil
}

// parseAnswer refuses a name that is repeated, in another case or unknown: that could be a condition on the approval.
func parseAnswer(body []byte, id string) (Answer, error) {
	if len(body) > maxAnswer {
		return Answer{}, fmt.Errorf("its body is larger than %d KiB", maxAnswer>>10)
	}
	var answer Answer
	err := json.Unmarshal(body, &answer, json.RejectUnknownMembers(true))
	if err != nil || answer.Decision != Approve && answer.Decision != Deny {
		return Answer{}, errors.New("its body must be " + answerForm)
	}
	if answer.ID != id {
		return Answer{}, fmt.Errorf("its body has the id %.40q, and must repeat the one in data.id", answer.ID)
	}
	answer.Reason = text.Shorten(answer.Reason, maxReason-len("..."))
	return answer, nil
}
