package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"postern/audit"
	"postern/test/fixture"
	"postern/test/want"
)

// getAtOnce fails the test, and does not hang it, if the requests wait for each other.
func (w *agedWorld) getAtOnce(urls []string, accept string) {
	ctx, cancel := context.WithTimeout(w.t.Context(), 3*time.Minute)
	defer cancel()
	answers := make([]answer, len(urls))
	var group sync.WaitGroup
	for i, url := range urls {
		request := fixture.Must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil))
		request.Header.Set("Accept", accept)
		group.Go(func() { answers[i] = w.send(request) })
	}
	group.Wait()
	for _, got := range answers {
		if got.err != nil || got.status != http.StatusOK {
			w.t.Fatalf("got status %d, error %v\n%.500s", got.status, got.err, got.body)
		}
	}
}

func TestACrowdOfRequestsLeavesRoomForItsLookups(t *testing.T) {
	for _, kind := range []string{"tarballs", "Go's lists"} {
		t.Run(kind, func(t *testing.T) {
			w := newAgedWorld(t, agedWeek)
			w.config.Limits.MemoryBytes = 8 << 20
			files := w.packages.Files
			var urls []string
			for i := range 150 {
				npm, module := fmt.Sprintf("%s/p%d", fixture.NPMPath, i), fmt.Sprintf("%s/code.example/p%d/@v/", fixture.GoPath, i)
				path := fmt.Sprintf("%s/-/p%d-1.0.0.tgz", npm, i)
				files[npm] = `{"versions": {"1.0.0": {}}, "time": {"1.0.0": "` + agedOldDate + `"}}`
				files[module+"v1.0.0.info"] = `{"Version": "v1.0.0", "Time": "` + agedOldDate + `"}`
				if kind != "tarballs" {
					path = module + "list"
				}
				files[path] = "v1.0.0\n"
				urls = append(urls, agedRepo+path)
			}
			w.start()
			w.expect(w.get(agedNPM), 200)
			w.getAtOnce(urls, "*/*")
		})
	}
}

func TestALargePageLeavesRoomForItsLookup(t *testing.T) {
	const page = fixture.PyPIPath + "/aged/"
	var links, files []string
	for i := range 2000 {
		wheel := agedWheel(fmt.Sprint("1.", i))
		links = append(links, fmt.Sprintf("<a href=%q>wheel</a>", wheel))
		files = append(files, fmt.Sprintf(`{"url": %q, "upload-time": %q}`, wheel, agedOldDate))
	}
	w := newAgedWorld(t, agedWeek)
	w.config.Limits.MemoryBytes = 8 << 20
	w.packages.Files[page] = strings.Join(append(links, links...), "\n")
	w.packages.Alternatives[page] = `{"files": [` + strings.Join(files, ",") + `]}`
	w.start()
	w.getAtOnce([]string{agedPage}, "text/html")
}

func TestOnlyALookupIsRecordedAsOne(t *testing.T) {
	const note = "Postern sent this itself"
	w := newAgedWorld(t, agedWeek)
	w.start("package postern.http\ndeny contains \"not Go\" if input.registry.ecosystem == \"go\"")
	w.expect(w.get(agedTarball(agedOld)), 200)
	w.expect(w.get(agedGo+"@v/v1.0.0.zip"), 403, "not Go")
	for _, agent := range []string{"postern-date-lookup", "npm Postern-Date-Lookup/1"} {
		w.expect(w.get(agedNPM, "User-Agent", "npm"), 200)
		w.expect(w.get(agedNPM, "User-Agent", agent), 403, "user agent")
	}
	var got []string
	for _, r := range w.records(audit.KindHTTP, 6)[:6] {
		got = append(got, fmt.Sprint(r.Decision, " ", strings.Contains(strings.Join(r.Reasons, ""), note)))
	}
	want.Equal(t, got, []string{"allow true", "allow false", "deny true", "deny false", "allow false", "deny false"})
}

func TestAResultHasTheStatusThatTheGuestGot(t *testing.T) {
	for url, c := range map[string]struct {
		status int
		error  string
	}{
		agedNPM:                               {200, ""},
		agedGo + "@v/main.info":               {403, "too new"},
		agedRepo + fixture.NPMPath + "/fresh": {404, "no version that is old enough"},
	} {
		w := newAgedWorld(t, agedWeek)
		w.packages.Files[fixture.NPMPath+"/fresh"] = `{"versions": {"1.0.0": {}}, "time": {"1.0.0": "2999-01-01T00:00:00Z"}}`
		w.start().expect(w.get(url), c.status)
		result := w.records(audit.KindResult, 1)[0]
		want.Equal(t, result.Status, c.status)
		want.Equal(t, result.Error == "", c.error == "")
		want.Has(t, result.Error, c.error)
	}
}
