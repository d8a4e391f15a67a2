package webhook

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"postern/gateway"
	"postern/test/fixture"
	"postern/test/want"
)

const approval = `{"id": "r1", "decision": "approve"}`

func ask(ctx context.Context, t *testing.T, handler http.HandlerFunc) (Answer, []fixture.Request, error) {
	program := fixture.NewOrigin(t, nil, handler)
	approver := NewApprover("http://"+program.Addr.String()+"/in", []byte("key"), fixture.Must(gateway.Upstream{}.Client()))
	answer, err := approver.Ask(ctx, Question{AccessRequest: gateway.AccessRequest{ID: "r1"}})
	return answer, program.Seen(), err
}

func answering(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func TestAWellFormedAnswerIsTaken(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		answer Answer
	}{
		{200, approval + "\r\n", Answer{ID: "r1", Decision: Approve}},
		{200, `{"id": "r1", "decision": "deny", "who": "kim", "reason": "no"}`, Answer{"r1", Deny, "kim", "no"}},
		{200, `{"id": "r1", "decision": "deny", "who": null, "reason": "` + strings.Repeat("x", 5000) + `"}`, Answer{"r1", Deny, "", strings.Repeat("x", 997) + "..."}},
		{202, approval, Answer{ID: "r1", Decision: Later}},
	} {
		answer, _, err := ask(t.Context(), t, answering(c.status, c.body))
		want.NoError(t, err)
		want.Equal(t, answer, c.answer)
	}
}

func TestNothingElseIsAnAnswerOrIsAskedAgain(t *testing.T) {
	refuse := func(handler http.HandlerFunc, message string) {
		t.Helper()
		answer, calls, err := ask(t.Context(), t, handler)
		want.Error(t, err, message)
		want.Equal(t, answer, Answer{})
		want.Equal(t, len(calls), 1)
	}
	for _, status := range []int{201, 204, 206, 302, 307, 401, 404} {
		refuse(answering(status, approval), fmt.Sprint("its status is ", status))
	}
	for _, body := range []string{
		"", "ok", "true", "null", "{}", `"approve"`, "[" + approval + "]", approval + approval, approval[:len(approval)-1],
		`{"id": "r1"}`, `{"id": "r1", "decision": ""}`, `{"id": "r1", "decision": true}`, `{"id": "r1", "decision": "Approve"}`,
		`{"id": "r1", "Decision": "approve"}`, `{"id": "r1", "decision": "deny", "decision": "approve"}`,
		`{"id": "r1", "decision": "approve", "unless": "x"}`, `{"id": "r1", "decision": "approve", "who": 7}`,
	} {
		refuse(answering(200, body), "its body must be")
	}
	refuse(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }, "its body must be")
	refuse(answering(200, `{"decision": "approve"}`), "must repeat")
	refuse(answering(200, `{"id": "r2", "decision": "approve"}`), "must repeat")
	refuse(answering(200, approval+strings.Repeat(" ", maxAnswer)), "larger than 64 KiB")
}

func TestAFailedCallIsRepeatedUnderItsID(t *testing.T) {
	t.Parallel()
	var count atomic.Int64
	answer, calls, err := ask(t.Context(), t, func(w http.ResponseWriter, r *http.Request) {
		switch count.Add(1) {
		case 1:
			w.Header().Set("Content-Length", "100") // The body is cut short.
			fmt.Fprint(w, approval)
		case 2:
			answering(429, approval)(w, r)
		default:
			fmt.Fprint(w, `{"id": "r1", "decision": "deny"}`)
		}
	})
	want.NoError(t, err)
	want.Equal(t, answer.Decision, Deny)
	want.Equal(t, calls[2].Header.Get("Webhook-Id"), calls[0].Header.Get("Webhook-Id"))
}

func TestAFailingApproverIsCalledFourTimes(t *testing.T) {
	t.Parallel()
	_, calls, err := ask(t.Context(), t, answering(503, approval))
	want.Error(t, err, "503")
	want.Equal(t, len(calls), attempts)
}

func TestAHeldCallEndsWhenItsAnswerIsNoLongerNeeded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, calls, err := ask(ctx, t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		cancel()
		<-r.Context().Done()
	})
	want.Error(t, err, "canceled")
	want.Equal(t, len(calls), 1)
}
