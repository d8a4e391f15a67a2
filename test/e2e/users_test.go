//go:build linux

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"postern/test/fixture"
	"postern/test/want"
)

func TestANamedUserHasNoneOfRootsRightsInProc(t *testing.T) {
	s := guestWorld(t).serve("")
	id := s.create("{}")
	token := field(s.ask("GET /sandboxes/"+id), "envdAccessToken")
	transfer := func(method, user, path string) int {
		request := fixture.Must(http.NewRequest(method, s.URL+"/files?username="+user+"&path="+path, strings.NewReader("name")))
		request.Header = http.Header{"E2b-Sandbox-Id": {id}, "X-Access-Token": {token}}
		response, err := http.DefaultTransport.RoundTrip(request)
		want.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	pid := s.in(id, "mkdir -m 700 /closed; mkdir /closed/work; cd /closed/work; touch key; sleep 600 &>/dev/null & echo $!")
	for user, status := range map[string]int{"agent": http.StatusForbidden, "root": http.StatusOK} {
		want.Equal(t, transfer(http.MethodGet, user, "/proc/"+pid+"/cwd/key"), status)
		want.Equal(t, transfer(http.MethodPost, user, "/proc/sys/kernel/domainname"), status)
		want.Equal(t, transfer(http.MethodPost, user, "~/own"), http.StatusOK)
		want.Equal(t, transfer(http.MethodGet, user, "/proc/version"), http.StatusOK)
	}
}
