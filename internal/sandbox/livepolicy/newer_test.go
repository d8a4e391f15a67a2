package livepolicy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"postern/internal/sandbox/livepolicy"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

// newSigner returns a public key, and a function that has the real opa build and sign a bundle that allows host.
func newSigner(t *testing.T) (public []byte, build func(revision, host string) []byte) {
	if _, err := exec.LookPath("opa"); err != nil {
		t.Skip("opa is not installed")
	}
	key := fixture.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	private := fixture.File(t, "private.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: fixture.Must(x509.MarshalPKCS8PrivateKey(key))})))
	public = pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: fixture.Must(x509.MarshalPKIXPublicKey(&key.PublicKey))})
	return public, func(revision, host string) []byte {
		out := filepath.Join(t.TempDir(), "bundle.tar.gz")
		cmd := exec.Command("opa", "build", "--bundle", ".", "--signing-key", private, "--signing-alg", "ES256", "--revision="+revision, "--output", out)
		cmd.Dir = filepath.Dir(fixture.File(t, "p.rego", "package postern.http\n\nallow if input.host == `"+host+"`\n"))
		if text, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, text)
		}
		return fixture.Must(os.ReadFile(out))
	}
}

func TestNoRestartLetsAnOlderBundleIn(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	key, build := newSigner(t)
	var offered atomic.Pointer[[]byte]
	origin := fixture.NewOrigin(t, nil, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(*offered.Load()) })
	start := func(path string, onlyNewer bool) error {
		_, err := livepolicy.Open(t.Context(), livepolicy.Config{
			Sources: policy.Sources{BundleKey: key}, BundleURL: "http://" + origin.Addr.String() + path, Client: &http.Client{Transport: &http.Transport{}}, OnlyNewer: onlyNewer,
		})
		return err
	}
	for _, step := range []struct{ path, revision, host, refusal string }{
		{"/a", "", "a.test", "opa build --revision"},
		{"/a", "9f3c2ab", "a.test", "cannot be ordered"},
		{"/a", "1.10", "a.test", ""},
		{"/a", "1.10", "a.test", ""},
		{"/a?token=new", "1.9", "a.test", "1.9 is older than 1.10"},
		{"/a", "1.10.0", "b.test", "had the revision 1.10 already"},
		{"/a", "2030-01-31", "a.test", "keep to one form"},
		{"/a", "v2", "b.test", ""},
		{"/other", "2030-01-31T09:00:00Z", "a.test", ""},
		{"/other", "2030-01-31T10:00:00+02:00", "a.test", "is older"},
	} {
		offered.Store(new(build(step.revision, step.host)))
		if err := start(step.path, true); step.refusal == "" {
			want.NoError(t, err)
		} else {
			want.Error(t, err, step.refusal)
		}
	}
	want.NoError(t, start("/other", false))
}

func TestAnOlderBundleOnDiskLeavesThePolicyInForce(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	key, build := newSigner(t)
	path := fixture.File(t, "bundle.tar.gz", string(build("2", "a.test")))
	source := fixture.Must(livepolicy.Open(t.Context(), livepolicy.Config{Sources: policy.Sources{Paths: []string{path}, BundleKey: key}, OnlyNewer: true}))
	reload, outcomes := make(chan struct{}), make(chan error)
	go source.Follow(t.Context(), reload, func(*policy.Policy) error {
		outcomes <- nil
		return nil
	}, func(err error) { outcomes <- err })
	offer := func(bundle []byte) error {
		want.NoError(t, os.WriteFile(path, bundle, 0o600))
		reload <- struct{}{}
		return <-outcomes
	}
	want.Error(t, offer(build("1", "old.test")), "1 is older than 2")
	// A bundle that does not compile uses up no revision.
	want.Error(t, offer(build("9", "x`\nallow if input.hots == `y")), "hots")
	want.NoError(t, offer(build("3", "new.test")))
}

func TestWhatCannotBeEnforcedStopsTheStart(t *testing.T) {
	_, err := livepolicy.Open(t.Context(), livepolicy.Config{OnlyNewer: true})
	want.Error(t, err, "needs --bundle-key")

	gated := policy.Sources{Registries: []string{"https://repo.example"}, Pinned: map[string]string{"lock sha256:1": "npm"}}
	first := fixture.Must(policy.Load(t.Context(), gated))
	gated.Paths = []string{fixture.File(t, "archive", string(first.Archive()))}
	_, err = livepolicy.Open(t.Context(), livepolicy.Config{Sources: policy.Sources{Paths: gated.Paths}})
	want.Error(t, err, "https://repo.example", "--registry")
	want.Equal(t, fixture.Must(livepolicy.Open(t.Context(), livepolicy.Config{Sources: gated})).First().Digest(), first.Digest())

	gated.Pinned = map[string]string{"lock sha256:2": "npm"}
	want.Error(t, fixture.Must(livepolicy.Open(t.Context(), livepolicy.Config{Sources: gated})).First().Warnings(), "other registries, lockfiles")
}
