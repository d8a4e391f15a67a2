//go:build linux

package sandbox

import (
	"net/http"
	"sync"
	"testing"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

const denyAll = "package postern.http\n\nallow := false\n"

func TestABusySandboxDelaysNoOtherInThisChangeOrTheNext(t *testing.T) {
	w := newWorld(t, 0)
	busy := w.start(Order{})
	others := []proxied{w.start(Order{}), w.start(Order{}), w.start(Order{})}
	await := func(s proxied, status int) {
		fixture.Eventually(t, "the new policy", func() bool { return s.status() == status })
	}
	busy.rulesMu.Lock()
	release := sync.OnceFunc(busy.rulesMu.Unlock)
	defer release()

	for _, change := range []struct {
		rego   string
		status int
	}{{denyAll, http.StatusForbidden}, {allowAll, http.StatusOK}, {denyAll, http.StatusForbidden}} {
		w.reload(change.rego)
		for _, s := range others {
			await(s, change.status)
		}
	}
	want.Equal(t, busy.status(), http.StatusOK)
	want.Equal(t, w.timesPrinted("the new policy is in force"), 0)

	release()
	fixture.Eventually(t, "three announcements", func() bool { return w.timesPrinted("the new policy is in force") == 3 })
	want.Equal(t, busy.status(), http.StatusForbidden)
}

func TestABadPolicyIsRecordedInEachSandboxAndTheOldOneStays(t *testing.T) {
	w := newWorld(t, 0)
	first, second := w.start(Order{}), w.start(Order{})
	w.reload("package postern.http\n\nallow if {")
	fixture.Eventually(t, "the refusal", func() bool { return w.timesPrinted("the old policy stays in force") == 1 })
	want.Equal(t, len(w.records(audit.KindPolicy)), 2)
	want.Equal(t, []int{first.status(), second.status()}, []int{http.StatusOK, http.StatusOK})
}
