//nolint:bodyclose // These responses are made in memory.
package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"postern/gateway/internal/memory"
	"postern/policy"
	"postern/test/fixture"
	"postern/test/want"
)

func openGate(specs ...string) *Gate {
	var parsed []Spec
	for _, spec := range specs {
		parsed = append(parsed, fixture.Must(ParseSpec(spec)))
	}
	return fixture.Must(Open(parsed, nil))
}

func check(g *Gate, address string) (*Pass, error) {
	u := fixture.Must(url.Parse(address))
	return g.Check(&http.Request{Method: http.MethodGet, URL: u}, u.Scheme+"://"+u.Host)
}

// inspect has the gate see the answer to a request for address.
func inspect(t *testing.T, g *Gate, address string, lease *memory.Lease, response *http.Response) error {
	t.Helper()
	pass, err := check(g, address)
	want.NoError(t, err)
	response.Request = new(http.Request).WithContext(memory.With(t.Context(), lease))
	return pass.Inspect(response, nil)
}

func answer(body io.Reader, coding string) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Encoding": {coding}}, Body: io.NopCloser(body)}
}

const (
	pypiSpec  = "pypi=https://index.example/simple,files.example"
	indexPage = "https://index.example/simple/demo/"
)

func wheel(version int) string {
	return fmt.Sprintf("https://files.example/ab/demo-%d.0-py3-none-any.whl", version)
}

func TestListedFilesPassWithTheirOwnFacts(t *testing.T) {
	page := `<a href="https://files.example/ab/other-1.0.tar.gz">`
	for version := range 1000 {
		page += `<a href="` + wheel(version) + `#sha256=00">`
	}
	for coding, sent := range map[string][]byte{"": []byte(page), "gzip": fixture.Gzip([]byte(page))} {
		g := openGate(pypiSpec)
		budget := memory.NewBudget(1<<20, nil)
		response := answer(iotest.HalfReader(bytes.NewReader(sent)), coding)
		want.NoError(t, inspect(t, g, indexPage, budget.NewLease(), response))
		want.Equal(t, budget.Held() > 0, true)
		want.Equal(t, string(fixture.Must(io.ReadAll(response.Body))), page)
		want.Equal(t, budget.Held(), 0)

		for version := range 1000 {
			pass, err := check(g, wheel(version))
			want.NoError(t, err)
			want.Equal(t, *pass.Fact, policy.Registry{Ecosystem: "pypi", Operation: "download", Name: "demo", Version: fmt.Sprint(version, ".0")})
		}
		want.Equal(t, fixture.Must(check(g, wheel(7)+".metadata")).Fact.Operation, "metadata")
		for _, address := range []string{wheel(1000), wheel(7) + "?x", "https://files.example/ab/other-1.0.tar.gz"} {
			_, err := check(g, address)
			want.Error(t, err, "only the URLs")
		}
	}
}

func TestMetadataThatCannotBeReadFailsAndHoldsNothing(t *testing.T) {
	g := openGate(pypiSpec)
	for _, limit := range []int64{16 << 10, 64 << 10} {
		budget := memory.NewBudget(limit, nil)
		err := inspect(t, g, indexPage, budget.NewLease(), answer(bytes.NewReader(fixture.Gzip([]byte("page"))), "gzip"))
		want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
		want.Equal(t, budget.Held(), 0)
	}
	budget := memory.NewBudget(1<<20, nil)
	want.Error(t, inspect(t, g, indexPage, budget.NewLease(), answer(strings.NewReader("this is not compressed"), "gzip")), "gzip")
	want.Error(t, inspect(t, g, indexPage, budget.NewLease(), answer(http.NoBody, "br")), "not asked for")
	want.Equal(t, budget.Held(), 0)
}

func TestAScannerHoldsNoMoreThanItLeased(t *testing.T) {
	g := openGate(pypiSpec)
	response := answer(bytes.NewReader(fixture.Gzip([]byte(`"url": "`+strings.Repeat("x", 1<<20)))), "gzip")
	budget := memory.NewBudget(1<<20, nil)
	before := fixture.LiveHeap()
	want.NoError(t, inspect(t, g, indexPage, budget.NewLease(), response))
	_, err := io.ReadFull(response.Body, make([]byte, 200<<10))
	want.NoError(t, err)
	if held := fixture.LiveHeap() - before; held > budget.Held() {
		t.Errorf("holds %d, leased %d", held, budget.Held())
	}
	want.NoError(t, response.Body.Close())
	want.Equal(t, budget.Held(), 0)
}

func TestTheLatestFilesAreKept(t *testing.T) {
	var files listedFiles
	file := func(i int) digest { return key(&url.URL{Path: fmt.Sprint(i)}) }
	const total = 330_000
	for i := range total {
		files.add(file(i), listedPackage{name: fmt.Sprint(i / 200)})
		if i%100_000 == 0 {
			files.get(file(0))
		}
	}
	for i, isKept := range map[int]bool{0: true, 1: false, total - 200_000: true, total - 1: true} {
		p, found := files.get(file(i))
		want.Equal(t, found, isKept)
		want.Equal(t, p.name == fmt.Sprint(i/200), isKept)
	}
}

func TestWhatAGateLearnsIsBounded(t *testing.T) {
	g := openGate(pypiSpec, "oci=https://oci.example,blobs.example")
	long := strings.Repeat("n", 4000)
	before := fixture.LiveHeap()
	for i := range maxRedirects + 100 {
		address := fmt.Sprintf("https://oci.example/v2/%s%d/manifests/latest", long[:990], i)
		target := fmt.Sprintf("https://blobs.example/%d/%s", i, long)
		for _, location := range []string{target, fmt.Sprintf("https://%s%d.example/%s", long[:50], i, long)} {
			want.NoError(t, inspect(t, g, address, nil, &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {location}}}))
		}
		want.Equal(t, fixture.Must(check(g, target)).Fact.Version, "latest")
		if i < 2*maxRealms {
			challenge := fmt.Sprintf(`Bearer realm="https://blobs.example/%d",service="%s",more="%s"`, i, long[:1000], long)
			want.NoError(t, inspect(t, g, address, nil, &http.Response{StatusCode: http.StatusUnauthorized, Header: http.Header{"Www-Authenticate": {challenge}}}))
		}
	}
	for _, filesEach := range []int{1, 100_000} {
		g.named.files.generations = nil
		for i := 0; len(g.named.files.generations) < maxGenerations || !g.named.files.generations[0].isFull(); i++ {
			g.named.files.add(key(&url.URL{Path: fmt.Sprint(i)}), listedPackage{name: fmt.Sprint(long[:208], i/filesEach)})
		}
		held := fixture.LiveHeap() - before
		t.Logf("with %d files to a package, the gate holds %d", filesEach, held)
		want.Equal(t, held < 10<<20, true)
	}
	runtime.KeepAlive(g)
}

func TestOnlyAPlainCargoTemplateIsTaken(t *testing.T) {
	for markers, isTaken := range map[int]bool{2: true, 50: false} {
		g := openGate("cargo=https://index.example,files.example")
		response := answer(strings.NewReader(`{"dl": "https://files.example`+strings.Repeat("/{crate}", markers)+`"}`), "")
		want.NoError(t, inspect(t, g, "https://index.example/config.json", nil, response))
		fixture.Must(io.ReadAll(response.Body))
		_, err := check(g, "https://files.example"+strings.Repeat("/serde", markers))
		want.Equal(t, err == nil, isTaken)
	}
}
