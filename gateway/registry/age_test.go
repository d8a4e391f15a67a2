//nolint:bodyclose // These responses are made in memory.
package registry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"postern/gateway/internal/memory"
	"postern/test/fixture"
	"postern/test/want"
)

const npmSpec = "npm=https://npm.example"

var newYear = time.Date(2021, 1, 1, 0, 0, 0, 0, time.UTC)

func TestAnAgeLimitSaysWhereItCannotHold(t *testing.T) {
	var warnings string
	warn := func(line string) { warnings += line }
	want.NoError(t, openGate().LimitAge(0, time.Time{}, warn))
	want.Error(t, openGate().LimitAge(time.Hour, time.Time{}, warn), "--min-age narrows a registry")
	want.Error(t, openGate().LimitAge(0, newYear, warn), "--as-of narrows a registry")
	want.Error(t, openGate("maven=https://m.example").LimitAge(0, newYear, warn), "does not hold for maven")
	want.NoError(t, openGate(npmSpec).LimitAge(time.Hour, newYear, warn))
	want.Equal(t, warnings, "")

	mixed := openGate(npmSpec, "apt=https://a.example", "oci=https://o.example")
	want.NoError(t, mixed.LimitAge(time.Hour, time.Now().Add(time.Hour), warn))
	want.Has(t, warnings, "does not hold for apt or oci", "in the future")
	_, err := check(mixed, "https://a.example/pool/main/g/greet/greet_1.0_all.deb")
	want.NoError(t, err)
	_, err = check(mixed, "https://npm.example/a/-/a-1.0.0.tgz")
	want.Error(t, err, "could not be learned")
}

func TestTheEarlierLimitHoldsAndEachIsPinned(t *testing.T) {
	want.Equal(t, ageLimit{time.Hour, newYear}.allows(newYear), true)
	want.Equal(t, ageLimit{time.Hour, newYear}.allows(newYear.Add(time.Millisecond)), false)
	want.Equal(t, ageLimit{time.Hour, time.Now()}.allows(time.Now().Add(-time.Minute)), false)

	pins := map[string]bool{}
	for _, limit := range []ageLimit{{}, {minAge: time.Hour}, {minAge: time.Minute}, {asOf: newYear}, {time.Hour, newYear}} {
		g := openGate(npmSpec)
		want.NoError(t, g.LimitAge(limit.minAge, limit.asOf, nil))
		pins[fmt.Sprint(g.Pinned())] = true
	}
	want.Equal(t, len(pins), 5)
}

// largePackument has versions of 4 KB, of which every other is from 2020.
func largePackument(versions int) []byte {
	var manifests, times []string
	for i := range versions {
		manifests = append(manifests, fmt.Sprintf(`"1.%d.0":{"dependencies":{%s"z":"1"},"dist":{"tarball":"https://npm.example/a/-/a-1.%[1]d.0.tgz"}}`,
			i, strings.Repeat(`"some-dependency":"^1.2.3",`, 150)))
		times = append(times, fmt.Sprintf(`"1.%d.0":"%d-01-01T00:00:00Z"`, i, 2020+i%2*2))
	}
	return fmt.Appendf(nil, `{"versions":{%s},"time":{%s}}`, strings.Join(manifests, ","), strings.Join(times, ","))
}

func TestALargePackumentTakesLessThanItsSizeAndNoMoreThanItsLease(t *testing.T) {
	plain := largePackument(2000)
	sent := fixture.Gzip(plain)
	g := openGate(npmSpec)
	want.NoError(t, g.LimitAge(0, newYear, nil))
	budget := memory.NewBudget(int64(len(plain))*3/4, nil)
	response := answer(bytes.NewReader(sent), "gzip")
	before := fixture.LiveHeap()
	want.NoError(t, inspect(t, g, "https://npm.example/a", budget.NewLease(), response))
	if held := fixture.LiveHeap() - before; held > budget.Held() {
		t.Errorf("holds %d, leased %d", held, budget.Held())
	}
	want.Equal(t, fixture.Must(io.Copy(io.Discard, response.Body)), response.ContentLength)
	want.Equal(t, budget.Held(), 0)
	want.Equal(t, fixture.Must(check(g, "https://npm.example/a/-/a-1.2.0.tgz")).Fact.Published, "2020-01-01T00:00:00Z")

	_, err := check(fixture.Must(g.Narrow(nil)), "https://npm.example/a/-/a-1.2.0.tgz")
	want.Error(t, err, "could not be learned")

	err = inspect(t, g, "https://npm.example/a", budget.NewLease(), answer(bytes.NewReader(plain), ""))
	want.Equal(t, errors.Is(err, memory.ErrNoRoom), true)
	want.Equal(t, budget.Held(), 0)
}

func TestTheLatestDatesAreKeptInBoundedMemory(t *testing.T) {
	var known dates
	p := listedPackage{openGate(npmSpec).registries[0], "a"}
	before := fixture.LiveHeap()
	for i := range 3 * datesPerGeneration {
		known.add(p, fmt.Sprint(i), newYear)
	}
	want.Equal(t, fixture.LiveHeap()-before < 5<<20, true)
	want.Equal(t, known.get(p, "0").IsZero(), true)
	want.Equal(t, known.get(p, fmt.Sprint(datesPerGeneration)), newYear)
	runtime.KeepAlive(&known)
}

func BenchmarkPackument(b *testing.B) {
	plain := largePackument(10_000)
	sent := fixture.Gzip(plain)
	for name, asOf := range map[string]time.Time{"no limit": {}, "as of": newYear} {
		b.Run(name, func(b *testing.B) {
			g := openGate(npmSpec)
			want.NoError(b, g.LimitAge(0, asOf, nil))
			b.SetBytes(int64(len(plain)))
			b.ReportAllocs()
			for b.Loop() {
				response := answer(bytes.NewReader(sent), "gzip")
				response.Request = new(http.Request)
				want.NoError(b, fixture.Must(check(g, "https://npm.example/a")).Inspect(response, nil))
				fixture.Must(io.Copy(io.Discard, response.Body))
			}
		})
	}
}
