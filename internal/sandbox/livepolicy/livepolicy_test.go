package livepolicy_test

import (
	"context"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"postern/internal/sandbox/livepolicy"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func TestWatchAppliesOnlyAGoodPolicyThatHoldsStill(t *testing.T) {
	const head = "package postern.http\n\nallow := true\n"
	path := fixture.File(t, "p.rego", head)
	source := fixture.Must(livepolicy.Open(t.Context(), livepolicy.Config{Sources: policy.Sources{Paths: []string{path}}, Watch: true}))
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		applied, failed := make(chan *policy.Policy, 16), make(chan error, 16)
		apply := func(p *policy.Policy) error {
			applied <- p
			return nil
		}
		go source.Follow(ctx, nil, apply, func(err error) { failed <- err })
		// Each step lasts so many looks at the file, and ends between two of them.
		const look = 250 * time.Millisecond
		time.Sleep(look / 2)
		for _, step := range []struct {
			content                string
			looks, applied, failed int
		}{
			{head + "# half\n", 1, 0, 0},
			{head + "# half of the file\n", 1, 0, 0},
			{head + "deny contains \"no\" if input.method == \"PUT\"\n", 8, 1, 0},
			{head + "deny contains", 8, 1, 1},
			{head, 8, 2, 1},
		} {
			want.NoError(t, os.WriteFile(path, []byte(step.content), 0o600))
			time.Sleep(time.Duration(step.looks) * look)
			want.Equal(t, []int{len(applied), len(failed)}, []int{step.applied, step.failed})
		}
	})
}

func TestABundleThatCannotBeTrustedStopsTheStart(t *testing.T) {
	for name, c := range map[string]struct {
		key     string
		status  int
		message string
	}{
		"no key":          {"", http.StatusOK, "needs --bundle-key"},
		"an empty bundle": {"key", http.StatusOK, "it is empty"},
		"a refusal":       {"key", http.StatusForbidden, "answered 403"},
		"an unasked 304":  {"key", http.StatusNotModified, "answered 304"},
	} {
		t.Run(name, func(t *testing.T) {
			origin := fixture.NewOrigin(t, nil, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(c.status) })
			_, err := livepolicy.Open(t.Context(), livepolicy.Config{
				Sources: policy.Sources{BundleKey: []byte(c.key)}, BundleURL: "http://" + origin.Addr.String(), Client: &http.Client{Transport: &http.Transport{}},
			})
			want.Error(t, err, c.message)
		})
	}
}
