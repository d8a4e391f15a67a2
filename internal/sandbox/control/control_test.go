package control_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"postern/gateway"
	"postern/internal/sandbox/control"
	"postern/test/fixture"
	"postern/test/want"
)

// A desk has one request for access, named as its sandbox is.
type desk struct {
	id string
	// ready holds up the list of requests until it is closed.
	ready   chan struct{}
	answers chan string
	held    *gateway.HeldRequest
}

func serve(t *testing.T, id string) *desk {
	d := &desk{id: id, ready: make(chan struct{}), answers: make(chan string, 8)}
	t.Cleanup(fixture.Must(control.Serve(id, d, func(bool) error { return errors.New("it has no machine") }, nil)))
	return d
}

func (d *desk) Requests() []gateway.AccessRequest {
	<-d.ready
	if d.held != nil {
		return slices.Repeat([]gateway.AccessRequest{{ID: d.id, Sandbox: d.id, Held: d.held}}, 32)
	}
	return []gateway.AccessRequest{{ID: d.id, Sandbox: d.id}}
}

func (d *desk) Approve(id string, grant gateway.Grant) error {
	d.answers <- grant.Who + " approves " + id + grant.Path
	return nil
}

func (d *desk) DenyFor(id, who, reason string) error {
	d.answers <- who + " denies " + id + ": " + reason
	return nil
}

func TestAnAnswerReachesItsSandboxWhileAnotherIsStuck(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	stuck, asking := serve(t, "a"), serve(t, "b")
	close(asking.ready)
	for approve, answer := range map[bool]string{true: "kim approves b", false: "kim denies b: no"} {
		_, err := control.Answer(t.Context(), "B", approve, gateway.Grant{Who: "kim", Reason: "no"})
		want.NoError(t, err)
		want.Equal(t, <-asking.answers, answer)
	}
	close(stuck.ready)
	want.Equal(t, fixture.Must(control.Requests(t.Context())), []gateway.AccessRequest{{ID: "a", Sandbox: "a"}, {ID: "b", Sandbox: "b"}})
	_, err := control.Answer(t.Context(), "c", true, gateway.Grant{})
	want.Error(t, err, "no running sandbox has the request")
	want.Equal(t, len(stuck.answers), 0)
}

func TestOnlyARunningSandboxIsReached(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	serve(t, "a")
	want.Error(t, control.SetPaused(t.Context(), "a", true), "it has no machine")
	for _, name := range []string{"", "b", "./a", "../running/a"} {
		want.Equal(t, errors.Is(control.SetPaused(t.Context(), name, true), control.ErrNotRunning), true)
	}
}

func TestASandboxThatHoldsAllItCanIsStillListedAndAnswered(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	full := serve(t, "a")
	full.held = &gateway.HeldRequest{Body: strings.Repeat("<", 50_000)}
	close(full.ready)
	want.Equal(t, len(fixture.Must(control.Requests(t.Context()))), 32)
	fixture.Must(control.Answer(t.Context(), "a", true, gateway.Grant{Who: "kim", Path: "/docs"}))
	want.Equal(t, <-full.answers, "kim approves a/docs")
}
